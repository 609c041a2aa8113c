"""Fitting the numbers that decide a verdict, on validation slides."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.verdict import TOP_RULES, OperatingPoint, Rule, log_odds

Scenes = Sequence[NDArray[np.float32]]
"""The tile logits of each scene of one slide."""
POOR_AUC = 0.7
_BENIGN_QUANTILE = 0.95


@dataclass(frozen=True)
class Patient:
    """Whose a slide is, and its label."""

    id: str
    malignant: bool


@dataclass(frozen=True)
class Measured:
    """A slide that the weights had not seen, with its `OperatingPoint.measure`. Each seed of a run gives one."""

    slide: str
    patient: Patient
    value: float


@dataclass(frozen=True)
class HeldOutSlide:
    """A slide that the weights had not seen, before a rule is applied. ``tiles`` are those of its largest scene."""

    slide: str
    patient: Patient
    scenes: Scenes
    tiles: int

    def measured(self, point: OperatingPoint, tile_mm2: float) -> Measured:
        """A slide has the measure of its highest scene."""
        return Measured(self.slide, self.patient, max(point.measure(scene, tile_mm2) for scene in self.scenes))


def _patient_counts(patients: Iterable[Patient]) -> dict[str, int]:
    labels = [patient.malignant for patient in set(patients)]
    return {"malignant": sum(labels), "benign": len(labels) - sum(labels)}


@dataclass(frozen=True)
class Aim:
    """The rule to fit, and what its threshold should reach. With neither figure, it is Youden's."""

    rule: Rule | Literal["attention"] = "top_k"
    k: int = 3
    sensitivity: float | None = None
    specificity: float | None = None

    @classmethod
    def of(cls, point: OperatingPoint | None) -> "Aim":
        """Return the aim that keeps a point's rule."""
        return cls(point.rule, point.k) if point else cls()

    def __post_init__(self) -> None:
        if self.sensitivity is not None and self.specificity is not None:
            raise UsageError("--sensitivity and --specificity", "cannot both be set", "Give one; the other follows.")
        for name, share in (("sensitivity", self.sensitivity), ("specificity", self.specificity)):
            if share is not None and not 0 < share < 1:
                cause = "is not a share under 1, and no number of slides could promise more"
                raise UsageError(f"--{name} {share:g}", cause, "Give a number such as 0.95.")

    def require_support(self, patients: Iterable[Patient]) -> None:
        """Refuse a target that so few patients cannot back.

        A threshold that all of n patients pass is passed by the next one with a chance of n / (n + 1).
        """
        counts = _patient_counts(patients)
        targets = ("sensitivity", self.sensitivity, "malignant"), ("specificity", self.specificity, "benign")
        for name, share, label in targets:
            needed = math.ceil(share / (1 - share) - 1e-9) if share else 0
            if counts[label] < needed:
                most = math.floor(100 * counts[label] / (counts[label] + 1)) / 100
                raise StudyError(
                    f"--{name} {share:g}",
                    f"needs {needed} patients with a {label} slide to fit on, and there are {counts[label]}",
                    f"Ask for {most:g} at most, add patients, or train with --folds, which fits on all of them.",
                )


def _by_slide(measured: Sequence[Measured]) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Return each slide's label, and its measure averaged over the seeds."""
    slides: dict[str, list[Measured]] = {}
    for one in measured:
        slides.setdefault(one.slide, []).append(one)
    malignant = np.array([own[0].patient.malignant for own in slides.values()], bool)
    if malignant.all() or not malignant.any():
        raise StudyError(
            "The validation slides", "are not both benign and malignant", "Add slides, or split with another seed."
        )
    return malignant, np.array([np.mean([one.value for one in own]) for own in slides.values()])


def _best_level(malignant: NDArray[np.bool_], values: NDArray[np.float64], aim: Aim) -> tuple[float, float]:
    """Return the threshold, midway to the next lower slide so that it is never infinite, and its Youden index."""
    from sklearn.metrics import roc_curve

    false_rate, true_rate, levels = roc_curve(malignant, values, drop_intermediate=False)
    youden = true_rate - false_rate
    if aim.sensitivity is not None:
        best = int(np.argmax(true_rate >= aim.sensitivity - 1e-9))
    elif aim.specificity is not None:
        best = int(np.argmax(np.where(1 - false_rate >= aim.specificity - 1e-9, true_rate, -1)))
    else:
        best = 1 + int(np.argmax(youden[1:]))
    # The curve's first point calls no slide malignant.
    level = levels[best : best + 2].mean() if best else np.nextafter(levels[1], np.inf)
    return float(level), float(youden[best])


