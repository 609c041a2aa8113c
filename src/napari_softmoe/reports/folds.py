"""Cross-validation: what a model's folds said of the slides that each had not seen."""

from collections.abc import Sequence

import numpy as np

from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.statistics.classification import SlideOutcome, evaluate
from napari_softmoe.study.folds import FoldRow

_AVERAGED = ("auc", "sensitivity", "specificity")


def _outcome(row: FoldRow, score: float | None) -> SlideOutcome:
    called = {"benign": False, "malignant": True}.get(row.verdict)
    return SlideOutcome(row.slide, row.label == "malignant", score, called, row.probability, row.patient)


def add_folds(contents: Contents, model: str, held_out: Sequence[FoldRow], point: OperatingPoint) -> None:
    """Add each fold's figures, their mean and spread, and each seed's figures on all its slides together."""
    folds: dict[tuple[str, str], list[SlideOutcome]] = {}
    seeds: dict[str, list[SlideOutcome]] = {}
    for one in held_out:
        outcome = _outcome(one, one.score if one.score_logit is None else one.score_logit)
        folds.setdefault((one.seed, one.fold), []).append(outcome)
        # Where each fold had a threshold of its own, only their probabilities are on one scale.
        seeds.setdefault(one.seed, []).append(outcome if point.out_of_fold else _outcome(one, one.probability))
    rows = [{"model": model, "seed": seed, "fold": fold, **evaluate(own)} for (seed, fold), own in folds.items()]
    contents.tables.setdefault("folds", []).extend(rows)
    spread: dict[str, float | None] = {}
    for name in _AVERAGED:
        values = [row[name] for row in rows if row[name] is not None]
        spread[f"{name}_mean"] = float(np.mean(values)) if values else None
        spread[f"{name}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    counts = {"seeds": len(seeds), "folds": len(rows) // len(seeds)}
    contents.add(
        "cross_validation", model=model, **counts, auc=point.validation_auc if point.out_of_fold else None, **spread
    )
    for seed, own in seeds.items():
        contents.add("out_of_fold", model=model, seed=seed, **evaluate(own))
    curves = {f"seed {seed}": own for seed, own in seeds.items()}
    contents.add_figure("roc_out_of_fold", figures.roc(curves, f"{model}, out of fold"), model)
