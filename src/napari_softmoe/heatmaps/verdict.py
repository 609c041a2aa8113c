"""From the logits of a slide's tiles to a verdict.

Slides are ranked, and held against the threshold, in logits: the probabilities of a sure model all round to 1.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from scipy.special import expit, log_expit, logit, logsumexp

from napari_softmoe.core.storage import Record

Rule = Literal["top_k", "top_peaks", "area", "selected_mean"]
TOP_RULES = ("top_k", "top_peaks")
"""These take the mean of the k highest tiles. ``top_peaks`` lets a tile's highest patch speak for it."""
AREA_MARGIN = 2
"""A slide gets a verdict up to this many times the largest tissue area that the operating point was fitted on."""
_CHANCE_AUC = 0.5
_DIGITS = 4
_FIRST_STARTER_THRESHOLD = 0.1692822991559903


def log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    """Return logits that stay finite."""
    return np.asarray(logit(np.asarray(probabilities, dtype=np.float64).clip(1e-7, 1 - 1e-7)))


def mean_in_logits(logits: ArrayLike, axis: int | tuple[int, ...] | None = None) -> NDArray[Any]:
    """Return the logit of the mean probability, without ever rounding a probability."""
    return np.asarray(logsumexp(log_expit(logits), axis) - logsumexp(log_expit(np.negative(logits)), axis))


class OperatingPoint(Record):
    """A rule with its cutoff (on tiles) and threshold (on the slide score), fitted on validation slides."""

    rule: Rule | Literal["attention"] = "top_k"
    k: PositiveInt = 3
    cutoff: float = Field(ge=0, le=1)
    threshold: float
    threshold_logit: float | None = None
    """The threshold, unrounded. Under the rule ``area`` there is none."""
    max_area_mm2: PositiveFloat
    slope: float = 1.0
    intercept: float = 0.0
    runtime: str = ""
    gate: float | None = Field(default=None, ge=0, le=1)
    """A tile whose patches all stay under this probability in the wide look gets no close one."""
    uncalibrated: bool = False
    """Whether the threshold was fitted on no study's validation patients."""
    validation_auc: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    """What the threshold was asked to reach. With neither, it is Youden's."""
    malignant_patients: NonNegativeInt = 0
    benign_patients: NonNegativeInt = 0
    """How many patients it was fitted on; 0 if that was not recorded."""
    out_of_fold: bool = False
    """Whether each of them was scored by the fold that had left them out."""
    warnings: tuple[str, ...] = ()
    """What was doubtful about the fit."""

    @property
    def no_verdict(self) -> str:
        """Why this point backs no verdict on any slide; nothing if it does."""
        if self.uncalibrated:
            return "It gives a verdict only once it is calibrated on your lab's slides."
        if self.slope < 0 or (self.validation_auc is not None and self.validation_auc <= _CHANCE_AUC):
            return "It gives no verdict, because it ranked its validation slides no better than chance."
        return ""

    def measure(self, logits: ArrayLike, tile_mm2: float) -> float:
        """Return what ranks a slide with at least one scored tile: its score's logit, or under ``area`` its score."""
        values = np.asarray(logits).ravel()
        if self.rule in TOP_RULES:
            return float(mean_in_logits(np.sort(values)[-self.k :].astype(np.float64)))
        selected = values[expit(values) >= np.float64(self.cutoff)]
        if self.rule == "area":
            return float(selected.size * tile_mm2)
        if self.rule == "attention" or not selected.size:
            return float(values.max())
        return float(mean_in_logits(selected.astype(np.float64)))

    @property
    def level(self) -> float:
        """The `measure` from which a slide is malignant."""
        if self.rule == "area":
            return self.threshold
        return float(log_odds(self.threshold)) if self.threshold_logit is None else self.threshold_logit

    def at_level(self, level: float) -> "OperatingPoint":
        """Return the point with its threshold at that `measure`."""
        if self.rule == "area":
            return self.model_copy(update={"threshold": level})
        return self.model_copy(update={"threshold": float(expit(level)), "threshold_logit": level})

    def spread(self, measures: ArrayLike) -> NDArray[np.float64]:
        """Put slides' measures on the unbounded scale on which the logistic map is fitted."""
        values = np.asarray(measures, dtype=np.float64)
        return np.log(values + 1e-3) if self.rule == "area" else values

    def probability(self, measures: ArrayLike) -> NDArray[np.float64]:
        """Turn slides' measures into calibrated probabilities of malignancy."""
        return np.asarray(expit(self.slope * self.spread(measures) + self.intercept))

    def verdict_at(self, measure: float | None) -> "Verdict":
        """Return the verdict on a whole slide of that `measure`, with whichever numbers mean something."""
        verdict = Verdict("none")
        in_logits = self.rule != "area"
        if measure is not None:
            verdict = Verdict("none", float(expit(measure)), logit=measure) if in_logits else Verdict("none", measure)
        if self.no_verdict:
            return verdict
        verdict = replace(verdict, threshold=self.threshold, threshold_logit=self.level if in_logits else None)
        return (
            verdict if measure is None else replace(verdict, label="malignant" if measure >= self.level else "benign")
        )


