"""The XML of ASAP, Aperio ImageScope and HALO, which all count from the corner of level 0."""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from defusedxml import ElementTree
from numpy.typing import NDArray

from napari_softmoe.regions.classes import Role, Shape, given_name
from napari_softmoe.regions.geojson import MAX_DEPTH
from napari_softmoe.regions.regions import ellipse, inside_line, repaired

_ASAP_AREAS = ("polygon", "spline", "rectangle")
_ASAP_POINTS = ("dot", "pointset")
_IMAGESCOPE_TYPES = {"0": "polygon", "1": "rectangle", "2": "ellipse", "3": "arrow", "4": "ruler", "5": "pin"}
_MEASUREMENT = re.compile(r"[-+]?\d*[.,]\d*(e[-+]?\d+)?", re.IGNORECASE)


def parse(data: bytes) -> Any:
    """Return the root element."""
    depth = 0
    for event, root in ElementTree.iterparse(io.BytesIO(data), ("start", "end")):  # noqa: B007
        depth += 1 if event == "start" else -1
        if depth > MAX_DEPTH:
            raise RecursionError
    return root


def _points(elements: list[Any]) -> NDArray[np.float64]:
    # ASAP writes decimal commas where the system does.
    return np.array([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in elements])


def _asap(root: Any) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        kind = annotation.get("Type", "polygon").lower()
        name = annotation.get("PartOfGroup", "None")
        if name.casefold() in ("none", ""):
            name = ""
        elif name.casefold() == "normal":
            name = "cut_out"  # in CAMELYON17, healthy tissue inside a metastasis
        area = repaired(_points(points) if kind in _ASAP_AREAS else [])
        notes = () if name else given_name(annotation.get("Name"))
        role: Role = "point" if kind in _ASAP_POINTS else "drawn"
        yield Shape(area, name, notes=notes, role=role, appearance=f"colour {annotation.get('Color')}")


def _area(kind: str, xy: NDArray[np.float64]) -> shapely.MultiPolygon:
    if kind == "ellipse" and len(xy):
        centre = (xy.min(0) + xy.max(0)) / 2
        return ellipse(centre, *np.diag(np.ptp(xy, axis=0) / 2))
    if kind == "rectangle" and len(xy) == 2:  # opposite corners
        (left, top), (right, bottom) = xy
        return repaired([(left, top), (right, top), (right, bottom), (left, bottom)])
    return repaired(xy if kind in ("polygon", "rectangle") else [])


def _layer_name(layer: Any) -> str:
    notes = [note.get("Value") or note.get("Name") for note in layer.findall("Attributes/Attribute")]
    return layer.get("Name") or next((note for note in notes if note and note != "Description"), "")


def _notes(region: Any) -> tuple[str, ...]:
    """Return what was written on one region: ImageScope's text and attributes, or HALO's comments."""
    texts = [
        region.get("Text", ""),
        *(attribute.get("Value", "") for attribute in region.findall("Attributes/Attribute")),
        *(comment.get("Body", "") for comment in region.findall("Comments/Comment")),
    ]
    return tuple(text.strip() for text in texts if text.strip() and not _MEASUREMENT.fullmatch(text.strip()))


def _is_set(region: Any, flag: str) -> bool:
    return region.get(flag, "0").lower() in ("1", "true")


def _layers(root: Any) -> Iterator[Shape]:
    """Read ImageScope's layers, or HALO's, which names its types and calls a vertex ``V``."""
    for number, layer in enumerate(root.iter("Annotation"), 1):
        name = _layer_name(layer)
        for region in layer.iter("Region"):
            kind = region.get("Type", "polygon").lower()
            kind = _IMAGESCOPE_TYPES.get(kind, kind)
            vertices = [*region.iter("Vertex"), *region.iter("V")]
            if not vertices and len(region.findall("Vertices/*")):
                raise ValueError("its vertices are neither ImageScope's nor HALO's")
            is_line = kind == "polygon" and _is_set(region, "HasEndcaps")
            area = inside_line(_points(vertices)) if is_line else _area(kind, _points(vertices))
            role: Role = "point" if kind == "pin" else "drawn"
            yield Shape(area, name, _is_set(region, "NegativeROA"), _notes(region), role, number, f"Layer {number}")


def shapes_in(root: Any) -> Iterator[Shape]:
    """Yield the objects of any of the three kinds of file."""
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError("it is the XML of neither ASAP, ImageScope, HALO nor NDP.view")
    if root.find(".//Coordinate") is not None:
        return _asap(root)
    if root.find(".//Region") is None and root.find(".//*[@X]") is not None:
        raise ValueError("it has coordinates, but in neither ASAP's form, ImageScope's nor HALO's")
    return _layers(root)
