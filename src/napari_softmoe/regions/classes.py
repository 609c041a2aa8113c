"""From the objects of an annotation file to regions of a known kind."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import shapely

from napari_softmoe.regions.meanings import UNCLASSIFIED, Meaning, Meanings, speaks_against_tumor
from napari_softmoe.regions.regions import Region, areas_of

Role = Literal["drawn", "point", "our model", "cell", "detection", "tile", "TMA core"]
_MADE_BY_A_PROGRAM = ("cell", "detection", "tile", "TMA core")
_NEVER_AN_OUTLINE = ("tile", "TMA core")


@dataclass(frozen=True)
class Shape:
    """An object as a file has it.

    Attributes
    ----------
    geometry
        Empty if it has no area.
    name
        Its class, group or layer.
    negative
        Whether it is cut out of its own layer.
    notes
        What was written on this one object. A note with a meaning counts before the class.
    layer
        The position of its layer in the file.
    look
        Its colour or its layer's number, in words. Annotators who name nothing tell their classes apart by these.
    """

    geometry: shapely.MultiPolygon
    name: str = ""
    negative: bool = False
    notes: tuple[str, ...] = ()
    role: Role = "drawn"
    layer: int = 0
    look: str = ""


def given_name(name: object) -> tuple[str, ...]:
    """Return an object's name as a note, unless a program merely numbered or dated it."""
    text = "" if name is None else str(name).strip()
    return (text,) if text and not re.fullmatch(r"annotation[ _]?[-\d :]*", text, re.IGNORECASE) else ()


@dataclass(frozen=True)
class _Reading:
    """A shape with its meaning, if it has one, and the name that gave it or that the user will be asked about."""

    shape: Shape
    name: str
    meaning: Meaning | None


def _read_program_made(shape: Shape, meanings: Meanings) -> _Reading:
    """Read a cell, a tile or a core. A tile or a core of the class Tumor is still no outline that someone drew."""
    name = f"{shape.name or UNCLASSIFIED} {shape.role}"
    stated = meanings.stated(name) or meanings.stated(shape.role)
    if stated or not shape.name:
        return _Reading(shape, name, stated)
    meaning = meanings.of(shape.name)
    if meaning == "tumor" and shape.role in _NEVER_AN_OUTLINE and not meanings.stated(shape.name):
        return _Reading(shape, name, None)
    return _Reading(shape, shape.name, meaning)


def _read(shape: Shape, meanings: Meanings) -> _Reading:
    if shape.role in _MADE_BY_A_PROGRAM:
        return _read_program_made(shape, meanings)
    for note in shape.notes:
        if meaning := meanings.of(note):
            return _Reading(shape, note, meaning)
    meaning = meanings.of(shape.name)
    doubts = [note for note in shape.notes if speaks_against_tumor(note)]
    if meaning == "tumor" and doubts:
        return _Reading(shape, doubts[0], None)
    if meaning is None and shape.notes:
        return _Reading(shape, shape.notes[0], None)
    return _Reading(shape, shape.name, meaning)


def _is_box(geometry: shapely.Geometry) -> bool:
    return bool(geometry.area >= 0.999 * geometry.envelope.area)


def _nameless_are_tumor(shapes: Sequence[Shape], readings: Sequence[_Reading]) -> bool:
    """Say whether outlines without a class are the tumour. Beside other objects they may be anything."""
    roles = {shape.role for shape in shapes}
    if roles & set(_MADE_BY_A_PROGRAM) or any(reading.meaning == "tumor" for reading in readings):
        return False
    nameless = [reading.shape.geometry for reading in readings if not reading.name and not reading.shape.negative]
    boxes = [geometry for geometry in nameless if _is_box(geometry)]
    if not boxes:
        return True
    # A bare box around other things marks where someone counted or measured.
    named = [reading.shape.geometry for reading in readings if reading.name and reading.meaning in ("other", None)]
    return not roles & {"point", "our model"} and not shapely.STRtree(named).query(boxes, "contains").size


def _cuts_into(cut: _Reading, reading: _Reading) -> bool:
    if cut.shape.geometry.contains_properly(reading.shape.geometry):
        return False  # an island in the exclusion
    if cut.meaning == "cut_out":
        return reading.meaning == "tumor"
    return cut.shape.layer == reading.shape.layer


def _told_apart(shapes: Sequence[Shape], meanings: Meanings) -> list[Shape]:
    """Where outlines without a class differ in colour or layer, that takes the place of their class.

    The user is asked about named classes first, since the answer may change what the nameless ones can be.
    """
    names_open = any(meanings.of(name) is None for name in {shape.name for shape in shapes} if name)
    if names_open and not any(meanings.stated(look) for look in {shape.look for shape in shapes} if look):
        return list(shapes)
    bare = [not (shape.name or shape.notes or shape.negative) and shape.role == "drawn" for shape in shapes]
    differ = len({shape.look for shape in compress(shapes, bare)}) > 1
    return [
        replace(shape, notes=(shape.look or UNCLASSIFIED,)) if differ and is_bare else shape
        for shape, is_bare in zip(shapes, bare, strict=True)
    ]


def classify(shapes: Sequence[Shape], classes: Mapping[str, str]) -> tuple[Region, ...]:
    """Give each shape with an area its kind, and cut the exclusions out. ``classes`` overrides the usual meanings."""
    meanings = Meanings(classes)
    areas = _told_apart([shape for shape in shapes if not shape.geometry.is_empty], meanings)
    readings = [_read(shape, meanings) for shape in areas]
    if _nameless_are_tumor(shapes, readings):
        readings = [one if one.name or one.meaning else replace(one, meaning="tumor") for one in readings]
    cuts = [one for one in readings if one.shape.negative or one.meaning == "cut_out"]
    tree = shapely.STRtree([cut.shape.geometry for cut in cuts])
    regions = []
    for reading in readings:
        if reading.shape.negative or reading.meaning == "cut_out" or reading.meaning == "skip":
            continue
        area = reading.shape.geometry
        holes = [cuts[index].shape.geometry for index in tree.query(area) if _cuts_into(cuts[index], reading)]
        if holes:
            area = areas_of(area - shapely.union_all(holes))
        if not area.is_empty:
            regions.append(Region(area, reading.meaning or "unmapped", reading.name or UNCLASSIFIED))
    return tuple(regions)
