"""Kappa: how far raters agree beyond chance."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from napari_softmoe.reports.statistics.classification import Row
from napari_softmoe.reports.statistics.kappa import cohens_kappa, kappa_interval

SCALE = ("high", "moderate", "limited")
"""The paper's three classes, in order."""
ANSWERS = (*SCALE, "rightly_empty")
"""All that a rater can say of a heatmap that they could assess."""
RIGHT = ("high", "rightly_empty")


def paper_class(answer: str) -> str:
    """The paper has no class for a rightly empty heatmap, and counts it as limited: no visible lesion."""
    return "limited" if answer == "rightly_empty" else answer


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def kappas(table: ArrayLike) -> Row:
    """Return Cohen's kappa of a table of counts, plain and with linear weights. Without variation it is undefined."""
    counts = np.asarray(table, dtype=np.float64)
    interval = kappa_interval(counts)
    return {
        "cases": int(counts.sum()),
        "same_grade": float(np.trace(counts) / counts.sum()) if counts.any() else None,
        "kappa": _defined(cohens_kappa(counts, weighted=False)[0]),
        "weighted_kappa": _defined(cohens_kappa(counts, weighted=True)[0]),
        "weighted_kappa_ci": interval.ends,
        "interval_note": interval.note,
    }


def _counts(pairs: Sequence[tuple[str, str]], classes: Sequence[str]) -> list[list[int]]:
    return [[pairs.count((first, second)) for second in classes] for first in classes]


def paired_kappas(pairs: Sequence[tuple[str, str]]) -> Row:
    """Return `kappas` for pairs of answers. The weighted one needs an order, so it is over the paper's classes."""
    ordered = kappas(_counts([(paper_class(first), paper_class(second)) for first, second in pairs], SCALE))
    unordered = kappas(_counts(pairs, ANSWERS))
    return ordered | {name: unordered[name] for name in ("same_grade", "kappa")}


def fleiss_kappa(cases: Sequence[Sequence[str]]) -> float | None:
    """Return Fleiss' kappa for cases that each have an answer from every rater."""
    counts = np.array([[given.count(answer) for answer in ANSWERS] for given in cases], np.float64)
    raters = len(cases[0])
    agreeing_pairs = (counts * (counts - 1)).sum(1).mean() / (raters * (raters - 1))
    by_chance = ((counts.sum(0) / counts.sum()) ** 2).sum()
    return float((agreeing_pairs - by_chance) / (1 - by_chance)) if by_chance < 1 else None
