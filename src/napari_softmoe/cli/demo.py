"""``demo``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import has_display, progress_bars
from napari_softmoe.cli.options import MppOption
from napari_softmoe.cli.score import score
from napari_softmoe.cli.view import view


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to build it.")] = Path("softmoe-demo"),
    slide: Annotated[Path | None, typer.Option(help="Score and show this slide instead.")] = None,
    mpp: MppOption = None,
    window: Annotated[bool, typer.Option(help="Show the result in napari, if there is a screen.")] = True,
) -> None:
    """Build a synthetic practice study, score it, and show it in napari."""
    from napari_softmoe.slides.slide import open_slide
    from napari_softmoe.workflows.practice import build_practice_study

    if slide:
        results = folder.with_name(f"{folder.name}-slides")
        name = open_slide(slide, mpp).id
        score([slide], out=results, mpp=mpp)
    else:
        with progress_bars() as progress:
            study = build_practice_study(folder, progress)
        first = study.entries()[0]
        slide = study.slide_path(first)
        results = study.heatmap_folder("starter")
        name = first.slide
        print(f"The practice study is synthetic. Try 'grade', 'annotate' and 'report' on {folder}.")
    print(f"The pictures are in {results}, such as {results / name}.png.", flush=True)
    if window and has_display():
        view(slide, results / f"{name}.ome.zarr")
