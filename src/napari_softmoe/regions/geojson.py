"""QuPath's GeoJSON, old and new. What is written keeps to the rules of its importer, which one fault stops."""

import json
import re
import uuid
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import shapely

from napari_softmoe.core.errors import RegionsError
from napari_softmoe.regions.classes import Role, Shape
from napari_softmoe.regions.meanings import UNCLASSIFIED
from napari_softmoe.regions.regions import COLOURS, Region, Regions, areas_of, repaired, shifted

KEY = "softmoe"
MODEL_OUTPUT = "napari-softmoe"
"""The metadata key that marks an object as a model's, never a person's."""
MAX_DEPTH = 32
_ROLES: dict[str, Role] = {"cell": "cell", "detection": "detection", "tile": "tile", "tmacore": "TMA core"}
_TEXTS: dict[int, dict[tuple[int, int], str]] = {}
_CLASS_KEYS = ("classification", "class", "class_name", "classname", "label")
"""Where QuPath keeps an object's class, and then where other programs do."""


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


def _class_name(properties: Mapping[str, Any]) -> str:
    for key in _CLASS_KEYS:
        match properties.get(key):
            case {"name": str(name)} | str(name) if name.strip():
                return name
            case {"names": [*names]} | [*names] if names:
                return ": ".join(names)
            case int(number):
                return str(number)
    return ""


def given_name(name: object) -> tuple[str, ...]:
    """Return an object's name as a note, unless a program merely numbered it."""
    text = "" if name is None else str(name).strip()
    return (text,) if text and not re.fullmatch(r"annotation[ _]?\d*", text, re.IGNORECASE) else ()


def _role(feature: Mapping[str, Any], properties: Mapping[str, Any]) -> Role:
    # Before 0.3, QuPath gave the type as the id: PathCellObject.
    stated = properties.get("objecttype") or properties.get("object_type") or feature.get("id") or ""
    kind = re.sub(r"^path|object$|_", "", str(stated).lower())
    if kind in _ROLES:
        return _ROLES[kind]
    if "nucleusGeometry" in feature:
        return "cell"
    return "point" if (feature["geometry"] or {}).get("type") in ("Point", "MultiPoint") else "drawn"


def _shape(feature: Mapping[str, Any]) -> Shape:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    name = _class_name(properties)
    # QuPath copies our mark with a duplicate. One that someone has given a class is theirs.
    if MODEL_OUTPUT in (properties.get("metadata") or {}) and (not name or name.startswith("Model: ")):
        return Shape(shapely.MultiPolygon(), role="our model")
    notes = () if name else given_name(properties.get("name"))
    return Shape(_area(feature["geometry"]), name, notes=notes, role=_role(feature, properties))


def shapes_in(document: Any, depth: int = 0) -> Iterator[Shape]:
    """Yield the objects of a feature collection, a bare list, one feature or one geometry."""
    if depth > MAX_DEPTH:
        raise RecursionError
    match document:
        case [*features] | {"features": [*features]}:
            for one in features:
                yield from shapes_in(one, depth + 1)
        case {"geometry": _}:
            yield _shape(document)
            yield from shapes_in((document.get("properties") or {}).get("childObjects", []), depth + 1)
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
        raise RegionsError(regions.source, cause, "Open its slide first, or give it with --slide.")
    members = ['"type":"FeatureCollection"']
    if not regions.from_qupath:
        members.append(f'"{KEY}":{regions.info.model_dump_json()}')
    # QuPath needs an id of its own for each object, and one region may be in a drawing twice.
    distinct = {id(region): region for region in regions.regions}.values()
    features = filter(None, (_remembered_text(region, regions.info.bounds_xy) for region in distinct))
    members.append(f'"features":[{",".join(features)}]')
    return "{" + ",".join(members) + "}"
