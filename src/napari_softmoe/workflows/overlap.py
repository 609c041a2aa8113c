"""``overlap``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.regions.files import read_regions
from napari_softmoe.reports.benchmark import measure_benchmark, unfit_for_figures
from napari_softmoe.reports.statistics.overlap import measure_overlap, placed_under
from napari_softmoe.workflows.calling import PathLike, optional_path


def compare_with_regions(
    heatmap: PathLike,
    regions: PathLike,
    *,
    classes: Mapping[str, str] | None = None,
    slide: PathLike | None = None,
    listener: Listener = PYTHON,
) -> dict[str, Any]:
    """Return Dice, IoU and the other figures of a stored heatmap's outline against drawn tumour.

    With a benchmark's folder for ``regions``, ``heatmap`` is a folder of them, and the figures are by annotator.
    """
    if Path(regions).is_dir():
        figures, problems = measure_benchmark(Path(heatmap), Path(regions))
        listener.fail(*problems)
        return figures | {"notice": RESEARCH_USE}
    opened = open_heatmap(heatmap)
    info = opened.info
    drawn = placed_under(opened, read_regions(regions, dict(classes or {}), optional_path(slide)))
    fault = unfit_for_figures(opened, Path(heatmap))
    warnings = [*drawn.warnings((info.width, info.height)), *([str(fault)] if fault else [])]
    listener.warn(*warnings)
    about = {"model": info.model, "cutoff": opened.cutoff, "origin": info.origin, "quick": info.quick}
    return {**measure_overlap(opened, drawn).figures(), **about, "warnings": warnings, "notice": RESEARCH_USE}
