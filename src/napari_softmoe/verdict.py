"""From a slide's instance probabilities to a verdict, and the fitting of the numbers that decide it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import expit, logit

from napari_softmoe.errors import StudyError
from napari_softmoe.storage import Record

Rule = Literal["top_k", "area", "selected_mean"]
AREA_MARGIN = 2
"""A slide gets a verdict up to this many times the largest tissue area that the operating point was fitted on."""
UNCALIBRATED = "uncalibrated, since the threshold was not fitted on your lab's slides."
_BENIGN_QUANTILE = 0.95


class OperatingPoint(Record):
    """A rule with its cutoff (on instances) and threshold (on the slide score), fitted on validation slides."""

    rule: Rule = "top_k"
    k: PositiveInt = 3
    cutoff: float = Field(ge=0, le=1)
    threshold: float
    max_area_mm2: PositiveFloat
    slope: float = 1.0
    intercept: float = 0.0
    runtime: str = ""
    gate: float | None = Field(default=None, ge=0, le=1)
    """An instance whose patches all stay under this probability in the wide look gets no close one."""
    uncalibrated: bool = False
    """Whether the numbers came with the package, and so from no slides of the user's lab."""
    validation_auc: float | None = None
    warnings: tuple[str, ...] = ()
    """What was doubtful about the fit."""

    def score(self, probabilities: ArrayLike, cell_mm2: float) -> float:
        """Aggregate the probabilities of a slide's scored instances; there must be at least one."""
        values = np.asarray(probabilities, dtype=np.float64).ravel()
        if self.rule == "top_k":
            return float(np.sort(values)[-self.k :].mean())
        selected = values[values >= self.cutoff]
        if self.rule == "area":
            return selected.size * cell_mm2
        return float(selected.mean() if selected.size else values.max())

    def spread(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Put slide scores on the unbounded scale on which the logistic map is fitted."""
        return np.log(np.asarray(scores, dtype=np.float64) + 1e-3) if self.rule == "area" else _log_odds(scores)

    def probability(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Turn slide scores into calibrated probabilities of malignancy."""
        return np.asarray(expit(self.slope * self.spread(scores) + self.intercept))


@dataclass(frozen=True)
class Verdict:
    """What a heatmap says of its slide. ``reason`` explains a label of ``none``, or qualifies another."""

    label: Literal["benign", "malignant", "none"]
    score: float | None = None
    threshold: float | None = None
    reason: str = ""

    def __str__(self) -> str:
        numbers = ""
        if self.score is not None and self.threshold is not None:
            digits = next((n for n in range(4, 9) if round(self.score, n) != round(self.threshold, n)), 4)
            numbers = f" (score {self.score:.{digits}f}, threshold {self.threshold:.{digits}f})"
        heading = "No verdict" if self.label == "none" else self.label.capitalize()
        return f"{heading}{numbers}: {self.reason}" if self.reason else f"{heading}{numbers}"

    def qualified(self, remark: str) -> "Verdict":
        """Return the verdict with one more sentence in its reason."""
        return replace(self, reason=f"{self.reason} {remark[0].upper()}{remark[1:]}" if self.reason else remark)


def judge(
    probabilities: NDArray[np.float32],
    cell_mm2: float,
    point: OperatingPoint | None,
    *,
    pending: int = 0,
    unreadable: int = 0,
    left_out: int = 0,
) -> Verdict:
    """Give the verdict on a slide from the instances that count, and the numbers of those that do not."""
    if point is None:
        return Verdict("none", reason="the model has no operating point. Run calibrate.")
    score = point.score(probabilities, cell_mm2) if probabilities.size else None
    tissue_mm2 = (probabilities.size + pending + unreadable + left_out) * cell_mm2
    # Under these rules one more instance never lowers the score, so what is unseen cannot undo "malignant".
    monotone = point.rule == "area" or (point.rule == "top_k" and probabilities.size >= point.k)
    settled = monotone and score is not None and score >= point.threshold
    if pending and not settled:
        reason = f"{pending} of the tissue's tiles are not scored yet."
    elif unreadable and not settled:
        reason = f"{unreadable} of the tissue's tiles could not be read, so the slide cannot be called benign."
    elif score is None:
        reason = "every tile has a quality flag and was left out." if left_out else "no tissue was found."
    elif tissue_mm2 > AREA_MARGIN * point.max_area_mm2 * (1 + 1e-9):
        reason = (
            f"this slide has {tissue_mm2:.1f} mm² of tissue, but the threshold was fitted on at most "
            f"{point.max_area_mm2:.1f} mm², and scores rise with size. Run calibrate on your own slides."
        )
    else:
        label: Literal["benign", "malignant"] = "malignant" if score >= point.threshold else "benign"
        return Verdict(label, score, point.threshold, UNCALIBRATED if point.uncalibrated else "")
    return Verdict("none", score, point.threshold, reason)


def _youden(scores: NDArray[np.float64], malignant: NDArray[np.bool_]) -> tuple[float, float]:
    """Return the best Youden index and its threshold: midway to the next lower score, and never infinite."""
    from sklearn.metrics import roc_curve

    false_rate, true_rate, thresholds = (v[1:] for v in roc_curve(malignant, scores, drop_intermediate=False))
    best = int(np.argmax(true_rate - false_rate))
    return float(true_rate[best] - false_rate[best]), float(thresholds[best : best + 2].mean())


def _log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(logit(np.asarray(probabilities, dtype=np.float64).clip(1e-7, 1 - 1e-7)))


def _candidate_cutoffs(probabilities: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return cutoffs among the instances and, since a sure model has none near the middle, in the gaps between them."""
    among = np.quantile(probabilities, np.r_[np.linspace(0.05, 0.95, 19), 1 - np.logspace(-1.5, -4, 11)])
    low, high = _log_odds([probabilities.min(), probabilities.max()])
    return np.union1d(among, expit(np.linspace(low, high, 21)[1:-1]))


def fit_operating_point(
    slides: Sequence[NDArray[np.float32]], malignant: ArrayLike, cell_mm2: float, rule: Rule = "top_k", k: int = 3
) -> OperatingPoint:
    """Fit cutoff, threshold and logistic map on the instance probabilities of validation slides."""
    from sklearn.linear_model import LogisticRegression

    labels = np.asarray(malignant, dtype=bool)
    if labels.all() or not labels.any():
        raise StudyError(
            "The validation slides", "are not both benign and malignant", "Add slides, or split with another seed."
        )
    if rule == "top_k":
        # Slide labels say nothing about this rule's cutoff, which only draws the outline.
        benign = np.concatenate([slide for slide, label in zip(slides, labels, strict=True) if not label])
        cutoffs = np.quantile(benign, [_BENIGN_QUANTILE])
    else:
        cutoffs = _candidate_cutoffs(np.concatenate(slides))
    largest_mm2 = max(map(len, slides)) * cell_mm2
    fits = []
    for cutoff in cutoffs.tolist():
        point = OperatingPoint(rule=rule, k=k, cutoff=cutoff, threshold=0, max_area_mm2=largest_mm2)
        scores = np.array([point.score(slide, cell_mm2) for slide in slides])
        fits.append((*_youden(scores, labels), point, scores))
    # Many cutoffs can be equally right on a few slides. The one in the middle of them is likeliest to hold.
    indices = np.array([fit[0] for fit in fits])
    best = np.flatnonzero(np.isclose(indices, indices.max()))
    odds = _log_odds(cutoffs[best])
    _, threshold, point, scores = fits[int(best[np.argmin(abs(odds - (odds[0] + odds[-1]) / 2))])]
    logistic = LogisticRegression().fit(point.spread(scores)[:, None], labels)
    return point.model_copy(
        update={"threshold": threshold, "slope": logistic.coef_.item(), "intercept": logistic.intercept_.item()}
    )
