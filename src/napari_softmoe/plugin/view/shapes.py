"""Between polygons in slide coordinates and napari's Shapes."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.core.geometry import world_to_slide
from napari_softmoe.regions.regions import ellipse, repaired


def one_path(polygon: shapely.Polygon) -> NDArray[np.float64]:
    """Join a polygon's rings as napari wants them: each closed, and each hole reached from the outline's start."""
    outline, *holes = map(shapely.get_coordinates, shapely.get_rings(polygon))
    if not holes:
        return np.asarray(outline[:-1])
    return np.concatenate([outline, *(part for hole in holes for part in (hole, outline[:1]))])


def _from_one_path(xy: NDArray[np.float64]) -> shapely.MultiPolygon:
    rings = []
    points = xy.tolist()
    start = 0
    while start < len(points) - 1:
        end = points.index(points[start], start + 1) if points[start] in points[start + 1 :] else len(points)
        rings.append(xy[start : end + 1])
        start = end + 1
        if len(rings) > 1 and points[start : start + 1] == points[:1]:
            start += 1  # after a hole, the path returns to the outline's first point
    return repaired(rings[0], rings[1:]) if rings else shapely.MultiPolygon()


def drawn_polygons(layer: Any, mpp: float | None) -> list[shapely.MultiPolygon]:
    """Return the area of each shape. Lines and paths have none.

    The layer's own data will not do: a new layer inherits the transform of whichever one was selected.
    """
    origin, *steps = (
        np.array(layer.data_to_world((*[0] * (layer.ndim - 2), *at))[-2:]) for at in ((0, 0), (1, 0), (0, 1))
    )
    areas = []
    for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
        xy = world_to_slide(origin + vertices[:, -2:] @ (np.array(steps) - origin), mpp)
        if kind == "ellipse":  # stored as its box
            areas.append(ellipse(np.mean(xy, axis=0), (xy[1] - xy[0]) / 2, (xy[3] - xy[0]) / 2))
        else:
            areas.append(_from_one_path(xy) if kind in ("polygon", "rectangle") else shapely.MultiPolygon())
    return areas
