"""`read_regions`, and writing regions back."""

import gzip
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_softmoe.errors import RegionsError
from napari_softmoe.regions import geojson, xml
from napari_softmoe.regions.classes import classify
from napari_softmoe.regions.regions import Regions, RegionsInfo, shifted
from napari_softmoe.storage import parse_record, reading, replacing_file

MAX_REGION_BYTES = 64 * 2**20
_EXPORT_AGAIN = "Export the annotations again, as QuPath GeoJSON, ASAP XML or ImageScope XML."


def read_regions(path: str | os.PathLike[str], classes: Mapping[str, str] | None = None) -> Regions:
    """Read QuPath GeoJSON (gzipped or not), ASAP XML or ImageScope XML.

    Outlines that cross themselves are repaired, and exclusions are cut out.

    Parameters
    ----------
    path
        The file.
    classes
        What the file's class names mean: ``tumor``, ``ignore``, ``reviewed``, ``cut_out``, ``other`` or ``skip``.

    Raises
    ------
    SoftMoEError
        If the file is missing, broken, over 64 MB or nested over 32 deep.
    """
    path, document = Path(path), None
    try:
        with reading(path), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            data = stream.read(MAX_REGION_BYTES + 1)
        if len(data) > MAX_REGION_BYTES:
            cause = f"is over the limit of {MAX_REGION_BYTES >> 20} MB"
            raise RegionsError(path, cause, "Export only the annotations, without detections.")
        if path.suffix.lower() == ".xml":
            shapes = list(xml.shapes_in(data))
        else:
            shapes = list(geojson.shapes_in(document := json.loads(data)))
    except RecursionError:
        raise RegionsError(path, f"is nested over {geojson.MAX_DEPTH} deep, the limit", _EXPORT_AGAIN) from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        SyntaxError,
        EOFError,
        OverflowError,
        zlib.error,
    ) as error:
        raise RegionsError(path, f"is not a readable annotation file ({error!s:.200})", _EXPORT_AGAIN) from error
    found, skipped = classify(shapes, classes or {}), sum(shape.geometry.is_empty for shape in shapes)
    if not isinstance(document, dict) or geojson.KEY not in document:
        return Regions(found, skipped=skipped, from_qupath=document is not None, source=str(path))
    info = parse_record(RegionsInfo, document[geojson.KEY], path)
    moved = tuple(replace(region, geometry=shifted(region.geometry, info.bounds_xy)) for region in found)
    return Regions(moved, info, skipped, source=str(path))


def write_geojson(document: Mapping[str, Any], path: Path) -> None:
    """Replace a GeoJSON file, gzipped if its name says so."""
    with replacing_file(path) as scratch, (gzip.open if path.suffix.lower() == ".gz" else open)(scratch, "wb") as out:
        out.write(json.dumps(document, allow_nan=False, separators=(",", ":")).encode())


def write_regions(regions: Regions, path: Path) -> None:
    """Replace a file with GeoJSON that QuPath imports."""
    write_geojson(geojson.collection_of(regions), path)
