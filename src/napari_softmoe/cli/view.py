"""``view``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import MppOption, ReaderOption, SlideArgument, require_window


def view(
    path: SlideArgument,
    heatmap: Annotated[Path | None, typer.Option(help="A heatmap of this slide, to show on it.")] = None,
    mpp: MppOption = None,
    reader: ReaderOption = None,
) -> None:
    """Open napari with a slide and the Score widget."""
    from napari_softmoe.heatmaps.store import open_heatmap
    from napari_softmoe.slides.address import list_scenes
    from napari_softmoe.slides.slide import open_slide

    slide = open_slide(path, mpp, reader=reader)
    opened = open_heatmap(heatmap) if heatmap else None
    if opened:
        scenes = list_scenes(path, mpp, reader=reader)
        scored = (scene for scene in scenes if scene.fingerprint() == opened.info.fingerprint)
        slide = open_slide(next(scored, slide.address))
        opened.check_slide(slide.fingerprint, path)
    require_window()

    from napari_softmoe.plugin import windows

    windows.run(windows.scoring_window(slide, opened))