def _candidate_cutoffs(slides: Sequence[HeldOutSlide], aim: Aim) -> list[float]:
    if aim.rule == "attention":
        return [0.5]
    if aim.rule in TOP_RULES:
        # Slide labels say nothing about such a rule's cutoff, which only draws the outline.
        benign = [scene for slide in slides if not slide.patient.malignant for scene in slide.scenes]
        return [float(np.quantile(expit(np.concatenate(benign)), _BENIGN_QUANTILE))] if benign else [0.5]
    probabilities = expit(np.concatenate([scene for slide in slides for scene in slide.scenes]))
    among = np.quantile(probabilities, np.r_[np.linspace(0.05, 0.95, 19), 1 - np.logspace(-1.5, -4, 11)])
    # A sure model has no tiles near the middle, so the gaps between them are tried too.
    low, high = log_odds([probabilities.min(), probabilities.max()])
    between = expit(np.linspace(low, high, 21)[1:-1])
    return [float(cutoff) for cutoff in np.union1d(among, between)]


def _middle_of_the_best(youdens: Mapping[float, float]) -> float:
    """Many cutoffs can be equally right on a few slides. The one in the middle of them is likeliest to hold."""
    highest = max(youdens.values())
    best = [cutoff for cutoff, youden in youdens.items() if np.isclose(youden, highest)]
    odds = log_odds(best)
    return best[int(np.argmin(abs(odds - (odds[0] + odds[-1]) / 2)))]


def fit_threshold(point: OperatingPoint, measured: Sequence[Measured], aim: Aim) -> OperatingPoint:
    """Fit the threshold and the logistic map from score to probability. Record what they rest on."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    malignant, values = _by_slide(measured)
    patients = [one.patient for one in measured]
    aim.require_support(patients)
    point = point.at_level(_best_level(malignant, values, aim)[0])
    logistic = LogisticRegression().fit(point.spread(values)[:, None], malignant)
    slope, intercept = logistic.coef_.item(), logistic.intercept_.item()
    auc = float(roc_auc_score(malignant, values))
    warnings = []
    if auc < POOR_AUC:
        warnings.append(
            f"The validation AUC is only {auc:.2f}, where chance gives 0.5. Check the labels and the "
            "micrometres per pixel, or train on more slides."
        )
    if slope <= 0:
        slope, intercept = 1.0, -float(point.spread(point.level))
        warnings.append(
            "On the validation slides a higher score did not make cancer likelier, so the probabilities are not "
            "calibrated: they only pass one half at the threshold."
        )
    fitted = {
        "slope": slope,
        "intercept": intercept,
        "uncalibrated": False,
        "validation_auc": auc,
        "sensitivity": aim.sensitivity,
        "specificity": aim.specificity,
        "warnings": tuple(warnings),
        **{f"{label}_patients": count for label, count in _patient_counts(patients).items()},
    }
    return point.model_copy(update=fitted)


def fit_operating_point(
    slides: Sequence[HeldOutSlide], tile_mm2: float, aim: Aim, cutoff: float | None = None
) -> OperatingPoint:
    """Fit threshold and logistic map, and the cutoff unless it is given."""
    largest_mm2 = max(slide.tiles for slide in slides) * tile_mm2

    def under(cutoff: float) -> tuple[OperatingPoint, list[Measured]]:
        point = OperatingPoint(rule=aim.rule, k=aim.k, cutoff=cutoff, threshold=0, max_area_mm2=largest_mm2)
        return point, [slide.measured(point, tile_mm2) for slide in slides]

    if cutoff is None:
        candidates = _candidate_cutoffs(slides, aim)
        cutoff = _middle_of_the_best({one: _best_level(*_by_slide(under(one)[1]), aim)[1] for one in candidates})
    return fit_threshold(*under(cutoff), aim)


def how_fitted(point: OperatingPoint) -> str:
    """Say what a threshold was asked to reach, and on whom; nothing if that was not recorded."""
    if not point.malignant_patients:
        return ""
    targets = {"sensitivity": point.sensitivity, "specificity": point.specificity}
    aim = next((f"for a {name} of {share:g}" for name, share in targets.items() if share), "at Youden's index")
    whose = "out-of-fold scores" if point.out_of_fold else "held-out slides"
    return (
        f"The threshold was fitted {aim} on the {whose} of {counted(point.malignant_patients, 'patient')} with a "
        f"malignant slide and {point.benign_patients} with a benign one, where the AUC was {point.validation_auc:.2f}."
    )
