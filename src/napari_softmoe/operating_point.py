"""Fitting the numbers that decide a verdict, on validation slides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from napari_softmoe.errors import StudyError, UsageError
from napari_softmoe.verdict import TOP_RULES, OperatingPoint, Rule, log_odds

Scenes = Sequence[NDArray[np.float32]]
"""The instance probabilities of each scene of one slide."""
POOR_AUC = 0.7
_BENIGN_QUANTILE = 0.95


@dataclass(frozen=True)
class Aim:
    """The rule to fit, and what its threshold should reach. With neither figure, it is Youden's."""

    rule: Rule = "top_k"
    k: int = 3
    sensitivity: float | None = None
    specificity: float | None = None

    @classmethod
    def of(cls, point: OperatingPoint | None) -> "Aim":
        """Return the aim that keeps a point's rule. Attention MIL scores the slide itself, whatever the rule."""
        return cls() if point is None or point.rule == "attention" else cls(point.rule, point.k)

    def __post_init__(self) -> None:
        if self.sensitivity is not None and self.specificity is not None:
            raise UsageError("--sensitivity and --specificity", "cannot both be set", "Give one; the other follows.")
        for name, share in (("sensitivity", self.sensitivity), ("specificity", self.specificity)):
            if share is not None and not 0 < share <= 1:
                raise UsageError(f"--{name} {share:g}", "is not a share", "Give a number such as 0.95.")


@dataclass(frozen=True)
class _Fit:
    """The best threshold under one cutoff."""

    point: OperatingPoint
    scores: NDArray[np.float64]
    youden: float


def _fit_threshold(point: OperatingPoint, scores: NDArray[np.float64], malignant: NDArray[np.bool_], aim: Aim) -> _Fit:
    """Put the threshold midway to the next lower score, so that it is never infinite."""
    from sklearn.metrics import roc_curve

    false_rate, true_rate, thresholds = roc_curve(malignant, scores, drop_intermediate=False)
    youden = true_rate - false_rate
    if aim.sensitivity is not None:
        best = int(np.argmax(true_rate >= aim.sensitivity - 1e-9))
    elif aim.specificity is not None:
        best = int(np.argmax(np.where(1 - false_rate >= aim.specificity - 1e-9, true_rate, -1)))
    else:
        best = 1 + int(np.argmax(youden[1:]))
    # The curve's first point calls no slide malignant.
    threshold = thresholds[best : best + 2].mean() if best else np.nextafter(thresholds[1], np.inf)
    return _Fit(point.model_copy(update={"threshold": float(threshold)}), scores, float(youden[best]))


def _candidate_cutoffs(slides: Sequence[Scenes], malignant: NDArray[np.bool_], rule: Rule) -> list[float]:
    if rule in TOP_RULES:
        # Slide labels say nothing about such a rule's cutoff, which only draws the outline.
        benign = [scene for slide, label in zip(slides, malignant, strict=True) if not label for scene in slide]
        return [float(np.quantile(np.concatenate(benign), _BENIGN_QUANTILE))]
    probabilities = np.concatenate([scene for slide in slides for scene in slide])
    among = np.quantile(probabilities, np.r_[np.linspace(0.05, 0.95, 19), 1 - np.logspace(-1.5, -4, 11)])
    # A sure model has no instances near the middle, so the gaps between them are tried too.
    low, high = log_odds([probabilities.min(), probabilities.max()])
    between = expit(np.linspace(low, high, 21)[1:-1])
    return [float(cutoff) for cutoff in np.union1d(among, between)]


def _middle_of_the_best(fits: Sequence[_Fit]) -> _Fit:
    """Many cutoffs can be equally right on a few slides. The one in the middle of them is likeliest to hold."""
    highest = max(fit.youden for fit in fits)
    best = [fit for fit in fits if np.isclose(fit.youden, highest)]
    odds = log_odds([fit.point.cutoff for fit in best])
    middle = (odds[0] + odds[-1]) / 2
    return best[int(np.argmin(abs(odds - middle)))]


def _with_probabilities(fit: _Fit, malignant: NDArray[np.bool_]) -> OperatingPoint:
    """Add the logistic map from score to probability, and whatever is doubtful about the fit."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    point = fit.point
    warnings = []
    auc = float(roc_auc_score(malignant, fit.scores))
    if auc < POOR_AUC:
        warnings.append(
            f"The validation AUC is only {auc:.2f}, so verdicts mean little. Check the labels and the "
            "micrometres per pixel, or train on more slides."
        )
    logistic = LogisticRegression().fit(point.spread(fit.scores)[:, None], malignant)
    slope, intercept = logistic.coef_.item(), logistic.intercept_.item()
    if slope <= 0:
        slope, intercept = 1.0, -float(point.spread(point.threshold))
        warnings.append(
            "On the validation slides a higher score did not make cancer likelier, so the probabilities are not "
            "calibrated: they only pass one half at the threshold."
        )
    fitted = {"slope": slope, "intercept": intercept, "validation_auc": auc, "warnings": tuple(warnings)}
    return point.model_copy(update=fitted)


def fit_operating_point(
    slides: Sequence[Scenes], malignant: ArrayLike, cell_mm2: float, aim: Aim, cutoff: float | None = None
) -> OperatingPoint:
    """Fit threshold and logistic map, and the cutoff unless it is given. A slide has its highest scene's score."""
    labels = np.asarray(malignant, dtype=bool)
    if labels.all() or not labels.any():
        raise StudyError(
            "The validation slides", "are not both benign and malignant", "Add slides, or split with another seed."
        )
    largest_mm2 = max(len(scene) for slide in slides for scene in slide) * cell_mm2
    fits = []
    for candidate in _candidate_cutoffs(slides, labels, aim.rule) if cutoff is None else [cutoff]:
        point = OperatingPoint(rule=aim.rule, k=aim.k, cutoff=candidate, threshold=0, max_area_mm2=largest_mm2)
        scores = np.array([max(point.score(scene, cell_mm2) for scene in slide) for slide in slides])
        fits.append(_fit_threshold(point, scores, labels, aim))
    return _with_probabilities(_middle_of_the_best(fits), labels)
