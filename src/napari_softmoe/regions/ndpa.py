"""Hamamatsu's NDPA. It counts nanometres from the centre of the glass, so only the NDPI file can place it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from napari_softmoe.core.errors import RegionsError
from napari_softmoe.regions.classes import Shape
from napari_softmoe.regions.meanings import speaks_against_tumor
from napari_softmoe.regions.regions import Regions, ellipse, inside_line, repaired

ROOT_TAG = "annotations"
_NM_PER_UM = 1000
_NM_PER_CM = 1e7
_OFFSET_TAGS = (65422, 65423)
"""Where the centre of the image lies, in nanometres from the centre of the glass."""


def _point_um(element: Any) -> list[float]:
    return [float(element.findtext(axis)) / _NM_PER_UM for axis in "xy"]


def _area(annotation: Any) -> shapely.MultiPolygon:
    kind = annotation.get("type", "").lower()
    if kind == "circle":
        radius = float(annotation.findtext("radius")) / _NM_PER_UM
        return ellipse(_point_um(annotation), (radius, 0), (0, radius))
    points = [_point_um(point) for point in annotation.iter("point")]
    if kind != "freehand":
        return shapely.MultiPolygon()
    return inside_line(points) if annotation.findtext("closed", "1").strip() == "0" else repaired(points)


def shapes_in(root: Any) -> Iterator[Shape]:
    """Yield the objects, in micrometres from the centre of the glass."""
    if len(root) and root.find("ndpviewstate") is None:
        raise ValueError("it is the XML of neither ASAP, ImageScope, HALO nor NDP.view")
    for view in root.iter("ndpviewstate"):
        annotation = view.find("annotation")
        if annotation is None:  # a bookmark
            continue
        unit = view.findtext("coordformat", "nanometers").strip()
        if unit != "nanometers":
            raise ValueError(f"its coordinates are in {unit}, not nanometers")
        title = view.findtext("title", "").strip()
        details = view.findtext("details", "").strip()
        role: Any = "point" if annotation.get("type") == "pin" else "drawn"
        notes = (details,) if details and (not title or speaks_against_tumor(details)) else ()
        yield Shape(_area(annotation), title, notes=notes, role=role, appearance=f"colour {annotation.get('color')}")


def placed_by(regions: Regions, ndpi: Path) -> Regions:
    """Move regions from the glass into the level-0 pixels of an NDPI file."""
    import tifffile

    try:
        with tifffile.TiffFile(ndpi) as file:
            page = file.pages.first
            size = np.array([page.imagewidth, page.imagelength])
            centre_nm = np.array([page.tags[tag].value for tag in _OFFSET_TAGS], np.float64)
            nm_per_px = _NM_PER_CM / np.array(page.get_resolution(tifffile.RESUNIT.CENTIMETER))
    except (OSError, ValueError, LookupError) as error:
        cause = f"counts from the centre of the glass, and {ndpi.name} does not say where on the glass it lies"
        raise RegionsError(regions.source, cause, "Use the scanner's own NDPI file, or a copy of it.") from error

    def to_pixels(xy_um: Any) -> Any:
        return (xy_um * _NM_PER_UM - centre_nm) / nm_per_px + size / 2

    return replace(regions.transformed(to_pixels), on_glass=False, image_size=(int(size[0]), int(size[1])))
