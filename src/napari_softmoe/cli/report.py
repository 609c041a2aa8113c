"""``report``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import StudyArgument


def report(
    study: StudyArgument,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also give figures by a column of cohort.csv, such as site or scanner."),
    ] = None,
    external: Annotated[
        list[Path] | None,
        typer.Option(metavar="STUDY", help="Another study that the same model has scored, as an external cohort."),
    ] = None,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Write a report for sharing, with numbers for slide ids and names.")
    ] = False,
    primary: Annotated[
        str | None, typer.Option(help="The model against which the others are tested. The study remembers it.")
    ] = None,
) -> None:
    """Write one HTML page, with JSON, CSV and SVG beside it, for whatever the study holds so far."""
    with terminal() as listener:
        softmoe.report_study(
            study, by=by or (), external=external or (), anonymous=anonymous, primary=primary, listener=listener
        )
