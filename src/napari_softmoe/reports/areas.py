"""Exact areas of polygons on a grid, in time that grows with the length of their outlines.

Overlaying two whole speckled outlines takes quadratic time. Cut into blocks, each overlay is small.
"""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.core.geometry import Box, Grid

Shapes = NDArray[np.object_]
BLOCK_TILES = 32
_ROUNDING = 1e-9


def polygons_of(shapes: object) -> Shapes:
    """Return the single polygons in any geometries."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return np.asarray(parts[shapely.area(parts) > 0])


def _clipped(polygons: Shapes, corners: NDArray[np.float64]) -> Shapes:
    bounds = shapely.bounds(polygons)
    meets = ((bounds[:, :2] < corners[2:]) & (bounds[:, 2:] > corners[:2])).all(1)
    inside = ((bounds[:, :2] >= corners[:2]) & (bounds[:, 2:] <= corners[2:])).all(1)
    cut = shapely.intersection(polygons[meets & ~inside], shapely.box(*corners))
    return np.concatenate([polygons[inside], polygons_of(cut)])


def in_blocks(geometry: shapely.Geometry, grid: Grid) -> Shapes:
    """Cut a geometry into the square blocks of a grid. The same grid gives the same blocks in the same order."""
    side_px = BLOCK_TILES * grid.cell_px
    columns, rows = (int(np.ceil(extent / side_px)) for extent in (grid.width, grid.height))
    blocks = np.full((rows, columns), shapely.MultiPolygon(), object)
    waiting = [(polygons_of(geometry), Box(0, 0, columns, rows))]
    while waiting:
        polygons, box = waiting.pop()
        polygons = _clipped(polygons, np.array(box) * side_px)
        if len(polygons) and box.width == box.height == 1:
            blocks[box.top, box.left] = shapely.multipolygons(polygons)
        elif len(polygons):
            waiting += [(polygons, quarter) for quarter in box.tiles(-(-box.width // 2), -(-box.height // 2))]
    return blocks.ravel()


def shared(first: Shapes, second: Shapes) -> Shapes:
    """Intersect block by block, and keep what has an area."""
    parts, block = shapely.get_parts(shapely.intersection(first, second), return_index=True)
    kept = shapely.area(parts) > 0
    blocks = np.full(len(first), shapely.MultiPolygon(), object)
    if kept.any():
        shapely.multipolygons(parts[kept], indices=block[kept], out=blocks)
    return blocks


def _split_at_whole_numbers(edges: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Cut edges, given as (edge, end, axis), wherever one coordinate passes a whole number."""
    low, high = edges[:, :, axis].min(1), edges[:, :, axis].max(1)
    counts = np.maximum(np.ceil(high) - np.floor(low), 1).astype(int)
    edge = np.repeat(np.arange(len(edges)), counts)
    strip = np.floor(low)[edge] + np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    start = edges[edge, 0]
    step = edges[edge, 1] - edges[edge, 0]
    ends = edges[edge, :, axis].clip(strip[:, None], strip[:, None] + 1)
    whole = np.tile([0.0, 1.0], (len(edge), 1))
    along = np.divide(ends - start[:, [axis]], step[:, [axis]], out=whole, where=step[:, [axis]] != 0)
    return np.asarray(start[:, None] + along[:, :, None] * step[:, None])


def covered_shares(shapes: Shapes, cell_px: float, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return how much of each whole tile some disjoint polygons cover, from 0 to 1."""
    rows, columns = shape
    rings = shapely.get_rings(shapely.orient_polygons(polygons_of(shapes)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    edges = np.stack([points[:-1], points[1:]], axis=1)[ring[:-1] == ring[1:]] / cell_px
    pieces = _split_at_whole_numbers(_split_at_whole_numbers(edges, 0), 1)
    # Each piece of outline covers, or uncovers, part of its own tile and all the tiles to its right.
    middle = pieces.mean(1)
    column, row = np.floor(middle).clip(0, [columns, rows]).astype(int).T
    height = pieces[:, 0, 1] - pieces[:, 1, 1]
    beyond = middle[:, 0] - column
    changes = np.zeros((rows + 1, columns + 2))
    np.add.at(changes, (row, column), height * (1 - beyond))
    np.add.at(changes, (row, column + 1), height * beyond)
    shares = changes.cumsum(1)[:rows, :columns]
    return np.where(shares > _ROUNDING, shares, 0)
