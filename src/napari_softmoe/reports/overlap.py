"""How well a heatmap's positive cells cover the drawn tumour, in exact polygon areas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.geometry import Box, Grid, area_mm2
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import cell_polygons, find_lesions
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.reports.contents import Contents
from napari_softmoe.study.benchmark import benchmark_files


def ratio(part: float, whole: float) -> float | None:
    """Divide. Empty against empty is undefined, not perfect."""
    return part / whole if whole > 0 else None


@dataclass(frozen=True)
class Overlap:
    """Areas in mm², and counts. Those of several slides add up to the pooled figures."""

    true_positive_mm2: float = 0
    false_positive_mm2: float = 0
    false_negative_mm2: float = 0
    tumor_outside_scored_mm2: float = 0
    lesions: int = 0
    lesions_found: int = 0
    false_alarms: int = 0
    best_shared_mm2: float = 0
    best_union_mm2: float = 0

    def __add__(self, other: "Overlap") -> "Overlap":
        return Overlap(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def figures(self) -> dict[str, float | None]:
        """Return the ratios, then what they rest on."""
        hit, extra, missed = self.true_positive_mm2, self.false_positive_mm2, self.false_negative_mm2
        return {
            "dice": ratio(2 * hit, 2 * hit + extra + missed),
            "iou": ratio(hit, hit + extra + missed),
            "recall": ratio(hit, hit + missed),
            "precision": ratio(hit, hit + extra),
            "grid_ceiling_iou": ratio(self.best_shared_mm2, self.best_union_mm2),
            **{name: value for name, value in vars(self).items() if not name.startswith("best")},
        }


def summarise(overlaps: Sequence[Overlap]) -> dict[str, dict[str, float | None]]:
    """Return each figure's mean over the slides where it is defined, and its pooled value."""
    each, pooled = [overlap.figures() for overlap in overlaps], sum(overlaps, Overlap()).figures()
    defined = {name: [value for one in each if (value := one[name]) is not None] for name in pooled}
    return {"mean": {name: ratio(sum(values), len(values)) for name, values in defined.items()}, "pooled": pooled}


def cell_areas(geometry: shapely.Geometry, grid: Grid) -> NDArray[np.float64]:
    """Return the area of a geometry in each cell. Halving the grid keeps the work near the outline's length."""
    areas = np.zeros(grid.shape)
    waiting = [(geometry, Box(0, 0, *grid.shape[::-1]))]
    while waiting:
        whole, cells = waiting.pop()
        ends = grid.corners([(cells.top, cells.left), (cells.bottom - 1, cells.right - 1)])
        box = shapely.box(*ends[0, :2], *ends[1, 2:])
        part = areas_of(whole & box)
        if cells.width * cells.height == 1:
            areas[cells.slices()] = part.area
        elif part.area >= box.area * (1 - 1e-12):
            across = np.diff(np.minimum(np.arange(cells.left, cells.right + 1) * grid.cell_px, grid.width))
            down = np.diff(np.minimum(np.arange(cells.top, cells.bottom + 1) * grid.cell_px, grid.height))
            areas[cells.slices()] = np.outer(down, across)
        elif part.area:
            waiting += [(part, half) for half in cells.tiles(-(-cells.width // 2), -(-cells.height // 2))]
    return areas


def reviewed_area(regions: Regions, width: int, height: int) -> shapely.MultiPolygon:
    """Return the part of a slide that the drawing speaks for."""
    slide, reviewed = shapely.box(0, 0, width, height), regions.union("reviewed")
    return areas_of((slide if reviewed.is_empty else areas_of(slide & reviewed)) - regions.union("ignore"))


def _placed(heatmap: Heatmap, regions: Regions) -> tuple[shapely.MultiPolygon, shapely.MultiPolygon]:
    info = heatmap.info
    regions.require_mapped()
    regions = regions.on_slide(info.slide, info.fingerprint, info.mpp, info.bounds_xy)
    return regions.union("tumor"), reviewed_area(regions, info.width, info.height)


def outcome_areas(heatmap: Heatmap, regions: Regions) -> list[shapely.MultiPolygon]:
    """Return where the heatmap is a true positive, a false positive and a false negative."""
    tumour, reviewed = _placed(heatmap, regions)
    predicted = areas_of(cell_polygons(heatmap.positive, heatmap.grid) & reviewed)
    negative = areas_of(cell_polygons(heatmap.scored & ~heatmap.positive, heatmap.grid) & reviewed)
    return [areas_of(area) for area in (predicted & tumour, predicted - tumour, negative & tumour)]


def _grid_ceiling(tumour: NDArray[np.float64], counted: NDArray[np.float64]) -> tuple[float, float]:
    """Return the shared area and the union of the best set of cells, which are those with the most tumour."""
    tumour, counted = tumour[tumour > 0], counted[tumour > 0]
    if not tumour.size:
        return 0, 0
    order = np.argsort((counted - tumour) / tumour)
    shared, union = tumour[order].cumsum(), tumour.sum() + (counted - tumour)[order].clip(0).cumsum()
    best = np.argmax(shared / union)
    return float(shared[best]), float(union[best])


def measure_overlap(heatmap: Heatmap, regions: Regions) -> Overlap:
    """Compare the cells at or above the model's own cutoff with the drawn tumour."""
    drawn, reviewed = _placed(heatmap, regions)
    inside, mm2 = areas_of(drawn & reviewed), area_mm2(1, heatmap.info.mpp)
    tumour, counted = cell_areas(inside, heatmap.grid) * mm2, cell_areas(reviewed, heatmap.grid) * mm2
    positive, scored = heatmap.positive, heatmap.scored
    parts = shapely.get_parts(drawn)
    hits = shapely.get_parts(areas_of(cell_polygons(positive, heatmap.grid) & inside))
    lesions, found = (
        len(set(shapely.STRtree(parts).query(shapely.point_on_surface(pieces), "intersects")[1]))
        for pieces in (shapely.get_parts(inside), hits)
    )
    labels = find_lesions(heatmap).labels
    alarms = set(labels[positive & (counted > 0)].tolist()) - set(labels[tumour > 0].tolist())
    return Overlap(
        float(tumour[positive].sum()),
        float((counted - tumour)[positive].clip(0).sum()),
        float(tumour[scored & ~positive].sum()),
        float(tumour[~scored].sum()),
        lesions,
        found,
        len(alarms),
        *_grid_ceiling(tumour[scored], counted[scored]),
    )


def measure_benchmark(heatmaps: Path, benchmark: Path) -> tuple[dict[str, Any], list[str]]:
    """Return mean and pooled figures against each annotator of a benchmark, and the faults of slides left out."""
    contents, overlaps = Contents(), defaultdict(list)
    for annotator, slide, path in benchmark_files(benchmark):
        with contents.going_on():
            overlaps[annotator].append(measure_overlap(open_heatmap(heatmaps / f"{slide}{SUFFIX}"), read_regions(path)))
    return {name: {"slides": len(own), **summarise(own)} for name, own in overlaps.items()}, contents.problems


def annotators_overlap(first: Regions, second: Regions) -> dict[str, float | None]:
    """Compare two drawings of one slide, where both speak for it."""
    side = 10**9
    both = areas_of(reviewed_area(first, side, side) & reviewed_area(second, side, side))
    one, other = (areas_of(regions.union("tumor") & both) for regions in (first, second))
    shared = (one & other).area
    return {"dice": ratio(2 * shared, one.area + other.area), "iou": ratio(shared, one.area + other.area - shared)}
