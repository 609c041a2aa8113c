"""`read_regions`, and writing regions back."""

import gzip
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import RegionsError
from napari_softmoe.core.storage import parse_record, read_start, replacing_file
from napari_softmoe.regions import geojson, masks, ndpa, xml
from napari_softmoe.regions.classes import Shape, classify
from napari_softmoe.regions.properties import UnitError
from napari_softmoe.regions.regions import Regions, RegionsInfo

MAX_REGION_BYTES = 64 * 2**20
_XML_SUFFIXES = (".xml", ".annotations", ".ndpa")
SUFFIXES = (".geojson", ".geojson.gz", ".json", ".json.gz", *_XML_SUFFIXES)
"""Of files that hold outlines. Those of mask images are in `masks`."""
_EXPORT_AGAIN = "Export the annotations again, from QuPath, HistomicsUI, ASAP, ImageScope, HALO or NDP.view."
_PARSING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError, EOFError, OverflowError, zlib.error)


def _contents(path: Path) -> bytes:
    data = read_start(path, MAX_REGION_BYTES + 1)
    if len(data) > MAX_REGION_BYTES:
        cause = f"is over the limit of {MAX_REGION_BYTES >> 20} MB"
        raise RegionsError(path, cause, "Export only the annotations, without detections.")
    return data


def _classified(shapes: Iterable[Shape], classes: Mapping[str, str], path: Path) -> Regions:
    shapes = list(shapes)
    skipped = sum(shape.geometry.is_empty for shape in shapes)
    return Regions(classify(shapes, classes), skipped=skipped, source=str(path))


def _read_geojson(path: Path, classes: Mapping[str, str]) -> Regions:
    document = json.loads(_contents(path))
    regions = _classified(geojson.shapes_in(document), classes, path)
    if not isinstance(document, dict) or geojson.KEY not in document:
        return replace(regions, from_qupath=True)
    info = parse_record(RegionsInfo, document[geojson.KEY], path)
    return replace(regions.transformed(lambda xy: xy + info.bounds_xy), info=info)


def _read_xml(path: Path, classes: Mapping[str, str], slide: Path | None) -> Regions:
    root = xml.parse(_contents(path))
    if root.tag != ndpa.ROOT_TAG:
        return _classified(xml.shapes_in(root), classes, path)
    regions = replace(_classified(ndpa.shapes_in(root), classes, path), on_glass=True)
    scans = [scan for scan in (slide, path.with_suffix("")) if scan and scan.suffix.lower() == ".ndpi"]
    scan = next((scan for scan in scans if scan.is_file()), slide)
    return ndpa.placed_by(regions, scan) if scan else regions


def read_regions(
    path: str | os.PathLike[str],
    classes: Mapping[str, str] | None = None,
    slide: str | os.PathLike[str] | None = None,
) -> Regions:
    """Read GeoJSON (gzipped or not), HistomicsUI's JSON, the XML of ASAP, ImageScope or HALO, NDPA, or a mask.

    Outlines that cross themselves are repaired, and exclusions are cut out. A mask's regions are in its own pixels
    until they meet a slide or a heatmap.

    Parameters
    ----------
    path
        The file.
    classes
        What the file's class names, or a mask's values, mean: ``tumor``, ``other`` (not tumour), ``ignore``,
        ``reviewed``, ``cut_out`` or ``skip``.
    slide
        For NDPA, the NDPI file that places it. By default, the one beside it.

    Raises
    ------
    SoftMoEError
        If the file is missing, broken, over 64 MB or nested over 32 deep.
    """
    path = Path(path)
    if path.suffix.lower() in masks.SUFFIXES:
        return masks.read_mask(path, classes).regions()
    try:
        if path.name.lower().removesuffix(".gz").endswith(_XML_SUFFIXES):
            return _read_xml(path, classes or {}, Path(slide) if slide else None)
        return _read_geojson(path, classes or {})
    except RecursionError:
        raise RegionsError(path, f"is nested over {geojson.MAX_DEPTH} deep, the limit", _EXPORT_AGAIN) from None
    except UnitError as error:
        remedy = "Export it in pixels of the slide's full resolution. If it is in those already, delete that entry."
        raise RegionsError(path, f"{error}, so its outlines cannot be placed", remedy) from error
    except _PARSING_ERRORS as error:
        raise RegionsError(path, f"is not a readable annotation file ({error!s:.200})", _EXPORT_AGAIN) from error


def _write(text: str, path: Path) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with replacing_file(path) as scratch, opener(scratch, "wb") as out:
        out.write(text.encode())


def write_geojson(document: Mapping[str, Any], path: Path) -> None:
    """Replace a GeoJSON file, gzipped if its name says so."""
    _write(geojson.as_text(document), path)


def write_regions(regions: Regions, path: str | os.PathLike[str]) -> None:
    """Replace a file with GeoJSON that QuPath imports."""
    _write(geojson.collection_text(regions), Path(path))
