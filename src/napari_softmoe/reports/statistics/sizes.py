"""Figures that are no share of slides: their intervals over patients, and Bland and Altman's agreement."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import ndtr, stdtrit

from napari_softmoe.reports.statistics.intervals import ENOUGH_EVENTS, Interval, Patients, Z


def bootstrap_interval(draws: Iterable[float], patients: Patients) -> Interval | None:
    """Return the 95% interval of a figure's draws; None on too few patients, or if the draws never differ.

    The plain percentiles are too close on few patients, so they are moved out as Student's t is (Hesterberg, 2015).
    """
    count = len(patients)
    if count < ENOUGH_EVENTS:
        return None
    tail = ndtr(-np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.975))
    low, high = np.nanquantile(np.fromiter(draws, np.float64), [tail, 1 - tail]).tolist()
    return (low, high) if high - low > 1e-9 else None


def ratio_of_sums_interval(parts: Sequence[float], wholes: Sequence[float], patients: Patients) -> Interval | None:
    """Return the interval of one sum over slides divided by another."""
    part, whole = patients.resampled_sums(parts, wholes)
    with np.errstate(invalid="ignore"):
        return bootstrap_interval(part / whole, patients)


def bland_altman(measured: Sequence[float], drawn: Sequence[float]) -> dict[str, float | None]:
    """Return the mean of measured less drawn, and the limits within which 95% of such differences should lie."""
    differences = np.subtract(measured, drawn)
    bias = float(differences.mean())
    spread = Z * float(differences.std(ddof=1)) if len(differences) > 2 else None
    return {
        "drawn_mean": float(np.mean(drawn)),
        "bias": bias,
        "lower_limit": None if spread is None else bias - spread,
        "upper_limit": None if spread is None else bias + spread,
    }
