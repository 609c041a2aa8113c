"""``view``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import require_window
from napari_softmoe.cli.options import MppOption, ReaderOption


def view(
    path: Annotated[Path, typer.Argument(metavar="SLIDE", help="A slide, a folder of slides, or a study.")],
    heatmap: Annotated[Path | None, typer.Option(help="A heatmap of this slide, to show on it.")] = None,
    mpp: MppOption = None,
    reader: ReaderOption = None,
    case: Annotated[
        str | None, typer.Option(help="Open one case: a study's patient, or how its slides' names begin.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="By default the one that you chose last in a window.")] = None,
    napari: Annotated[bool, typer.Option("--napari", help="Open the first slide in napari, with all widgets.")] = False,
) -> None:
    """Open slides in a plain viewer, and find and measure their tumour."""
    from napari_softmoe.plugin.state.opening import open_viewing

    session = open_viewing(path, heatmap=heatmap, case=case, model=model, mpp=mpp, reader=reader)
    require_window()

    from napari_softmoe.plugin import windows

    windows.run(windows.scoring_window(*session.current.load()) if napari else windows.viewing_window(session))
