"""A folder of one model's heatmaps against the drawings of a benchmark."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_softmoe.annotation.benchmark import benchmark_files
from napari_softmoe.core.errors import HeatmapError, SoftMoEError
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.scores import has_failed, read_scores
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap, read_info
from napari_softmoe.regions.files import read_regions
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.statistics.overlap import Overlap, false_area, measure_overlap, summarise


def unfit_for_figures(heatmap: Heatmap, path: Path) -> HeatmapError | None:
    """Say why a heatmap's overlap is not its model's accuracy, if it is not."""
    if heatmap.info.origin == "taught":
        cause = "was corrected by hand, so its overlap says nothing of the model"
        return HeatmapError(path, cause, "Use the heatmap that 'score' wrote.")
    if not heatmap.finished:
        return HeatmapError(path, "is not fully scored", "Score the slide again, without --budget.")
    if heatmap.count(Status.UNREADABLE):
        return HeatmapError(path, "has tissue that could not be read", "Copy the slide again, and score it again.")
    return None


def _fit_heatmap(path: Path, row: dict[str, str] | None) -> Heatmap:
    if row and has_failed(row):
        raise HeatmapError(path, "is from before the slide's last scoring, which failed", "Score the slide again.")
    heatmap = open_heatmap(path)
    fault = unfit_for_figures(heatmap, path)
    if fault:
        raise fault
    return heatmap


def _by_fingerprint(folder: Path) -> dict[str, Path]:
    found = {}
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}"), reverse=True):
        with suppress(SoftMoEError):  # its drawing then finds no heatmap, and says so
            found[read_info(path).fingerprint] = path
    return found


def measure_benchmark(heatmaps: Path, benchmark: Path) -> tuple[dict[str, Any], list[str]]:
    """Return mean and pooled figures against each annotator of a benchmark, and the faults of slides left out."""
    contents = Contents()
    rows = read_scores(heatmaps)
    paths = _by_fingerprint(heatmaps)
    overlaps: dict[str, list[Overlap]] = {}
    models: dict[tuple[str, str, float], str] = {}
    for annotator, slide, path in benchmark_files(benchmark):
        with contents.noting_errors():
            regions = read_regions(path)
            own = paths.get(regions.info.fingerprint, heatmaps / f"{slide}{SUFFIX}")
            if not own.exists():
                raise HeatmapError(heatmaps, f"has no heatmap of {slide}", "Score that slide's own file into it.")
            heatmap = _fit_heatmap(own, rows.get(own.name.removesuffix(SUFFIX).casefold()))
            overlap = measure_overlap(heatmap, regions)
            overlaps.setdefault(annotator, []).append(overlap)
            models.setdefault((heatmap.info.title, heatmap.info.model_key, heatmap.cutoff), slide)
        if len(models) > 1:
            found = " and ".join(f"{slide} by {title} at {cutoff:.4g}" for (title, _, cutoff), slide in models.items())
            cause = f"holds heatmaps of different models, weights or cutoffs, which cannot be pooled: {found}"
            raise HeatmapError(heatmaps, cause, "Score the slides with one model, into a folder of its own.")
    about = [{"model": title, "cutoff": cutoff} for title, _, cutoff in models]
    figures = {
        name: {**summarise(own), "without_tumour": false_area(own), **about[0]} for name, own in overlaps.items()
    }
    return figures, contents.problems
