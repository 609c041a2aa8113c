"""``grades``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import terminal


def grades(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="What raters saved from their folders.")],
    study: Annotated[Path, typer.Option(help="The study that the folders were exported from.")],
) -> None:
    """Take in the grades that were given in exported folders. It is safe to repeat."""
    from napari_softmoe.workflows.browser import import_grades

    with terminal() as listener:
        import_grades(study, *files, listener=listener)