def point_from_version_2(point: Any) -> Any:
    """Mark the first packaged model's stored point as uncalibrated. Only its threshold tells it from a study's."""
    is_packaged = isinstance(point, dict) and point.get("threshold") == _FIRST_STARTER_THRESHOLD
    return point | {"uncalibrated": True} if is_packaged else point


@dataclass(frozen=True)
class Verdict:
    """What a heatmap says of its slide. ``reason`` explains a label of ``none``, or qualifies another."""

    label: Literal["benign", "malignant", "none"]
    score: float | None = None
    threshold: float | None = None
    reason: str = ""
    logit: float | None = None
    threshold_logit: float | None = None

    @property
    def measure(self) -> float | None:
        """What slides are ranked by."""
        return self.score if self.logit is None else self.logit

    @property
    def numbers(self) -> str:
        """The score, and the threshold if it counts: in logits where they would round to 0 or 1."""
        shown = {"score": self.score, "threshold": self.threshold}
        if self.score is None:
            return ""
        rounds_off = self.logit is not None and any(one and round(one, _DIGITS) in (0, 1) for one in shown.values())
        if rounds_off:
            shown = {"score": self.logit, "threshold": self.threshold_logit}
        known = {name: value for name, value in shown.items() if value is not None}
        fewest = 2 if rounds_off else _DIGITS
        apart = (n for n in range(fewest, 9) if len({round(value, n) for value in known.values()}) == len(known))
        digits = next(apart, fewest)
        return ", ".join(
            [*(f"{name} {value:.{digits}f}" for name, value in known.items()), *["in logits"] * rounds_off]
        )

    def __str__(self) -> str:
        heading = "No verdict" if self.label == "none" else self.label.capitalize()
        numbers = f" ({self.numbers})" if self.numbers else ""
        return f"{heading}{numbers}: {self.reason}" if self.reason else f"{heading}{numbers}"

    def withheld(self, reason: str) -> "Verdict":
        """Return the numbers without their label."""
        return replace(self, label="none", reason=reason)


def judge(
    logits: NDArray[np.float32],
    tile_mm2: float,
    point: OperatingPoint,
    *,
    slide_logit: float | None = None,
    pending: int = 0,
    unreadable: int = 0,
    left_out: int = 0,
) -> Verdict:
    """Give the verdict on a slide from the tiles that count, and the numbers of those that do not."""
    measure = slide_logit
    if measure is None and logits.size:
        measure = point.measure(logits, tile_mm2)
    verdict = point.verdict_at(measure)
    tissue_mm2 = (logits.size + pending + unreadable + left_out) * tile_mm2
    # Under these rules one more tile never lowers the score, so what is unseen cannot undo "malignant".
    monotone = point.rule == "area" or (point.rule in TOP_RULES and logits.size >= point.k)
    settled = monotone and verdict.label == "malignant"
    if pending and not settled:
        return verdict.withheld(f"{pending} of the tissue's tiles are not scored yet.")
    if unreadable and not settled:
        return verdict.withheld(f"{unreadable} of the tissue's tiles could not be read, and may hold tumour.")
    if measure is None:
        return verdict.withheld(
            "every tile has a quality flag and was left out." if left_out else "no tissue was found."
        )
    if verdict.label != "none" and tissue_mm2 > AREA_MARGIN * point.max_area_mm2 * (1 + 1e-9):
        return verdict.withheld(
            f"this slide has {tissue_mm2:.1f} mm² of tissue, but the threshold was fitted on at most "
            f"{point.max_area_mm2:.1f} mm², and scores rise with size. "
            "For a verdict, calibrate the model on your own slides."
        )
    return verdict
