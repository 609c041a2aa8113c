"""``overlap``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import ClassesOption, JsonOption, pairs, show, warn


def overlap(
    heatmap: Annotated[Path, typer.Argument(metavar="HEATMAP", help="A heatmap; or, with a benchmark, their folder.")],
    regions: Annotated[Path, typer.Argument(metavar="REGIONS", help="An annotation file, or a benchmark folder.")],
    as_json: JsonOption = False,
    classes: ClassesOption = None,
) -> None:
    """Compare the cells at or above the model's cutoff with drawn tumour."""
    from napari_softmoe.heatmaps.store import open_heatmap
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.reports.overlap import measure_benchmark, measure_overlap
    from napari_softmoe.storage import RESEARCH_USE

    if regions.is_dir():
        figures, problems = measure_benchmark(heatmap, regions)
    else:
        opened, problems = open_heatmap(heatmap), []
        measured = measure_overlap(opened, read_regions(regions, pairs(classes)))
        figures = {**measured.figures(), "model": opened.info.model, "cutoff": opened.cutoff}
    show(figures | {"notice": RESEARCH_USE}, as_json=as_json)
    for problem in problems:
        warn(f"Error: {problem}")
    if problems:
        raise typer.Exit(1)
