"""The 95% interval of Cohen's kappa with linear weights."""

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats import inter_rater

from napari_softmoe.reports.intervals import ENOUGH_EVENTS, Estimate, spanning, wilson

MIN_CASES = 5
_UNUSUAL_SHARE = 0.3
_MANY_UNUSUAL = 50


def kappa_interval(table: ArrayLike) -> Estimate:
    """Return the interval for a square table of counts, or the reason why there is none.

    It is the usual one (Fleiss, Cohen and Everitt, 1969). Where agreements or disagreements are rare, or a rater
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
    with np.errstate(divide="ignore", invalid="ignore"):
        fit = inter_rater.cohens_kappa(counts, wt="linear")
    usual = np.nan_to_num([fit.kappa_low, fit.kappa_upp], nan=fit.kappa)
    low, high = usual.tolist()
    agreements = np.trace(counts)
    lopsided = unusual_grades < min(_UNUSUAL_SHARE * cases, _MANY_UNUSUAL)
    if lopsided or min(agreements, cases - agreements, unusual_grades) < ENOUGH_EVENTS or high - low < 1e-6:
        grades = np.arange(len(counts))
        distance = abs(grades[:, None] - grades) / grades[-1]
        by_chance = float(first @ distance @ second / cases**2)
        least, most = spanning(wilson(float((counts * distance).sum()), float(cases)))
        low, high = spanning((low, high), (1 - most / by_chance, 1 - least / by_chance))
    return Estimate((max(low, -1.0), min(high, 1.0)))
