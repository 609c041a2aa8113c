"""Pyramids of arrays with named axes, as OME-TIFF and OME-Zarr have them, seen as RGB."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_softmoe.geometry import Box
from napari_softmoe.slides.source import (
    Pixels,
    check_brightfield,
    check_tile,
    levels_of,
    not_brightfield,
    on_white,
    square_mpp,
)

_MICROMETRES = {"µm": 1.0, "μm": 1, "um": 1, "micrometer": 1, "micron": 1}
_MICROMETRES |= {"nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3, "m": 1e6, "meter": 1e6}
_DYE = re.compile(r"dapi|hoechst|fitc|tritc|[gry]fp|\bcy\d|alexa|opal|texas|fluor", re.IGNORECASE)
_SAMPLE_PX = 64


def physical_mpp(across: tuple[Any, Any], down: tuple[Any, Any]) -> float | None:
    """Return the resolution from a pixel's (size, unit) in each direction."""
    sizes = [
        float(size) * _MICROMETRES[unit] if size and unit in _MICROMETRES else None for size, unit in (across, down)
    ]
    return square_mpp(*sizes)


class Channels:
    """Levels, finest first, whose ``axes`` are letters: Y, X, a colour axis C or S, and others of length one."""

    def __init__(self, path: Path, arrays: Sequence[Any], axes: str, names: Iterable[object] = ()) -> None:
        lengths = dict(zip(axes, arrays[0].shape, strict=True))
        colour = "S" if lengths.get("S", 1) > 1 else "C"
        if any(length > 1 for axis, length in lengths.items() if axis not in ("Y", "X", colour)):
            raise not_brightfield(path, "a z-stack or another stack of images")
        if arrays[0].dtype != np.uint8 or lengths.get(colour, 1) not in ((3, 4) if colour == "S" else (3,)):
            raise not_brightfield(
                path, f"{lengths.get(colour, 1)} channels of {arrays[0].dtype}, probably fluorescence"
            )
        names = [str(name).casefold() for name in names]
        if any(_DYE.search(name) for name in names):
            raise not_brightfield(path, "a fluorescence image")
        for array in arrays:
            check_tile(path, array.chunks[axes.index("X")], array.chunks[axes.index("Y")])
        self._arrays, self._axes, self._colour = arrays, axes, colour
        rgb = ["red", "green", "blue"]
        self._order = [names.index(name) for name in rgb] if sorted(names) == sorted(rgb) else slice(None)
        self.levels = levels_of([(array.shape[axes.index("X")], array.shape[axes.index("Y")]) for array in arrays])
        if colour == "C":
            # Three channels of bytes may be red, green and blue, or three dyes: only the pixels tell.
            whole = self.levels[-1].box
            parts = whole.tiles(-(-whole.width // 3), -(-whole.height // 3))
            boxes = [Box(p.left, p.top, p.left + _SAMPLE_PX, p.top + _SAMPLE_PX).clip(p) for p in parts]
            check_brightfield(path, np.concatenate([self.read(-1, box).reshape(-1, 3) for box in boxes]))

    def read(self, level: int, box: Box) -> Pixels:
        wanted = dict(zip(("Y", "X", self._colour), (*box.slices(), slice(None)), strict=True))
        pixels = np.asarray(self._arrays[level][tuple(wanted.get(axis, 0) for axis in self._axes)])
        kept = [axis for axis in self._axes if axis in wanted]
        return on_white(np.ascontiguousarray(pixels.transpose([kept.index(axis) for axis in wanted])[..., self._order]))
