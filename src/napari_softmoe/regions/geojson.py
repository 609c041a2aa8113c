"""QuPath's GeoJSON, old and new. What is written keeps to the rules of its importer, which one fault stops."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import shapely

from napari_softmoe.regions.classes import UNCLASSIFIED, Shape
from napari_softmoe.regions.regions import COLOURS, Regions, areas_of, repaired, shifted

KEY = "softmoe"
MODEL_OUTPUT = "napari-softmoe"
"""The metadata key that marks an object as a model's, never a person's."""
MAX_DEPTH = 32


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


def _class_name(properties: Any) -> str:
    match properties.get("classification"):
        case {"name": str(name)} | str(name):
            return name
        case {"names": [*names]}:
            return ": ".join(names)
    return ""


def shapes_in(document: Any, depth: int = 0) -> Iterator[Shape]:
    """Yield the objects of a feature collection, a bare list, one feature or one geometry."""
    if depth > MAX_DEPTH:
        raise RecursionError
    match document:
        case [*features] | {"features": [*features]}:
            for one in features:
                yield from shapes_in(one, depth + 1)
        case {"geometry": geometry}:
            properties = document.get("properties") or {}
            by_model = MODEL_OUTPUT in (properties.get("metadata") or {})
            yield Shape(_area(None if by_model else geometry), _class_name(properties))
            yield from shapes_in(properties.get("childObjects", []), depth + 1)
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


def collection_of(regions: Regions) -> dict[str, Any]:
    """Return regions as a feature collection."""
    features = []
    for region in regions.regions:
        geometry = qupath_geometry(region.geometry, regions.info.bounds_xy)
        classification = {"name": region.class_name, "color": COLOURS[region.kind]}
        if geometry["coordinates"]:
            named = {} if region.class_name == UNCLASSIFIED else {"classification": classification}
            features.append(feature(geometry, "annotation", **named))
    ours = {} if regions.from_qupath else {KEY: regions.info.model_dump(mode="json")}
    return {"type": "FeatureCollection", **ours, "features": features}
