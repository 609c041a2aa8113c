"""``evaluate``."""

from pathlib import Path
from typing import Annotated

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


def evaluate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="With label and score; organ and patient if known.")],
    threshold: Annotated[float, typer.Option(help="A score at or above this is malignant.")],
    as_json: JsonOption = False,
    labels: LabelsOption = None,
    label_column: ColumnOption = None,
    score_column: ColumnOption = None,
    patient_column: ColumnOption = None,
    organ_column: ColumnOption = None,
    no_header: NoHeaderOption = False,
    encoding: EncodingOption = "utf-8-sig",
    sheet: SheetOption = None,
) -> None:
    """Print the report's statistics for any table of scores."""
    from napari_softmoe.reports import statistics
    from napari_softmoe.reports.score_table import read_outcomes
    from napari_softmoe.storage import RESEARCH_USE
    from napari_softmoe.study.tables import TableOptions

    if not abs(threshold) < float("inf"):
        raise UsageError(f"--threshold {threshold}", "is not a number", "Give one, such as 0.5.")
    named = {"label": label_column, "score": score_column, "patient": patient_column, "organ": organ_column}
    options = TableOptions({role: name for role, name in named.items() if name}, not no_header, encoding, sheet)
    outcomes, others = read_outcomes(table, threshold, pairs(labels), options)
    if others:
        warn(f"{others} rows of {table} are borderline, excluded or without a label, and are left out.")
    organs = {organ: statistics.evaluate(part) for organ, part in statistics.by_organ(outcomes).items()}
    figures = {**statistics.evaluate(outcomes), "threshold": threshold, "left_out": others, "organs": organs}
    show(figures | {"notice": RESEARCH_USE}, as_json=as_json)
