"""What the properties of a GeoJSON feature or a HistomicsUI element say of it. An unknown one gets a question."""

import re
from collections.abc import Mapping
from typing import Any

import shapely

from napari_softmoe.regions.classes import Role, Shape, given_name
from napari_softmoe.regions.meanings import IS, TISSUE, Meanings, speaks_against_tumor

_CLASS_KEYS = ("classification", "class", "class_name", "classname", "label", "category")
"""Where QuPath keeps an object's class, and then where other programs do."""
_COLOUR_KEYS = ("color", "colour", "colorrgb", "linecolor", "stroke", "fillcolor", "fill")
_NESTED = ("metadata", "user")
_UNDERSTOOD = {*_CLASS_KEYS, *_COLOUR_KEYS, *_NESTED, "name", "group", "childobjects", "measurements"}
_HARMLESS = re.compile(
    r"_?(f|uu|gu|object_?)?id|index|object_?type|is_?(locked|missing|ellipse)|locked|visible|plane"
    r"|(area|perimeter|length)(_\w+)?|(line|stroke|fill)[-_]?(width|opacity)|opacity|pattern"
    r"|radius|width|height|rotation|normal|center|points|holes|closed|(width|height)subdivisions"
    r"|created(_?(at|by))?|updated(_?(at|by))?|date|author|annotator|units?|downsample"
)
_GEOMETRIES = ("polygon", "polyline", "rectangle", "rectanglegrid", "ellipse", "circle", "annotation", "feature")
_AT_LEVEL_0 = {"unit": "px|pixels?", "units": "px|pixels?", "downsample": r"1(\.0)?", "level": "0"}
_MAX_SHOWN = 40


class UnitError(ValueError):
    """A file says that it does not count in pixels of level 0."""


def refuse_other_units(stated: Mapping[str, Any], keys: tuple[str, ...] = tuple(_AT_LEVEL_0)) -> None:
    for key in keys:
        if stated.get(key) is not None and not re.fullmatch(_AT_LEVEL_0[key], str(stated[key]), re.IGNORECASE):
            raise UnitError(f"gives its {key} as '{stated[key]!s:.{_MAX_SHOWN}}'")


def _text(value: Any) -> str:
    match value:
        case {"name": str(name)} | {"value": str(name)} | str(name):
            return name if name.strip() else ""
        case {"names": [*names]} | [*names]:
            return ": ".join(map(str, names))
        case int() | float() | {"value": int() | float()}:
            return str(value["value"] if isinstance(value, dict) else value)
        case {"visibility": _} | {"fontSize": _} | {"color": _} | None:
            return ""
    return f"{value!s:.{_MAX_SHOWN}}" if value else ""


def class_of(properties: Mapping[str, Any]) -> str:
    """Return an object's own class, or nothing."""
    return next(filter(None, (_text(properties.get(key)) for key in _CLASS_KEYS)), "")


def _unknown(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in properties.items()
        if key not in _UNDERSTOOD
        and not _HARMLESS.fullmatch(key)
        and value not in (None, "", [], {})
        and not (key == "annotation" and isinstance(value, dict))
        and not (key == "type" and str(value).lower() in _GEOMETRIES)
    }


def _in_words(properties: Mapping[str, Any]) -> tuple[str, ...]:
    """Trident and LazySlide number their outlines of tissue."""
    return tuple(
        TISSUE if key == "tissue_id" else f"{key}{IS}{value!s:.{_MAX_SHOWN}}" for key, value in properties.items()
    )


def shape_with(area: shapely.MultiPolygon, properties: Mapping[str, Any], role: Role, layer: str = "") -> Shape:
    """Describe an object. The keys of ``properties`` are in small letters, and ``layer`` names its whole set."""
    refuse_other_units(properties, ("unit", "units", "downsample"))
    own = class_of(properties)
    group = re.sub("^default$", "", _text(properties.get("group")))
    unknown = _unknown(properties)
    if not (own or group):
        for nested in (properties.get(key) for key in _NESTED):
            unknown |= _unknown(nested) if isinstance(nested, dict) else {}
        colour = next((f"colour {properties[key]}" for key in _COLOUR_KEYS if properties.get(key)), "")
        notes = (*given_name(properties.get("name")), *_in_words(unknown))
        return Shape(area, "".join(given_name(layer)), notes=notes, role=role, appearance=colour)
    usual = Meanings()
    known = {usual.of(text): text for text in (*(_text(properties.get(key)) for key in _CLASS_KEYS), group) if text}
    known.pop(None, None)
    if len(known) > 1:
        return Shape(area, " or ".join(known.values()), role=role)
    doubts = _in_words({key: value for key, value in unknown.items() if value})
    notes = tuple(filter(speaks_against_tumor, doubts)) if "tumor" in known else ()
    if group and own == _text(properties.get("label")) and own not in ("", group):
        # In HistomicsUI the group is the class, and the label is what was written on this one element.
        return Shape(area, group, notes=(own, *notes), role=role)
    return Shape(area, own or group, notes=notes, role=role)
