"""The ``napari-softmoe`` command."""

import io
import logging
import sys

import typer

from napari_softmoe.cli import (
    annotate,
    calibrate,
    demo,
    evaluate,
    export,
    features,
    grade,
    grades,
    info,
    init,
    measure,
    models,
    overlap,
    qupath,
    regions,
    report,
    score,
    serve,
    teach,
    train,
    view,
)
from napari_softmoe.cli.console import print_error
from napari_softmoe.cli.import_ import import_
from napari_softmoe.cli.round import round_
from napari_softmoe.core.errors import SoftMoEError, UsageError

app = typer.Typer(
    help="See where a model finds cancer on a whole-slide image, and measure whether it is right. Research use only.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(demo.demo, view.view, info.info, models.models, score.score, measure.measure),
    *(teach.teach, features.features, import_),
    *(init.init, train.train, calibrate.calibrate, evaluate.evaluate, report.report),
    *(round_, grade.grade, serve.serve, grades.grades, annotate.annotate, regions.regions, overlap.overlap),
):
    app.command(_command.__name__.rstrip("_"))(_command)
app.add_typer(export.app, name="export")
app.add_typer(qupath.app, name="qupath")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake prints one message and exits 1, or 2 if the call itself is wrong."""
    # tifffile logs the tags that it cannot parse, and tags can hold patient details.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="napari-softmoe")
    except SoftMoEError as error:
        print_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
