"""Cross-validation: what a model's folds said of the slides that each had not seen."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.statistics import Outcome, evaluate
from napari_softmoe.study.ids import patient_key
from napari_softmoe.study.tables import NO_NUMBER, TableOptions, read_table

FOLDS_FILE = "folds.csv"
_COLUMNS = ("seed", "fold", "slide", "label", "score", "probability", "verdict", "patient")
_AVERAGED = ("auc", "sensitivity", "specificity")


@dataclass(frozen=True)
class HeldOut:
    """One slide's outcome under the fold that left it out."""

    seed: str
    fold: str
    outcome: Outcome


def read_folds(path: Path) -> list[HeldOut]:
    table = read_table(path, _COLUMNS[:4], _COLUMNS[4:], TableOptions({name: name for name in _COLUMNS}))
    found = []
    for line, row in table.rows:
        score, probability = (
            None if row[name].casefold() in NO_NUMBER else table.number(line, name, row[name])
            for name in ("score", "probability")
        )
        called = {"benign": False, "malignant": True}.get(row["verdict"])
        outcome = Outcome(
            row["slide"], row["label"] == "malignant", score, called, probability, patient_key(row["patient"])
        )
        found.append(HeldOut(row["seed"], row["fold"], outcome))
    return found


def add_folds(contents: Contents, model: str, held_out: list[HeldOut]) -> None:
    """Add each fold's figures, their mean and spread, and each seed's figures on all its slides together."""
    folds: dict[tuple[str, str], list[Outcome]] = {}
    seeds: dict[str, list[Outcome]] = {}
    for one in held_out:
        folds.setdefault((one.seed, one.fold), []).append(one.outcome)
        # Each fold's scores have a scale of their own. Its calibrated probabilities can be pooled.
        seeds.setdefault(one.seed, []).append(replace(one.outcome, score=one.outcome.probability))
    rows = [{"model": model, "seed": seed, "fold": fold, **evaluate(own)} for (seed, fold), own in folds.items()]
    contents.tables.setdefault("folds", []).extend(rows)
    spread: dict[str, float | None] = {}
    for name in _AVERAGED:
        values = [row[name] for row in rows if row[name] is not None]
        spread[f"{name}_mean"] = float(np.mean(values)) if values else None
        spread[f"{name}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    contents.add("cross_validation", model=model, seeds=len(seeds), folds=len(rows) // len(seeds), **spread)
    for seed, own in seeds.items():
        contents.add("out_of_fold", model=model, seed=seed, **evaluate(own))
    curves = {f"seed {seed}": own for seed, own in seeds.items()}
    contents.add_figure("roc_out_of_fold", figures.roc(curves, f"{model}, out of fold"), model)
