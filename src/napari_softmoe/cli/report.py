"""``report``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import StudyArgument, progress_bars, warn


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
) -> None:
    """Write one HTML page, with JSON, CSV and SVG beside it, for whatever the study holds so far."""
    from napari_softmoe.reports.report import ReportOptions, gather, write_report
    from napari_softmoe.study.aliases import KEY_FILE
    from napari_softmoe.study.study import open_study

    opened = open_study(study)
    options = ReportOptions(by or (), [open_study(folder) for folder in external or ()], anonymous)
    with progress_bars() as progress:
        contents = gather(opened, progress, options)
    print(f"Wrote {write_report(opened, contents, options)}")
    if anonymous:
        print(f"Share that folder alone. {opened.folder / KEY_FILE} says what each number stands for.")
    for warning in (*contents.remarks, *contents.warnings):
        warn(f"Warning: {warning}")
    for problem in contents.problems:
        warn(f"Error: {problem}")
    if contents.problems:
        raise typer.Exit(1)
