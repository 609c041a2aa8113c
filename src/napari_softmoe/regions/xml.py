"""The XML of ASAP and of Aperio ImageScope. Both count from the corner of level 0."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from defusedxml import ElementTree

from napari_softmoe.regions.classes import CUT_OUT, Shape
from napari_softmoe.regions.geojson import MAX_DEPTH
from napari_softmoe.regions.regions import ellipse, repaired

_ASAP_AREAS = ("polygon", "spline", "rectangle")
_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"


def _points(elements: list[Any]) -> Any:
    # ASAP writes decimal commas where the system does.
    return np.array([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in elements])


def _asap(root: Any) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        group = annotation.get("PartOfGroup", "None")
        # In CAMELYON17, "normal" is healthy tissue inside a metastasis.
        name = {"none": "", "normal": CUT_OUT}.get(group.casefold(), group)
        yield Shape(repaired(_points(points) if annotation.get("Type", "polygon").lower() in _ASAP_AREAS else []), name)


def _imagescope(root: Any) -> Iterator[Shape]:
    for layer in root.iter("Annotation"):
        notes = [note.get("Value") or note.get("Name") for note in layer.findall("Attributes/Attribute")]
        name = layer.get("Name") or next((note for note in notes if note and note != "Description"), "")
        for region in layer.iter("Region"):
            xy, kind = _points(list(region.iter("Vertex"))), region.get("Type", _FREEHAND)
            if kind in (_RECTANGLE, _ELLIPSE) and len(xy) == 2:  # opposite corners of its box
                (left, top), (right, bottom) = xy
                xy = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            if kind == _ELLIPSE and len(xy):
                area = ellipse((xy.min(0) + xy.max(0)) / 2, *np.diag(np.ptp(xy, axis=0) / 2))
            else:
                area = repaired(xy if kind in (_FREEHAND, _RECTANGLE) else [])
            yield Shape(area, name, negative=region.get("NegativeROA") == "1")


def shapes_in(data: bytes) -> Iterator[Shape]:
    """Yield the objects of either kind of file."""
    depth = 0
    for event, root in ElementTree.iterparse(io.BytesIO(data), ("start", "end")):  # noqa: B007
        depth += 1 if event == "start" else -1
        if depth > MAX_DEPTH:
            raise RecursionError
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError("it is neither ASAP's XML nor ImageScope's")
    return _asap(root) if root.find(".//Coordinate") is not None else _imagescope(root)
