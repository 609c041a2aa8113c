"""``overlap``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import show, terminal
from napari_softmoe.cli.options import ClassesOption, JsonOption, pairs


def overlap(
    heatmap: Annotated[Path, typer.Argument(metavar="HEATMAP", help="A heatmap; or, with a benchmark, their folder.")],
    regions: Annotated[Path, typer.Argument(metavar="REGIONS", help="A region file, a mask, or a benchmark folder.")],
    as_json: JsonOption = False,
    classes: ClassesOption = None,
    slide: Annotated[Path | None, typer.Option(help="For NDPA: its NDPI file, if that is not beside it.")] = None,
) -> None:
    """Compare a heatmap's outline, at the model's cutoff, with drawn tumour."""
    with terminal() as listener:
        figures = softmoe.compare_with_regions(heatmap, regions, classes=pairs(classes), slide=slide, listener=listener)
        show(figures, as_json=as_json)
