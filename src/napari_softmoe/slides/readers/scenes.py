"""Which of a file's images are scenes, and which are labels, overviews or smaller copies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_AUXILIARY = re.compile(
    r"(^|[\W_])(label|macro|overview|thumb(nail)?|preview|barcode)([\W_]*(mask|image|img|scan|\d))*\W*$", re.IGNORECASE
)
_SCENE = re.compile(r"scene|region|\broi|\d ?x(\b|_)", re.IGNORECASE)
_OVERVIEW_MPP = 1.5
"""No objective that is used for diagnosis is coarser."""
_OVERVIEW_FACTOR = 3
_PHOTOGRAPH_PX = 4096


@dataclass(frozen=True)
class Picture:
    """What a file says about one of its images. Its name may hold patient details, and goes no further."""

    name: str
    width: int
    height: int
    mpp: float | None
    tiled: bool = True

    @property
    def area(self) -> int:
        return self.width * self.height


def _is_smaller_copy(picture: Picture, full: Picture) -> bool:
    """Converters that flatten a pyramid write each level as an image of its own."""
    factor = full.width / picture.width
    same_shape = abs(full.height / factor - picture.height) <= 1 + picture.height / picture.width
    if picture.mpp and full.mpp and abs(picture.mpp / full.mpp / factor - 1) > 0.02:
        return False
    return factor > 1.9 and same_shape


def _is_auxiliary(picture: Picture, other: Picture) -> bool:
    """Tell whether ``other`` shows that this picture is no scene."""
    if picture.mpp and other.mpp and picture.mpp > max(_OVERVIEW_MPP, _OVERVIEW_FACTOR * other.mpp):
        return picture.mpp > 2 * _OVERVIEW_MPP or not _SCENE.search(picture.name)
    if _SCENE.search(picture.name):
        return False
    if _is_smaller_copy(picture, other):
        return True
    could_be_photograph = not picture.mpp and max(picture.width, picture.height) <= _PHOTOGRAPH_PX
    if other.tiled and not picture.tiled:
        return could_be_photograph
    return could_be_photograph and bool(other.mpp) and other.area > 2 * picture.area


def choose_scenes(pictures: Sequence[Picture], *, largest_first: bool = False) -> list[int]:
    """Return the positions of the scenes, of which there is at least one, in the file's order."""
    every = list(range(len(pictures)))
    named = [index for index in every if not _AUXILIARY.search(pictures[index].name)] or every
    scenes = [index for index in named if not any(_is_auxiliary(pictures[index], pictures[i]) for i in named)] or named
    if largest_first:
        largest = max(scenes, key=lambda index: pictures[index].area)
        scenes.sort(key=lambda index: index != largest)
    return scenes
