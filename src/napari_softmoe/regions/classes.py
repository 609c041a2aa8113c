"""What the class names in an annotation file mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import shapely

from napari_softmoe.errors import UsageError
from napari_softmoe.regions.regions import Region, areas_of

UNCLASSIFIED = "unclassified"
CUT_OUT = "cut_out"
_WORDS = {
    # _0, _1 and _2 are CAMELYON16's groups.
    "tumor": "tumor tumour cancer carcinoma malignant lesion metastases metastasis _0 _1 肿瘤",
    "ignore": "ignore unknown",
    "reviewed": "reviewed reviewedarea",
    CUT_OUT: "cutout cut_out exclusion hole _2",
    "other": "other stroma immunecells necrosis normal benign",
    "skip": "skip",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}


@dataclass(frozen=True)
class Shape:
    """An object as a file has it. It is empty if it has no area; a ``negative`` one is cut out of its own class."""

    geometry: shapely.MultiPolygon
    name: str = ""
    negative: bool = False


def _key(name: str) -> str:
    return re.sub(r"[\s*-]", "", name.casefold()) or UNCLASSIFIED


def _without(regions: list[Region], cuts: list[Shape]) -> list[Region]:
    tree, kept = shapely.STRtree([cut.geometry for cut in cuts]), []
    for region in regions:
        near = [cuts[index] for index in tree.query(region.geometry)]
        own = [cut.geometry for cut in near if (cut.name == region.name if cut.negative else region.kind == "tumor")]
        # A region that lies inside an exclusion is an island in it.
        own = [cut for cut in own if not cut.contains_properly(region.geometry)]
        kept.append(replace(region, geometry=areas_of(region.geometry - shapely.union_all(own))) if own else region)
    return [region for region in kept if not region.geometry.is_empty]


def classify(shapes: Sequence[Shape], classes: Mapping[str, str]) -> tuple[Region, ...]:
    """Give each shape with an area its kind, and cut the exclusions out. ``classes`` overrides the usual meanings."""
    meanings: dict[str, Any] = dict(_MEANINGS)
    for name, meaning in classes.items():
        if _key(meaning) not in _MEANINGS:
            raise UsageError(f"class mapping {name}={meaning}", "has no known meaning", f"Use {', '.join(_WORDS)}.")
        meanings[_key(name)] = _MEANINGS[_key(meaning)]
    shapes = [shape for shape in shapes if not shape.geometry.is_empty]
    # Beside regions that are marked as tumour, one without a class may be anything.
    if not any(meanings.get(_key(shape.name)) == "tumor" for shape in shapes):
        meanings.setdefault(UNCLASSIFIED, "tumor")
    regions, cuts = [], []
    for shape in shapes:
        meaning, named = meanings.get(_key(shape.name), "unmapped"), replace(shape, name=shape.name or UNCLASSIFIED)
        if shape.negative or meaning == CUT_OUT:
            cuts.append(replace(named, negative=meaning != CUT_OUT))
        elif meaning != "skip":
            regions.append(Region(shape.geometry, meaning, named.name))
    return tuple(_without(regions, cuts))
