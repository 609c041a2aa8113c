"""What the user drew in a Shapes layer, in slide coordinates."""

from typing import Any

import numpy as np
import shapely

from napari_softmoe.geometry import world_to_slide
from napari_softmoe.regions.regions import ellipse, repaired


def drawn_polygons(layer: Any, mpp: float | None) -> list[shapely.MultiPolygon]:
    """Return the area of each shape. Lines and paths have none.

    The layer's own data will not do: a new layer inherits the transform of whichever one was selected.
    """
    areas = []
    for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
        xy = world_to_slide([layer.data_to_world(vertex)[-2:] for vertex in vertices], mpp)
        if kind == "ellipse":  # stored as its box
            areas.append(ellipse(np.mean(xy, axis=0), (xy[1] - xy[0]) / 2, (xy[3] - xy[0]) / 2))
        else:
            areas.append(repaired(xy if kind in ("polygon", "rectangle") else []))
    return areas
