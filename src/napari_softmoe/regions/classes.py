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
    appearance
        Its colour or its layer's number, in words. Annotators who name nothing tell their classes apart by these.
    """

    geometry: shapely.MultiPolygon
    name: str = ""
    negative: bool = False
    notes: tuple[str, ...] = ()
    role: Role = "drawn"
    layer: int = 0
    appearance: str = ""


def given_name(name: object) -> tuple[str, ...]:
    """Return an object's name as a note, unless a program merely numbered or dated it."""
    text = "" if name is None else str(name).strip()
    return (text,) if text and not re.fullmatch(r"annotation[ _]?[-\d :]*", text, re.IGNORECASE) else ()


@dataclass(frozen=True)
class _Classified:
    """A shape with its meaning, if it has one, and the name that gave it or that the user will be asked about."""

    shape: Shape
    name: str
    meaning: Meaning | None


def _classify_program_made(shape: Shape, meanings: Meanings) -> _Classified:
    """Classify a cell, tile or core. A tile or a core of the class Tumor is still no outline that someone drew."""
    name = f"{shape.name or UNCLASSIFIED} {shape.role}"
    stated = meanings.stated(name) or meanings.stated(shape.role)
    if stated or not shape.name:
        return _Classified(shape, name, stated)
    meaning = meanings.of(shape.name)
    if meaning == "tumor" and shape.role in _NEVER_AN_OUTLINE and not meanings.stated(shape.name):
        return _Classified(shape, name, None)
    return _Classified(shape, shape.name, meaning)


def _classify_one(shape: Shape, meanings: Meanings) -> _Classified:
    if shape.role in _MADE_BY_A_PROGRAM:
        return _classify_program_made(shape, meanings)
    for note in shape.notes:
        if meaning := meanings.of(note):
            return _Classified(shape, note, meaning)
    meaning = meanings.of(shape.name)
    doubts = [note for note in shape.notes if speaks_against_tumor(note)]
    if meaning == "tumor" and doubts:
        return _Classified(shape, doubts[0], None)
    if meaning is None and shape.notes:
        return _Classified(shape, shape.notes[0], None)
    return _Classified(shape, shape.name, meaning)


def _is_box(geometry: shapely.Geometry) -> bool:
    return bool(geometry.area >= 0.999 * geometry.envelope.area)


def _nameless_are_tumor(shapes: Sequence[Shape], classified: Sequence[_Classified]) -> bool:
    """Say whether outlines without a class are the tumour. Beside other objects they may be anything."""
    roles = {shape.role for shape in shapes}
    if roles & set(_MADE_BY_A_PROGRAM) or any(one.meaning == "tumor" for one in classified):
        return False
    nameless = [one.shape.geometry for one in classified if not one.name and not one.shape.negative]
    boxes = [geometry for geometry in nameless if _is_box(geometry)]
    if not boxes:
        return True
    # A bare box around other things marks where someone counted or measured.
    named = [one.shape.geometry for one in classified if one.name and one.meaning in ("other", None)]
    return not roles & {"point", "our model"} and not shapely.STRtree(named).query(boxes, "contains").size


def _cuts_into(cut: _Classified, one: _Classified) -> bool:
    if cut.shape.geometry.contains_properly(one.shape.geometry):
        return False  # an island in the exclusion
    if cut.meaning == "cut_out":
        return one.meaning == "tumor"
    return cut.shape.layer == one.shape.layer


def _named_by_appearance(shapes: Sequence[Shape], meanings: Meanings) -> list[Shape]:
    """Where outlines without a class differ in colour or layer, that takes the place of their class.

    The user is asked about named classes first, since the answer may change what the nameless ones can be.
    """
    names_open = any(meanings.of(name) is None for name in {shape.name for shape in shapes} if name)
    appearances = {shape.appearance for shape in shapes if shape.appearance}
    if names_open and not any(map(meanings.stated, appearances)):
        return list(shapes)
    bare = [not (shape.name or shape.notes or shape.negative) and shape.role == "drawn" for shape in shapes]
    differ = len({shape.appearance for shape in compress(shapes, bare)}) > 1
    return [
        replace(shape, notes=(shape.appearance or UNCLASSIFIED,)) if differ and is_bare else shape
        for shape, is_bare in zip(shapes, bare, strict=True)
    ]


def classify(shapes: Sequence[Shape], classes: Mapping[str, str]) -> tuple[Region, ...]:
    """Give each shape with an area its kind, and cut the exclusions out. ``classes`` overrides the usual meanings."""
    meanings = Meanings(classes)
    areas = _named_by_appearance([shape for shape in shapes if not shape.geometry.is_empty], meanings)
    classified = [_classify_one(shape, meanings) for shape in areas]
    if _nameless_are_tumor(shapes, classified):
        classified = [one if one.name or one.meaning else replace(one, meaning="tumor") for one in classified]
    cuts = [one for one in classified if one.shape.negative or one.meaning == "cut_out"]
    tree = shapely.STRtree([cut.shape.geometry for cut in cuts])
    regions = []
    for one in classified:
        if one.shape.negative or one.meaning == "cut_out" or one.meaning == "skip":
            continue
        area = one.shape.geometry
        holes = [cuts[index].shape.geometry for index in tree.query(area) if _cuts_into(cuts[index], one)]
        if holes:
            area = areas_of(area - shapely.union_all(holes))
        if not area.is_empty:
            regions.append(Region(area, one.meaning or "unmapped", one.name or UNCLASSIFIED))
    return tuple(regions)
