"""``evaluate``."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.core.tables import TableOptions
from napari_softmoe.reports.score_table import ModelRows, Selection, read_models
from napari_softmoe.reports.statistics.classification import by_organ, compare, evaluate, grouped, per_patient
from napari_softmoe.reports.statistics.groups import in_ranges
from napari_softmoe.workflows.calling import Names, PathLike, several


def _threshold_of(models: list[str], threshold: float | Mapping[str, float]) -> dict[str, float]:
    if not isinstance(threshold, Mapping):
        return dict.fromkeys(models, threshold)
    given = {name.casefold(): one for name, one in threshold.items()}
    for name in given.keys() - {"", *map(str.casefold, models)}:
        raise UsageError(f"--threshold {name}=", "names no model of the table", f"Choose from {', '.join(models)}.")
    for model in models:
        if model.casefold() not in given and "" not in given:
            raise UsageError(
                f"Model {model}", "has no threshold", f'Add --threshold "{model}=0.5", with its own number.'
            )
    return {model: given[model.casefold() if model.casefold() in given else ""] for model in models}


def _figures(rows: ModelRows, threshold: float) -> dict[str, Any]:
    outcomes = rows.at(threshold)
    figures = {**evaluate(outcomes), "threshold": threshold, "left_out": sum(rows.left_out.values())}
    figures["organs"] = {organ: evaluate(part) for organ, part in by_organ(outcomes).items()}
    if any(rows.groups.values()):
        figures["groups"] = {group: evaluate(part) for group, part in grouped(outcomes, in_ranges(rows.groups)).items()}
    patients = per_patient(outcomes)
    if len(patients) < len(outcomes):
        figures["per_patient"] = evaluate(patients)
    return figures


def evaluate_table(
    table: PathLike,
    threshold: float | Mapping[str, float],
    *,
    labels: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    scores: Names = (),
    models: Names = (),
    splits: Names = (),
    by: str | None = None,
    header: bool = True,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    listener: Listener = PYTHON,
) -> dict[str, Any]:
    """Return the report's statistics for any table of scores. Several models are compared on the slides they share.

    ``threshold`` may be given by model, with the empty name for all others. ``scores`` names the columns of scores.
    """
    selection = Selection(labels or {}, several(scores), several(models), several(splits), by)
    found = read_models(Path(table), TableOptions(columns or {}, header, encoding, sheet), selection)
    thresholds = _threshold_of(list(found), threshold)
    listener.warn(*next(iter(found.values())).remarks)
    for name, rows in found.items():
        whose = f" for {name}" if len(found) > 1 else ""
        listener.warn(*(f"{n} rows of {table}{whose} are {why}, and are left out." for why, n in rows.left_out.items()))
    figures = {name: _figures(rows, thresholds[name]) for name, rows in found.items()}
    if len(found) == 1:
        return next(iter(figures.values())) | {"notice": RESEARCH_USE}
    comparisons = {}
    for first, second in combinations(found, 2):
        compared = compare(found[first].at(thresholds[first]), found[second].at(thresholds[second]))
        if not compared["slides"]:
            listener.warn(
                f"{first} and {second} share no slide, so they are not compared. Is there a column of slide ids?"
            )
        comparisons[f"{first} against {second}"] = {"first": first, "second": second, **compared}
    return {"models": figures, "comparisons": comparisons, "notice": RESEARCH_USE}
