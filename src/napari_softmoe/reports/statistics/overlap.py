"""How well a heatmap's outline covers the drawn tumour, in exact polygon areas."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_softmoe.core.geometry import Grid, area_mm2
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import find_lesions
from napari_softmoe.heatmaps.outline import tile_polygons
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.reports.areas import Shapes, covered_shares, in_blocks, polygons_of, shared

_SLIVER_PX = 1e-6
_ONE_LESION_UM = 75.0
"""Drawn tumours that are closer than this are one lesion, as in CAMELYON16."""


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
    scored_mm2: float = 0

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
            **{name: value for name, value in vars(self).items() if not name.startswith(("best", "scored"))},
        }


def summarise(overlaps: Sequence[Overlap]) -> dict[str, Any]:
    """Return how many slides have drawn tumour, and each figure's mean and pooled value on those.

    The drawings alone decide which slides count, so every model is averaged over the same ones.
    """
    with_tumour = [overlap for overlap in overlaps if overlap.lesions]
    each = [overlap.figures() for overlap in with_tumour]
    pooled = sum(with_tumour, Overlap()).figures()
    # An outline that is empty where there is tumour has earned nothing.
    mean = {name: ratio(sum(one[name] or 0 for one in each), len(each)) for name in pooled}
    return {"slides": len(with_tumour), "mean": mean, "pooled": pooled}


def false_area(overlaps: Sequence[Overlap]) -> dict[str, float | None]:
    """Return what was outlined on the slides without drawn tumour."""
    without = [overlap for overlap in overlaps if not overlap.lesions]
    total = sum(without, Overlap())
    return {
        "slides": len(without),
        "slides_outlined": sum(overlap.false_positive_mm2 > 0 for overlap in without),
        "false_positive_mm2": total.false_positive_mm2,
        "outlined_share": ratio(total.false_positive_mm2, total.scored_mm2),
        "false_alarms": total.false_alarms,
    }


def placed_under(heatmap: Heatmap, regions: Regions) -> Regions:
    """Place regions on the slide of a heatmap. Refuse those of another slide, and classes without a meaning."""
    info = heatmap.info
    regions.require_mapped()
    return regions.on_slide(info.slide, info.fingerprint, info.mpp, info.bounds_xy, (info.width, info.height))


@dataclass(frozen=True)
class _Layers:
    """What is compared, each cut into the same blocks, and all inside the area that the drawing speaks for."""

    grid: Grid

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
        counted = shared(reviewed, in_blocks(tile_polygons(heatmap.scored, heatmap.grid), grid))
        all_tumour = shared(in_blocks(drawn, grid), reviewed)
        predicted = shared(in_blocks(heatmap.outline, grid), counted)
        return _Layers(grid, all_tumour, counted, shared(all_tumour, counted), predicted)


def outcome_areas(heatmap: Heatmap, regions: Regions) -> list[shapely.MultiPolygon]:
    """Return where the heatmap is a true positive, a false positive and a false negative, in abutting pieces."""
    layers = _Layers.of(heatmap, regions)
    hit = shapely.intersection(layers.predicted, layers.tumour)
    extra = shapely.difference(layers.predicted, layers.tumour)
    missed = shapely.difference(layers.tumour, layers.predicted)
    return [areas_of(blocks) for blocks in (hit, extra, missed)]


def _grid_ceiling(tumour: NDArray[np.float64], counted: NDArray[np.float64]) -> tuple[float, float]:
    """Return the shared area and the union of the best set of tiles, which are those with the most tumour."""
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


def _lesions(tumour: Shapes, mpp: float) -> tuple[Shapes, NDArray[np.int32]]:
    """Return the pieces of drawn tumour, and the number of the lesion that each belongs to."""
    pieces = polygons_of(tumour)
    pieces = pieces[shapely.area(pieces) > _SLIVER_PX]
    near = shapely.STRtree(pieces).query(pieces, "dwithin", _ONE_LESION_UM / mpp)
    links = coo_array((np.ones(near.shape[1], bool), tuple(near)), shape=(len(pieces),) * 2)
    return pieces, connected_components(links, directed=False)[1]


def _detections(heatmap: Heatmap, counted: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the row and column of the highest square of each outlined area; of equals, the one furthest inside."""
    labels = find_lesions(heatmap).labels
    squares = np.argwhere((labels > 0) & counted)
    index = tuple(squares.T)
    depth = ndimage.distance_transform_cdt(np.pad(labels > 0, 1))[1:-1, 1:-1]
    order = np.nan_to_num(heatmap.place_order()[index])
    best_last = np.lexsort((depth[index], order.imag, order.real, labels[index]))
    return squares[best_last[np.flatnonzero(np.diff(labels[index][best_last], append=0))]]


def _found_and_false(heatmap: Heatmap, layers: _Layers, counted: NDArray[np.bool_]) -> tuple[int, int, int]:
    """Count the lesions, those that were found, and the false alarms.

    Each outlined area points at one place. Otherwise an outline around everything would find every lesion.
    """
    pieces, lesion_of = _lesions(layers.all_tumour, heatmap.info.mpp)
    squares = shapely.box(*layers.grid.corners(_detections(heatmap, counted)).T)
    square, piece = shapely.STRtree(pieces).query(squares, "intersects")
    shared_px = shapely.area(shapely.intersection(squares[square], pieces[piece]))
    most_last = np.argsort(shared_px)[np.sort(shared_px) > _SLIVER_PX]
    hits = dict(zip(square[most_last].tolist(), lesion_of[piece[most_last]].tolist(), strict=True))
    return len(set(lesion_of.tolist())), len(set(hits.values())), len(squares) - len(hits)


def measure_overlap(heatmap: Heatmap, regions: Regions) -> Overlap:
    """Compare the outline, which lies at the model's own cutoff, with the drawn tumour."""
    layers = _Layers.of(heatmap, regions)
    hits = shared(layers.predicted, layers.tumour)
    hit_px = _area_px(hits)
    tumour_px = _area_px(layers.tumour)
    tumour = covered_shares(layers.tumour, layers.grid.cell_px, heatmap.finest.shape)
    counted = covered_shares(layers.counted, layers.grid.cell_px, heatmap.finest.shape)
    lesions, found, alarms = _found_and_false(heatmap, layers, counted > 0)
    best_shared, best_union = _grid_ceiling(tumour, counted)
    mm2 = area_mm2(1, heatmap.info.mpp)
    tile_mm2 = mm2 * layers.grid.cell_px**2
    return Overlap(
        true_positive_mm2=hit_px * mm2,
        false_positive_mm2=_less(_area_px(layers.predicted), hit_px) * mm2,
        false_negative_mm2=_less(tumour_px, hit_px) * mm2,
        tumor_outside_scored_mm2=_less(_area_px(layers.all_tumour), tumour_px) * mm2,
        lesions=lesions,
        lesions_found=found,
        false_alarms=alarms,
        scored_mm2=_area_px(layers.counted) * mm2,
        best_shared_mm2=best_shared * tile_mm2,
        best_union_mm2=best_union * tile_mm2,
    )


def annotators_overlap(first: Regions, second: Regions) -> dict[str, float | None]:
    """Compare two drawings of one slide, where both speak for it."""
    side = 10**9
    both = areas_of(first.reviewed_area(side, side) & second.reviewed_area(side, side))
    one, other = (areas_of(regions.union("tumor") & both) for regions in (first, second))
    common = (one & other).area
    return {"dice": ratio(2 * common, one.area + other.area), "iou": ratio(common, one.area + other.area - common)}
