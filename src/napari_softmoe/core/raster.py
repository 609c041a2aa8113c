"""The exact outline of a set of pixels, in time that grows with the outline's length."""

import numpy as np
import shapely
from numpy.typing import NDArray


def _runs(padded: NDArray[np.int8]) -> NDArray[np.int64]:
    """Return each straight piece of outline that runs along a row, as two ends of (x, y)."""
    # The sign says on which side the pixels lie, so a piece also ends where two pixels meet at a corner.
    side = np.diff(padded, axis=0)
    changes = side[:, 1:] != side[:, :-1]
    rows, starts = np.nonzero(changes & (side[:, 1:] != 0))
    ends = np.nonzero(changes & (side[:, :-1] != 0))[1]
    return np.stack([starts, rows, ends, rows], axis=1).reshape(-1, 2, 2)


def pixel_edges(selected: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the straight pieces of the outline, which meet only at their ends."""
    padded = np.pad(selected, 1).view(np.int8)
    return np.concatenate([_runs(padded), _runs(np.ascontiguousarray(padded.T))[..., ::-1]])


def pixel_polygons(selected: NDArray[np.bool_], edges: NDArray[np.int64]) -> shapely.MultiPolygon:
    """Return the area of the selected pixels from their `pixel_edges`. A pixel is a square of side 1."""
    if not len(edges):
        return shapely.MultiPolygon()
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(edges.astype(np.float64))))
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    return shapely.multipolygons(faces[selected[rows, columns]])
