"""QuPath's GeoJSON, old and new. What is written keeps to the rules of its importer, which one fault stops."""

import json
import re
import uuid
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import shapely

from napari_softmoe.core.errors import Need, RegionsError
from napari_softmoe.regions import histomics
from napari_softmoe.regions.classes import Role, Shape
from napari_softmoe.regions.meanings import UNCLASSIFIED
from napari_softmoe.regions.properties import class_of, refuse_other_units, shape_with
from napari_softmoe.regions.regions import COLOURS, Region, Regions, areas_of, repaired, shifted

KEY = "softmoe"
MODEL_OUTPUT = "napari-softmoe"
"""The metadata key that marks an object as a model's, never a person's."""
MAX_DEPTH = 32
_ROLES: dict[str, Role] = {"cell": "cell", "detection": "detection", "tile": "tile", "tmacore": "TMA core"}
_TEXTS: dict[int, dict[tuple[int, int], str]] = {}


def _area(geometry: Any, depth: int = 0) -> shapely.MultiPolygon:
    if depth > MAX_DEPTH:
        raise RecursionError
    match geometry:
        case {"type": "Polygon", "coordinates": [outline, *holes]}:
            return repaired(outline, holes)
        case {"type": "MultiPolygon", "coordinates": [*polygons]}:
            return areas_of(shapely.union_all([repaired(rings[0], rings[1:]) for rings in polygons if rings]))
        case {"type": "GeometryCollection", "geometries": [*parts]}:
            return areas_of(shapely.union_all([_area(part, depth + 1) for part in parts]))
        case None | {"type": "Point" | "MultiPoint" | "LineString" | "MultiLineString"} | {"coordinates": []}:
            return shapely.MultiPolygon()
    raise ValueError("an object is neither a GeoJSON feature nor a geometry")


def _role(feature: Mapping[str, Any], properties: Mapping[str, Any]) -> Role:
    # Before 0.3, QuPath gave the type as the id: PathCellObject.
    stated = properties.get("objecttype") or properties.get("object_type") or feature.get("id") or ""
    kind = re.sub(r"^path|object$|_", "", str(stated).lower())
    if kind in _ROLES:
        return _ROLES[kind]
    if "nucleusGeometry" in feature:
        return "cell"
    return "point" if (feature["geometry"] or {}).get("type") in ("Point", "MultiPoint") else "drawn"


def _area_as_drawn(geometry: Any, properties: Mapping[str, Any]) -> shapely.MultiPolygon:
    """HistomicsUI exports a circle or an ellipse as the box around it, and keeps the truth in the properties."""
    has_size = "radius" in properties or {"width", "height", "rotation"} <= set(properties)
    if has_size and properties.get("type") in ("circle", "ellipse", "rectangle"):
        match geometry:
            case {"type": "Polygon", "coordinates": [[first, second, third, fourth, _]]}:
                centre = np.mean([first, second, third, fourth], axis=0)
                return histomics.area_of({**properties, "center": centre.tolist()})
    return _area(geometry)


def _shape(feature: Mapping[str, Any], layer: str) -> Shape:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    name = class_of(properties)
    # QuPath copies our mark with a duplicate. One that someone has given a class is theirs.
    if MODEL_OUTPUT in (properties.get("metadata") or {}) and (not name or name.startswith("Model: ")):
        return Shape(shapely.MultiPolygon(), role="our model")
    return shape_with(_area_as_drawn(feature["geometry"], properties), properties, _role(feature, properties), layer)


def _layer_named_by(feature: Any) -> str | None:
    """HistomicsUI gives an annotation's name with its first element alone."""
    match feature:
        case {"properties": {"annotation": {"name": str(name)}}}:
            return name
    return None


def shapes_in(document: Any, depth: int = 0, layer: str = "") -> Iterator[Shape]:
    """Yield the objects of a feature collection, a bare list, one feature, one geometry, or HistomicsUI's JSON."""
    if depth > MAX_DEPTH:
        raise RecursionError
    match document:
        case [*features] | {"features": [*features]}:
            if isinstance(document, dict):
                for stated in (document, document.get("properties"), document.get("metadata")):
                    refuse_other_units(stated if isinstance(stated, dict) else {})
            for one in features:
                layer = _layer_named_by(one) or layer
                yield from shapes_in(one, depth + 1, layer)
        case {"geometry": _}:
            yield _shape(document, _layer_named_by(document) or layer)
            yield from shapes_in((document.get("properties") or {}).get("childObjects", []), depth + 1)
        case {"elements": [*elements]} | {"annotation": {"elements": [*elements]}}:
            yield from histomics.shapes_in(elements, document.get("annotation", document).get("name", ""))
        case {}:
            yield Shape(_area(document))
        case _:
            raise ValueError("it holds no GeoJSON objects")


def feature(geometry: Mapping[str, Any], object_type: str, **properties: Any) -> dict[str, Any]:
    """Return one QuPath object."""
    properties = {"objectType": object_type, **properties}
    return {"type": "Feature", "id": str(uuid.uuid4()), "geometry": geometry, "properties": properties}


def qupath_geometry(geometry: shapely.Geometry, bounds_xy: tuple[int, int]) -> dict[str, Any]:
    """Return polygons in QuPath's coordinates, on the 0.01 px grid to which it would round them itself."""
    area = areas_of(shapely.set_precision(shifted(geometry, (-bounds_xy[0], -bounds_xy[1])), 0.01))
    return dict(shapely.geometry.mapping(area.geoms[0] if len(area.geoms) == 1 else area))


def _feature_text(region: Region, bounds_xy: tuple[int, int]) -> str:
    """Return a region as JSON, or nothing if rounding leaves it no area."""
    geometry = qupath_geometry(region.geometry, bounds_xy)
    if not geometry["coordinates"]:
        return ""
    if region.class_name in (UNCLASSIFIED, ""):
        # With neither a class nor a name, an undecided region would read back as tumour.
        return as_text(feature(geometry, "annotation", name=UNCLASSIFIED))
    classification = {"name": region.class_name, "color": COLOURS[region.kind]}
    return as_text(feature(geometry, "annotation", classification=classification))


def _remembered_text(region: Region, bounds_xy: tuple[int, int]) -> str:
    """Convert each region once: a drawing is saved after every stroke, and a stroke changes few of its regions."""
    if id(region) not in _TEXTS:
        _TEXTS[id(region)] = {}
        weakref.finalize(region, _TEXTS.pop, id(region))
    texts = _TEXTS[id(region)]
    if bounds_xy not in texts:
        texts[bounds_xy] = _feature_text(region, bounds_xy)
    return texts[bounds_xy]


def as_text(document: Mapping[str, Any]) -> str:
    return json.dumps(document, allow_nan=False, separators=(",", ":"))


def collection_text(regions: Regions) -> str:
    """Return regions as a feature collection."""
    regions.require_pixels()
    if regions.image_size:
        cause = "needs its slide to be placed, so it cannot be saved yet"
        raise RegionsError(regions.source, cause, "Open its slide first, or give it with --slide.", Need.SLIDE)
    members = ['"type":"FeatureCollection"']
    if not regions.from_qupath:
        members.append(f'"{KEY}":{regions.info.model_dump_json()}')
    # QuPath needs an id of its own for each object, and one region may be in a drawing twice.
    distinct = {id(region): region for region in regions.regions}.values()
    features = filter(None, (_remembered_text(region, regions.info.bounds_xy) for region in distinct))
    members.append(f'"features":[{",".join(features)}]')
    return "{" + ",".join(members) + "}"
