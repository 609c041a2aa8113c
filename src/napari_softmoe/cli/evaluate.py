"""``evaluate``."""

import math
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_softmoe.cli.console import (
    ColumnOption,
    EncodingOption,
    JsonOption,
    LabelsOption,
    NoHeaderOption,
    SheetOption,
    pairs,
    show,
    warn,
)
from napari_softmoe.errors import UsageError

if TYPE_CHECKING:
    from napari_softmoe.reports.score_table import ModelRows


def _thresholds(options: list[str]) -> dict[str, float]:
    """Read X or MODEL=X, by model in small letters. The one for all other models has no name."""
    found = {}
    for option in options:
        model, _, text = option.rpartition("=")
        try:
            threshold = float(text)
        except ValueError:
            threshold = math.nan
        if not math.isfinite(threshold):
            raise UsageError(f"--threshold {option}", "is not a number", "Give one, such as 0.5.")
        found[model.strip().casefold()] = threshold
    return found


def _threshold_of(models: list[str], given: dict[str, float]) -> dict[str, float]:
    for name in given.keys() - {"", *map(str.casefold, models)}:
        raise UsageError(f"--threshold {name}=", "names no model of the table", f"Choose from {', '.join(models)}.")
    for model in models:
        if model.casefold() not in given and "" not in given:
            raise UsageError(
                f"Model {model}", "has no threshold", f'Add --threshold "{model}=0.5", with its own number.'
            )
    return {model: given[model.casefold() if model.casefold() in given else ""] for model in models}


def _figures(rows: "ModelRows", threshold: float) -> dict[str, Any]:
    from napari_softmoe.reports import statistics
    from napari_softmoe.reports.groups import in_ranges

    outcomes = rows.at(threshold)
    figures = {**statistics.evaluate(outcomes), "threshold": threshold, "left_out": sum(rows.left_out.values())}
    figures["organs"] = {organ: statistics.evaluate(part) for organ, part in statistics.by_organ(outcomes).items()}
    if any(rows.groups.values()):
        groups = statistics.grouped(outcomes, in_ranges(rows.groups))
        figures["groups"] = {group: statistics.evaluate(part) for group, part in groups.items()}
    patients = statistics.per_patient(outcomes)
    if len(patients) < len(outcomes):
        figures["per_patient"] = statistics.evaluate(patients)
    return figures


def _side_by_side(models: dict[str, "ModelRows"], thresholds: dict[str, float]) -> dict[str, Any]:
    from napari_softmoe.reports.statistics import compare

    outcomes = {name: rows.at(thresholds[name]) for name, rows in models.items()}
    comparisons = {}
    for first, second in combinations(models, 2):
        found = compare(outcomes[first], outcomes[second])
        if not found["slides"]:
            warn(f"{first} and {second} share no slide, so they are not compared. Is there a column of slide ids?")
        comparisons[f"{first} against {second}"] = {"first": first, "second": second, **found}
    figures = {name: _figures(rows, thresholds[name]) for name, rows in models.items()}
    return {"models": figures, "comparisons": comparisons}


def evaluate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="With label and score; organ and patient if known.")],
    threshold: Annotated[
        list[str],
        typer.Option(metavar="X", help="A score at or above this is malignant. For one of several models: MODEL=X."),
    ],
    as_json: JsonOption = False,
    labels: LabelsOption = None,
    model: Annotated[list[str] | None, typer.Option(help="Only the rows of this model.")] = None,
    split: Annotated[list[str] | None, typer.Option(help="Of several splits: this one, or all; else test.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also give figures by this column.")] = None,
    label_column: ColumnOption = None,
    score_column: Annotated[
        list[str] | None, typer.Option(help="The column's header or number. Repeat it to compare models.")
    ] = None,
    patient_column: ColumnOption = None,
    organ_column: ColumnOption = None,
    slide_column: ColumnOption = None,
    model_column: ColumnOption = None,
    no_header: NoHeaderOption = False,
    encoding: EncodingOption = "utf-8-sig",
    sheet: SheetOption = None,
) -> None:
    """Print the report's statistics for any table of scores. Several models are compared on the slides they share."""
    from napari_softmoe.reports.score_table import Selection, read_models
    from napari_softmoe.storage import RESEARCH_USE
    from napari_softmoe.study.tables import TableOptions

    given = _thresholds(threshold)
    named = {
        "label": label_column,
        "patient": patient_column,
        "organ": organ_column,
        "slide": slide_column,
        "model": model_column,
    }
    options = TableOptions({role: name for role, name in named.items() if name}, not no_header, encoding, sheet)
    selection = Selection(pairs(labels), score_column or (), model or (), split or (), by)
    models = read_models(table, options, selection)
    thresholds = _threshold_of(list(models), given)
    for remark in next(iter(models.values())).remarks:
        warn(remark)
    for name, rows in models.items():
        for reason, count in rows.left_out.items():
            whose = f" for {name}" if len(models) > 1 else ""
            warn(f"{count} rows of {table}{whose} are {reason}, and are left out.")
    if len(models) > 1:
        figures = _side_by_side(models, thresholds)
    else:
        (name,) = models
        figures = _figures(models[name], thresholds[name])
    show(figures | {"notice": RESEARCH_USE}, as_json=as_json)
