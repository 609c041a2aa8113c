"""Tiles from GeoJSON with measurements, as WSInfer and QuPath write it."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.ids import NO_VALUE
from napari_softmoe.core.storage import read_start
from napari_softmoe.core.tables import MAX_COLUMNS
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.interop.imports.scores import Column
from napari_softmoe.interop.imports.tiles import Tiles
from napari_softmoe.regions.properties import class_of

SUFFIXES = (".geojson", ".geojson.gz", ".json")
MAX_BYTES = 256 * 2**20
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, EOFError, RecursionError, zlib.error)


def _features(path: Path) -> list[Any]:
    content = read_start(path, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise HeatmapError(path, f"is over the limit of {MAX_BYTES >> 20} MB", "Import the tiles as a table.")
    document = json.loads(content)
    return document if isinstance(document, list) else list(document.get("features", [document]))


def _measurements(feature: Any) -> dict[str, Any]:
    properties = feature.get("properties") or {}
    found = properties.get("measurements", properties)
    if isinstance(found, list):  # before QuPath 0.4
        found = {one["name"]: one["value"] for one in found}
    if found is properties and "classification" not in properties:
        return dict(found)
    return dict(found) | {"classification": class_of(properties) or None}


def _column(path: Path, name: str, values: list[Any]) -> Column:
    with suppress(ValueError, TypeError):
        numbers = [None if isinstance(value, str) and value.casefold() in NO_VALUE else value for value in values]
        return Column(name, np.array(numbers, float).reshape(len(values)))
    fault = HeatmapError(path, f"has a '{name}' that is not a number", "Name the score with --score-column.")
    return Column(name, np.array(["" if value is None else str(value) for value in values], object), fault)


def _box(path: Path, geometry: Any) -> tuple[float, float, float, float]:
    if geometry["type"] == "Polygon" and len(geometry["coordinates"]) == 1:
        points = {(float(point[0]), float(point[1])) for point in geometry["coordinates"][0]}
        xs, ys = sorted({x for x, _ in points}), sorted({y for _, y in points})
        if len(points) == 4 and len(xs) == len(ys) == 2:
            return xs[0], ys[0], xs[1], ys[1]
    raise HeatmapError(path, "has scores on shapes that are no upright rectangles", "Export the tiles themselves.")


def _is_tile(feature: Any) -> bool:
    return bool((feature.get("properties") or {}).get("objectType") == "tile")


def read_tile_geojson(path: Path, options: ImportOptions) -> Tiles:
    """Read the tiles. The annotation that QuPath keeps around them is passed over."""
    try:
        features = _features(path)
        features = list(filter(_is_tile, features)) or features
        measured = list(map(_measurements, features))
        names = list(dict.fromkeys(name for values in measured for name in values))
        if len(names) > MAX_COLUMNS:
            raise HeatmapError(path, f"has over {MAX_COLUMNS:,} measurements, the limit", "Export only the scores.")
        columns = [_column(path, name, [values.get(name) for values in measured]) for name in names]
        boxes = np.array([_box(path, feature["geometry"]) for feature in features]).reshape(-1, 4) * options.scale
    except _FAULTS as error:
        raise HeatmapError(path, f"is not GeoJSON of scored tiles ({error})", "Export it again.") from error
    return Tiles(boxes[:, :2], boxes[:, 2:] - boxes[:, :2], columns)
