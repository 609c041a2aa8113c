"""From arrays on a grid to polygons in slide coordinates."""

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.special import logit

from napari_softmoe.core.geometry import Grid, TileIndex
from napari_softmoe.core.raster import pixel_edges, pixel_polygons

_REACH = 2.0
"""How far from the cutoff, in logits, a value still moves the outline."""
_SURE = 1e-7


def tile_polygons(selected: NDArray[np.bool_], grid: Grid, first: TileIndex = (0, 0)) -> shapely.MultiPolygon:
    """Return the union of the selected tiles, in slide coordinates and cut to the slide. ``first`` is their corner."""
    squares = pixel_polygons(selected, pixel_edges(selected))
    extent = [grid.width, grid.height]
    return shapely.transform(squares, lambda xy: np.minimum((xy + first[::-1]) * grid.cell_px, extent))


def contour_polygons(probability: NDArray[np.float32], cutoff: float, grid: Grid) -> shapely.MultiPolygon:
    """Return where a map is at or above the cutoff, interpolated between its pixels' centres and cut to the slide."""
    above = probability >= np.float64(cutoff)
    if not above.any():
        return shapely.MultiPolygon()
    distance = abs(logit(probability.clip(_SURE, 1 - _SURE)) - np.float32(logit(np.clip(cutoff, _SURE, 1 - _SURE))))
    # No value lies further above the level than the unknown lies below it, so no outline leaves the known pixels.
    distance = np.nan_to_num(distance, nan=_REACH).clip(1e-3, _REACH)
    height = np.pad(np.where(above, distance, -distance), 1, constant_values=-_REACH)
    polygons = shapely.transform(_filled(height, 0), lambda xy: (xy - 0.5) * grid.cell_px)
    slide = shapely.box(0, 0, grid.width, grid.height)
    overhanging = (shapely.bounds(polygons)[:, 2:] > [grid.width, grid.height]).any(axis=1)
    polygons[overhanging] = shapely.intersection(polygons[overhanging], slide)
    return shapely.MultiPolygon(list(_valid(polygons)))


def mask_polygons(mask: NDArray[np.bool_], pixel_px: float, first: tuple[int, int] = (0, 0)) -> shapely.MultiPolygon:
    """Return the area of a mask, with its corners cut off. ``first`` is the (column, row) at which it starts."""
    polygons = _filled(np.pad(mask, 1).astype(np.float32), 0.501)
    return shapely.MultiPolygon(list(shapely.transform(polygons, lambda xy: (xy - 0.5 + first) * pixel_px)))


def _filled(height: NDArray[np.float32], level: float) -> NDArray[np.object_]:
    """Return the polygons over a level, with (x, y) counted in samples. At a saddle, equals do not join."""
    contours = contourpy.contour_generator(z=height, fill_type=contourpy.FillType.ChunkCombinedOffsetOffset)
    (points,), (rings,), (outer,) = contours.filled(level, np.inf)  # type: ignore[misc]
    if points is None:
        return np.empty(0, object)
    offsets = (np.asarray(rings, np.int64), np.asarray(outer, np.int64))
    return np.asarray(shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets))


def _valid(shapes: NDArray[np.object_]) -> NDArray[np.object_]:
    """Split rings that touch themselves, and keep only what has an area."""
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure")
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return np.asarray(parts[shapely.area(parts) > 0])
