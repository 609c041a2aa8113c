"""Kappa: how far raters agree beyond chance."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats import inter_rater

from napari_softmoe.reports.kappa import kappa_interval

Row = dict[str, object]
SCALE = ("high", "moderate", "limited")
"""The paper's three classes, in order."""
ANSWERS = (*SCALE, "rightly_empty")
"""All that a rater can say of a heatmap that they could assess."""


def paper_class(answer: str) -> str:
    """The paper has no class for a rightly empty heatmap, and counts it as limited: no visible lesion."""
    return "limited" if answer == "rightly_empty" else answer


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _cohen(counts: ArrayLike, weights: str | None) -> float | None:
    with np.errstate(divide="ignore", invalid="ignore"):
        return _defined(inter_rater.cohens_kappa(counts, wt=weights).kappa)


def kappas(table: ArrayLike) -> Row:
    """Return Cohen's kappa of a table of counts, plain and with linear weights. Without variation it is undefined."""
    counts = np.asarray(table, dtype=np.float64)
    interval = kappa_interval(counts)
    return {
        "cases": int(counts.sum()),
        "same_grade": float(np.trace(counts) / counts.sum()) if counts.any() else None,
        "kappa": _cohen(counts, None),
        "weighted_kappa": _cohen(counts, "linear"),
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
    with np.errstate(divide="ignore", invalid="ignore"):
        return _defined(inter_rater.fleiss_kappa([[given.count(answer) for answer in ANSWERS] for given in cases]))
