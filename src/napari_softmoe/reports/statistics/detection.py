"""Finding lesions, as CAMELYON16 measures it: the free-response ROC curve, or FROC."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.heatmaps.measures import SIZE_CLASSES
from napari_softmoe.reports.statistics.intervals import Floats, Interval, Patients
from napari_softmoe.reports.statistics.sizes import bootstrap_interval

ALARM_RATES = (0.25, 0.5, 1, 2, 4, 8)
"""The false alarms a slide at which the FROC score takes the sensitivity."""
SMALLEST_MM = min(SIZE_CLASSES.values())
"""A lesion up to this size counts neither as found nor as missed."""


@dataclass(frozen=True)
class DrawnLesion:
    """``score`` is that of the highest detection on it, or None if it was missed."""

    diameter_mm: float
    score: float | None


@dataclass(frozen=True)
class Detections:
    """One slide's drawn lesions, and the scores of the detections that lie on none."""

    lesions: tuple[DrawnLesion, ...] = ()
    false_alarms: tuple[float, ...] = ()

    def __add__(self, other: "Detections") -> "Detections":
        return Detections(self.lesions + other.lesions, self.false_alarms + other.false_alarms)


class Froc:
    """The curve of some slides. A slide can be given a weight, as in a draw of the bootstrap."""

    def __init__(self, slides: Sequence[Detections]) -> None:
        counted = [[one for one in slide.lesions if one.diameter_mm > SMALLEST_MM + 1e-9] for slide in slides]
        self.lesions = np.array([len(own) for own in counted])
        hits = [(one.score, at, 1) for at, own in enumerate(counted) for one in own if one.score is not None]
        alarms = [(score, at, 0) for at, slide in enumerate(slides) for score in slide.false_alarms]
        scores, slide, hit = np.array(sorted([*hits, *alarms], reverse=True), np.float64).reshape(-1, 3).T
        self._slide = slide.astype(int)
        self._hit = hit
        # No threshold parts equal scores, so only the last of them is a point of the curve.
        self._points = np.flatnonzero(np.diff(scores, append=-np.inf))

    def curve(self, weights: NDArray[np.integer] | None = None) -> tuple[Floats, Floats]:
        """Return the false alarms a slide and the sensitivity, as the threshold falls from above all scores."""
        weights = np.ones_like(self.lesions) if weights is None else weights
        counts = weights[self._slide]
        alarms = np.r_[0, (counts * (1 - self._hit)).cumsum()[self._points]]
        found = np.r_[0, (counts * self._hit).cumsum()[self._points]]
        with np.errstate(invalid="ignore"):
            return alarms / weights.sum(), found / (weights @ self.lesions)

    def sensitivities(self, weights: NDArray[np.integer] | None = None) -> Floats:
        """Return the best sensitivity that a threshold reaches within each of the `ALARM_RATES`."""
        alarms, sensitivity = self.curve(weights)
        return np.asarray(sensitivity[np.searchsorted(alarms, ALARM_RATES, side="right") - 1])

    @property
    def score(self) -> float | None:
        return float(self.sensitivities().mean()) if self.lesions.any() else None

    def interval(self, patients: Patients) -> Interval | None:
        draws = (times[patients.index].astype(int) for batch in patients.resamples() for times in batch.T)
        return bootstrap_interval((self.sensitivities(one).mean() for one in draws), patients.among(self.lesions > 0))
