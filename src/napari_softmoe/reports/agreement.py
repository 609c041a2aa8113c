"""Kappa: how far raters agree beyond chance."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats import inter_rater

from napari_softmoe.reports.statistics import Row

SCALE = ("high", "moderate", "limited")


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def kappas(table: ArrayLike) -> Row:
    """Return Cohen's kappa of a table of counts, plain and with linear weights. Without variation it is undefined."""
    counts = np.asarray(table, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        plain, weighted = (inter_rater.cohens_kappa(counts, wt=weights) for weights in (None, "linear"))
        same = np.trace(counts) / counts.sum()
    low, high = _defined(weighted.kappa_low), _defined(weighted.kappa_upp)
    return {
        "cases": int(counts.sum()),
        "same_grade": _defined(same),
        "kappa": _defined(plain.kappa),
        "weighted_kappa": _defined(weighted.kappa),
        "weighted_kappa_ci": None if low is None or high is None else (max(low, -1.0), min(high, 1.0)),
    }


def paired_kappas(pairs: Sequence[tuple[str, str]]) -> Row:
    """Return `kappas` for pairs of grades."""
    return kappas([[pairs.count((first, second)) for second in SCALE] for first in SCALE])


def fleiss_kappa(cases: Sequence[Sequence[str]]) -> float | None:
    """Return Fleiss' kappa for cases that each have a grade from every rater."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _defined(inter_rater.fleiss_kappa([[grades.count(grade) for grade in SCALE] for grades in cases]))
