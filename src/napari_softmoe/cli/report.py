"""``report``."""

import typer

from napari_softmoe.cli.console import StudyArgument, progress_bars, warn


def report(study: StudyArgument) -> None:
    """Write one HTML page, with JSON, CSV and SVG beside it, for whatever the study holds so far."""
    from napari_softmoe.reports.report import gather, write_report
    from napari_softmoe.study.study import open_study

    opened = open_study(study)
    with progress_bars() as progress:
        contents = gather(opened, progress)
    print(f"Wrote {write_report(opened, contents)}")
    for problem in contents.problems:
        warn(f"Error: {problem}")
    if contents.problems:
        raise typer.Exit(1)
