"""From a slide's instance probabilities to a verdict."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import expit, logit

from napari_softmoe.storage import Record

Rule = Literal["top_k", "top_peaks", "area", "selected_mean"]
TOP_RULES = ("top_k", "top_peaks")
"""These take the mean of the k highest instances. ``top_peaks`` lets an instance's highest patch speak for it."""
AREA_MARGIN = 2
"""A slide gets a verdict up to this many times the largest tissue area that the operating point was fitted on."""
UNCALIBRATED = "uncalibrated, since the threshold was not fitted on your lab's slides."


class OperatingPoint(Record):
    """A rule with its cutoff (on instances) and threshold (on the slide score), fitted on validation slides."""

    rule: Rule | Literal["attention"] = "top_k"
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
        """Aggregate the probabilities, or under ``top_peaks`` the peaks, of at least one scored instance."""
        values = np.asarray(probabilities, dtype=np.float64).ravel()
        if self.rule in TOP_RULES:
            return float(np.sort(values)[-self.k :].mean())
        selected = values[values >= self.cutoff]
        if self.rule == "area":
            return selected.size * cell_mm2
        return float(selected.mean() if selected.size else values.max())

    def spread(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Put slide scores on the unbounded scale on which the logistic map is fitted."""
        return np.log(np.asarray(scores, dtype=np.float64) + 1e-3) if self.rule == "area" else log_odds(scores)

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
    slide_score: float | None = None,
    pending: int = 0,
    unreadable: int = 0,
    left_out: int = 0,
) -> Verdict:
    """Give the verdict on a slide from the instances that count, and the numbers of those that do not."""
    if point is None:
        return Verdict("none", reason="the model has no operating point. Whoever runs the study must calibrate it.")
    score = slide_score
    if score is None and probabilities.size:
        score = point.score(probabilities, cell_mm2)
    tissue_mm2 = (probabilities.size + pending + unreadable + left_out) * cell_mm2
    # Under these rules one more instance never lowers the score, so what is unseen cannot undo "malignant".
    monotone = point.rule == "area" or (point.rule in TOP_RULES and probabilities.size >= point.k)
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
            f"{point.max_area_mm2:.1f} mm², and scores rise with size. "
            "For a verdict, calibrate the model on your own slides."
        )
    else:
        label: Literal["benign", "malignant"] = "malignant" if score >= point.threshold else "benign"
        return Verdict(label, score, point.threshold, UNCALIBRATED if point.uncalibrated else "")
    return Verdict("none", score, point.threshold, reason)


def log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    """Return logits that stay finite."""
    return np.asarray(logit(np.asarray(probabilities, dtype=np.float64).clip(1e-7, 1 - 1e-7)))
