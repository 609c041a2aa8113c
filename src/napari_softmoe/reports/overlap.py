"""How well a heatmap's outline covers the drawn tumour, in exact polygon areas."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.geometry import Grid, area_mm2
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import find_lesions
from napari_softmoe.heatmaps.outline import cell_polygons
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.reports.areas import Shapes, covered_shares, in_blocks, polygons_of, shared

_SLIVER_PX = 1e-6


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
        hit = self.true_positive_mm2
        extra = self.false_positive_mm2
        missed = self.false_negative_mm2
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
    each = [overlap.figures() for overlap in overlaps]
    pooled = sum(overlaps, Overlap()).figures()
    defined = {name: [value for one in each if (value := one[name]) is not None] for name in pooled}
    return {"mean": {name: ratio(sum(values), len(values)) for name, values in defined.items()}, "pooled": pooled}


def placed_under(heatmap: Heatmap, regions: Regions) -> Regions:
    """Place regions on the slide of a heatmap. Refuse those of another slide, and classes without a meaning."""
    info = heatmap.info
    regions.require_mapped()
    return regions.on_slide(info.slide, info.fingerprint, info.mpp, info.bounds_xy, (info.width, info.height))


@dataclass(frozen=True)
class _Layers:
    """What is compared, each cut into the same blocks, and all inside the area that the drawing speaks for."""

    grid: Grid
    lesions: Shapes
    """The drawn tumours, whole."""
    all_tumour: Shapes
    counted: Shapes
    """What was scored."""
    tumour: Shapes
    """The tumour in what was scored."""
    predicted: Shapes

    @staticmethod
    def of(heatmap: Heatmap, regions: Regions) -> "_Layers":
        regions = placed_under(heatmap, regions)
        grid = Grid(heatmap.info.width, heatmap.info.height, heatmap.finest_px)
        drawn = regions.union("tumor")
        reviewed = in_blocks(regions.reviewed_area(grid.width, grid.height), grid)
        counted = shared(reviewed, in_blocks(cell_polygons(heatmap.scored, heatmap.grid), grid))
        all_tumour = shared(in_blocks(drawn, grid), reviewed)
        predicted = shared(in_blocks(heatmap.outline, grid), counted)
        return _Layers(grid, polygons_of(drawn), all_tumour, counted, shared(all_tumour, counted), predicted)

    def lesions_under(self, blocks: Shapes) -> int:
        """Count the drawn tumours of which these are parts."""
        parts = polygons_of(blocks)
        points = shapely.point_on_surface(parts[shapely.area(parts) > _SLIVER_PX])
        return len(np.unique(shapely.STRtree(points).query(self.lesions, "intersects")[0]))


def outcome_areas(heatmap: Heatmap, regions: Regions) -> list[shapely.MultiPolygon]:
    """Return where the heatmap is a true positive, a false positive and a false negative, in abutting pieces."""
    layers = _Layers.of(heatmap, regions)
    hit = shapely.intersection(layers.predicted, layers.tumour)
    extra = shapely.difference(layers.predicted, layers.tumour)
    missed = shapely.difference(layers.tumour, layers.predicted)
    return [areas_of(blocks) for blocks in (hit, extra, missed)]


def _grid_ceiling(tumour: NDArray[np.float64], counted: NDArray[np.float64]) -> tuple[float, float]:
    """Return the shared area and the union of the best set of cells, which are those with the most tumour."""
    rest = (counted - tumour)[tumour > 0].clip(0)
    tumour = tumour[tumour > 0]
    if not tumour.size:
        return 0, 0
    order = np.argsort(rest / tumour)
    common = tumour[order].cumsum()
    union = tumour.sum() + rest[order].cumsum()
    best = np.argmax(common / union)
    return float(common[best]), float(union[best])


def _area_px(blocks: Shapes) -> float:
    return float(shapely.area(blocks).sum())


def _less(whole_px: float, part_px: float) -> float:
    """Subtract areas that may be equal but for rounding."""
    return whole_px - part_px if whole_px - part_px > 1e-9 * whole_px else 0.0


def measure_overlap(heatmap: Heatmap, regions: Regions) -> Overlap:
    """Compare the outline, which lies at the model's own cutoff, with the drawn tumour."""
    layers = _Layers.of(heatmap, regions)
    hits = shared(layers.predicted, layers.tumour)
    hit_px = _area_px(hits)
    tumour_px = _area_px(layers.tumour)
    labels = find_lesions(heatmap).labels
    tumour = covered_shares(layers.tumour, layers.grid.cell_px, heatmap.finest.shape)
    counted = covered_shares(layers.counted, layers.grid.cell_px, heatmap.finest.shape)
    alarms = np.setdiff1d(labels[(labels > 0) & (counted > 0)], labels[tumour > 0])
    best_shared, best_union = _grid_ceiling(tumour, counted)
    mm2 = area_mm2(1, heatmap.info.mpp)
    cell_mm2 = mm2 * layers.grid.cell_px**2
    return Overlap(
        true_positive_mm2=hit_px * mm2,
        false_positive_mm2=_less(_area_px(layers.predicted), hit_px) * mm2,
        false_negative_mm2=_less(tumour_px, hit_px) * mm2,
        tumor_outside_scored_mm2=_less(_area_px(layers.all_tumour), tumour_px) * mm2,
        lesions=layers.lesions_under(layers.all_tumour),
        lesions_found=layers.lesions_under(hits),
        false_alarms=len(alarms),
        best_shared_mm2=best_shared * cell_mm2,
        best_union_mm2=best_union * cell_mm2,
    )


def annotators_overlap(first: Regions, second: Regions) -> dict[str, float | None]:
    """Compare two drawings of one slide, where both speak for it."""
    side = 10**9
    both = areas_of(first.reviewed_area(side, side) & second.reviewed_area(side, side))
    one, other = (areas_of(regions.union("tumor") & both) for regions in (first, second))
    common = (one & other).area
    return {"dice": ratio(2 * common, one.area + other.area), "iou": ratio(common, one.area + other.area - common)}
