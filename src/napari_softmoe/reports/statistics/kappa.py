"""Cohen's kappa, and the 95% interval of that with linear weights."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_softmoe.reports.statistics.intervals import ENOUGH_EVENTS, Estimate, Z, spanning, wilson

MIN_CASES = 5
_UNUSUAL_SHARE = 0.3
_MANY_UNUSUAL = 50


def _distances(grades: int) -> NDArray[np.float64]:
    steps = np.arange(grades)
    return np.asarray(abs(steps[:, None] - steps) / steps[-1])


def cohens_kappa(table: ArrayLike, *, weighted: bool) -> tuple[float, float]:
    """Return kappa and its standard error (Fleiss, Cohen and Everitt, 1969). Without variation both are NaN."""
    counts = np.asarray(table, dtype=np.float64)
    credit = 1 - _distances(len(counts)) if weighted else np.eye(len(counts))
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = counts / counts.sum()
        first, second = shares.sum(1), shares.sum(0)
        by_chance = first @ credit @ second
        kappa = ((shares * credit).sum() - by_chance) / (1 - by_chance)
        influence = credit - (1 - kappa) * ((credit @ second)[:, None] + first @ credit)
        variance = (shares * influence**2).sum() - (kappa - by_chance * (1 - kappa)) ** 2
        return float(kappa), float(np.sqrt(np.maximum(variance, 0) / counts.sum()) / (1 - by_chance))


def kappa_interval(table: ArrayLike) -> Estimate:
    """Return the interval for a square table of counts, or the reason why there is none.

    It is the usual one, from the standard error. Where agreements or disagreements are rare, or a rater
    mostly gave one grade, that is too short, and it is widened to what Wilson's interval of the observed
    disagreement allows.
    """
    counts = np.asarray(table, dtype=np.float64)
    cases = counts.sum()
    if cases < MIN_CASES:
        return Estimate(None, f"An interval takes {MIN_CASES} cases, and there are {cases:.0f}.")
    first, second = counts.sum(1), counts.sum(0)
    unusual_grades = cases - max(first.max(), second.max())
    if not unusual_grades:
        return Estimate(None, "A rater gave every case the same grade.")
    kappa, error = cohens_kappa(counts, weighted=True)
    low, high = kappa - Z * error, kappa + Z * error
    agreements = np.trace(counts)
    lopsided = unusual_grades < min(_UNUSUAL_SHARE * cases, _MANY_UNUSUAL)
    if lopsided or min(agreements, cases - agreements, unusual_grades) < ENOUGH_EVENTS or high - low < 1e-6:
        distance = _distances(len(counts))
        by_chance = float(first @ distance @ second / cases**2)
        least, most = spanning(wilson(float((counts * distance).sum()), float(cases)))
        low, high = spanning((low, high), (1 - most / by_chance, 1 - least / by_chance))
    return Estimate((max(low, -1.0), min(high, 1.0)))
