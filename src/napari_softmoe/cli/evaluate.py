"""``evaluate``."""

import math
from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import show, terminal
from napari_softmoe.cli.options import (
    ColumnOption,
    EncodingOption,
    JsonOption,
    LabelsOption,
    NoHeaderOption,
    SheetOption,
    columns_by_role,
    pairs,
)
from napari_softmoe.core.errors import UsageError


def _thresholds(options: list[str]) -> dict[str, float]:
    """Read X or MODEL=X, by model. The one for all other models has no name."""
    found = {}
    for option in options:
        model, _, text = option.rpartition("=")
        try:
            threshold = float(text)
        except ValueError:
            threshold = math.nan
        if not math.isfinite(threshold):
            raise UsageError(f"--threshold {option}", "is not a number", "Give one, such as 0.5.")
        found[model.strip()] = threshold
    return found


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
    columns = columns_by_role(
        label=label_column, patient=patient_column, organ=organ_column, slide=slide_column, model=model_column
    )
    with terminal() as listener:
        figures = softmoe.evaluate_table(
            table,
            _thresholds(threshold),
            labels=pairs(labels),
            columns=columns,
            scores=score_column or (),
            models=model or (),
            splits=split or (),
            by=by,
            header=not no_header,
            encoding=encoding,
            sheet=sheet,
            listener=listener,
        )
    show(figures, as_json=as_json)
