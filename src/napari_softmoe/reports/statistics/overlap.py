"""How well a heatmap's outline covers the drawn tumour, in exact polygon areas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.core.geometry import Grid, area_mm2
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.measures import connected, longest_line
from napari_softmoe.heatmaps.outline import tile_polygons
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.reports.areas import Shapes, covered_shares, in_blocks, polygons_of, shared
from napari_softmoe.reports.statistics.detection import Detections, DrawnLesion
from napari_softmoe.reports.statistics.intervals import Interval, Patients
from napari_softmoe.reports.statistics.sizes import ratio_of_sums_interval

_SLIVER_PX = 1e-6
_TIE_BREAK = 1e-10
"""A logit times this orders equal probabilities, and is too small to pass unequal ones."""
_ONE_LESION_UM = 75.0
"""Drawn tumours that are closer than this are one lesion, as in CAMELYON16."""
_NOT_REPORTED = ("best_shared_mm2", "best_union_mm2", "scored_mm2", "detections")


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
    detections: Detections = field(default_factory=Detections)

    def __add__(self, other: "Overlap") -> "Overlap":
        return Overlap(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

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
            **{name: value for name, value in vars(self).items() if name not in _NOT_REPORTED},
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


def overlap_intervals(overlaps: Sequence[Overlap], patients: Sequence[str]) -> dict[str, dict[str, Interval | None]]:
    """Return the intervals, over patients, of the mean and the pooled Dice and IoU of `summarise`."""
    kept = [(overlap, patient) for overlap, patient in zip(overlaps, patients, strict=True) if overlap.lesions]
    people = Patients.of([patient for _, patient in kept])
    found: dict[str, dict[str, Interval | None]] = {"mean": {}, "pooled": {}}
    for name, weight in (("dice", 2), ("iou", 1)):
        parts = [weight * one.true_positive_mm2 for one, _ in kept]
        wholes = [weight * one.true_positive_mm2 + one.false_positive_mm2 + one.false_negative_mm2 for one, _ in kept]
        each = [one.figures()[name] or 0 for one, _ in kept]
        found["mean"][f"{name}_ci"] = ratio_of_sums_interval(each, [1] * len(kept), people)
        found["pooled"][f"{name}_ci"] = ratio_of_sums_interval(parts, wholes, people)
    return found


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
        grid = heatmap.finest_grid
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


def _detections(heatmap: Heatmap, counted: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the row and column of the highest square of each outlined area; of equals, the one furthest inside."""
    labels, _ = ndimage.label(heatmap.lit, np.ones((3, 3)))
    squares = np.argwhere((labels > 0) & counted)
    index = tuple(squares.T)
    depth = ndimage.distance_transform_cdt(np.pad(labels > 0, 1))[1:-1, 1:-1]
    order = np.nan_to_num(heatmap.place_order()[index])
    best_last = np.lexsort((depth[index], order.imag, order.real, labels[index]))
    return squares[best_last[np.flatnonzero(np.diff(labels[index][best_last], append=0))]]


def _found_and_false(heatmap: Heatmap, layers: _Layers, counted: NDArray[np.bool_]) -> Detections:
    """Match the outlined areas with the drawn lesions.

    Each outlined area points at one place. Otherwise an outline around everything would find every lesion.
    """
    mpp = heatmap.info.mpp
    pieces = polygons_of(layers.all_tumour)
    lesions = connected(pieces[shapely.area(pieces) > _SLIVER_PX], _ONE_LESION_UM / mpp)
    pieces, lesion_of = shapely.get_parts(lesions, return_index=True)
    places = _detections(heatmap, counted)
    order = heatmap.place_order()[tuple(places.T)].astype(np.complex128)
    scores = (order.real + _TIE_BREAK * order.imag).tolist()
    squares = shapely.box(*layers.grid.corners(places).T)
    square, piece = shapely.STRtree(pieces).query(squares, "intersects")
    shared_px = shapely.area(shapely.intersection(squares[square], pieces[piece]))
    most_last = np.argsort(shared_px)[np.sort(shared_px) > _SLIVER_PX]
    hits = dict(zip(square[most_last].tolist(), lesion_of[piece[most_last]].tolist(), strict=True))
    best = {hits[at]: scores[at] for at in sorted(hits, key=scores.__getitem__)}
    drawn = (DrawnLesion(math.dist(*longest_line(one)) * mpp / 1000, best.get(at)) for at, one in enumerate(lesions))
    return Detections(tuple(drawn), tuple(score for at, score in enumerate(scores) if at not in hits))


def measure_overlap(heatmap: Heatmap, regions: Regions) -> Overlap:
    """Compare the outline, which lies at the model's own cutoff, with the drawn tumour."""
    layers = _Layers.of(heatmap, regions)
    hits = shared(layers.predicted, layers.tumour)
    hit_px = _area_px(hits)
    tumour_px = _area_px(layers.tumour)
    tumour = covered_shares(layers.tumour, layers.grid.cell_px, heatmap.finest.shape)
    counted = covered_shares(layers.counted, layers.grid.cell_px, heatmap.finest.shape)
    detections = _found_and_false(heatmap, layers, counted > 0)
    best_shared, best_union = _grid_ceiling(tumour, counted)
    mm2 = area_mm2(1, heatmap.info.mpp)
    tile_mm2 = mm2 * layers.grid.cell_px**2
    return Overlap(
        true_positive_mm2=hit_px * mm2,
        false_positive_mm2=_less(_area_px(layers.predicted), hit_px) * mm2,
        false_negative_mm2=_less(tumour_px, hit_px) * mm2,
        tumor_outside_scored_mm2=_less(_area_px(layers.all_tumour), tumour_px) * mm2,
        lesions=len(detections.lesions),
        lesions_found=sum(lesion.score is not None for lesion in detections.lesions),
        false_alarms=len(detections.false_alarms),
        detections=detections,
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
