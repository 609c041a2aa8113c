"""The annotations of HistomicsUI and the Digital Slide Archive: a name, and a list of elements."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import shapely

from napari_softmoe.regions.classes import Shape
from napari_softmoe.regions.properties import shape_with
from napari_softmoe.regions.regions import ellipse, inside_line, repaired

_WITHOUT_AREA = ("point", "arrow", "heatmap", "griddata", "image")
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def area_of(element: Mapping[str, Any]) -> shapely.MultiPolygon:
    """Return an element's area, in level-0 pixels."""
    match element:
        case {"type": "polyline", "points": points}:
            return repaired(points, element.get("holes", ())) if element.get("closed") else inside_line(points)
        case {"type": "circle", "center": [x, y, *_], "radius": radius}:
            return ellipse((x, y), (radius, 0), (0, radius))
        case {"type": "rectangle" | "rectanglegrid" | "ellipse" as kind, "center": [x, y, *_]}:
            cos, sin = np.cos(element.get("rotation", 0)), np.sin(element.get("rotation", 0))
            half_axes = np.array([(cos, sin), (-sin, cos)]) * [[element["width"] / 2], [element["height"] / 2]]
            return ellipse((x, y), *half_axes) if kind == "ellipse" else repaired(_CORNERS @ half_axes + (x, y))
        case {"type": kind} if kind in _WITHOUT_AREA:
            return shapely.MultiPolygon()
    raise ValueError(f"it has an element of the type '{element.get('type')}', which is no outline")


def shapes_in(elements: Iterable[Mapping[str, Any]], name: str) -> Iterator[Shape]:
    """Yield the objects of the annotation of that name."""
    for element in elements:
        properties = {key.lower(): value for key, value in element.items()}
        yield shape_with(area_of(element), properties, "point" if element["type"] == "point" else "drawn", name)
