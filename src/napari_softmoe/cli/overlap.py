"""``overlap``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_softmoe.cli.console import ClassesOption, JsonOption, pairs, show, warn


def _one_slide(path: Path, file: Path, classes: dict[str, str], slide: Path | None) -> dict[str, Any]:
    from napari_softmoe.heatmaps.store import open_heatmap
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.reports.benchmark import unfit_for_figures
    from napari_softmoe.reports.overlap import measure_overlap, placed_under

    heatmap = open_heatmap(path)
    info = heatmap.info
    regions = placed_under(heatmap, read_regions(file, classes, slide))
    warnings = regions.warnings((info.width, info.height))
    fault = unfit_for_figures(heatmap, path)
    if fault:
        warnings.append(str(fault))
    for warning in warnings:
        warn(f"Warning: {warning}")
    about = {"model": info.model, "cutoff": heatmap.cutoff, "origin": info.origin, "quick": info.quick}
    return {**measure_overlap(heatmap, regions).figures(), **about, "warnings": warnings}


def overlap(
    heatmap: Annotated[Path, typer.Argument(metavar="HEATMAP", help="A heatmap; or, with a benchmark, their folder.")],
    regions: Annotated[Path, typer.Argument(metavar="REGIONS", help="A region file, a mask, or a benchmark folder.")],
    as_json: JsonOption = False,
    classes: ClassesOption = None,
    slide: Annotated[Path | None, typer.Option(help="For NDPA: its NDPI file, if that is not beside it.")] = None,
) -> None:
    """Compare a heatmap's outline, at the model's cutoff, with drawn tumour."""
    from napari_softmoe.reports.benchmark import measure_benchmark
    from napari_softmoe.storage import RESEARCH_USE

    problems: list[str] = []
    if regions.is_dir():
        figures, problems = measure_benchmark(heatmap, regions)
    else:
        figures = _one_slide(heatmap, regions, pairs(classes), slide)
    show(figures | {"notice": RESEARCH_USE}, as_json=as_json)
    for problem in problems:
        warn(f"Error: {problem}")
    if problems:
        raise typer.Exit(1)
