"""Mask images: PNG or TIFF of the whole slide, at any scale. Only the user can say what their values mean."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_softmoe.core.errors import RegionsError, SoftMoEError
from napari_softmoe.core.geometry import MAX_DECODED_PX
from napari_softmoe.core.raster import pixel_edges, pixel_polygons
from napari_softmoe.core.storage import reading
from napari_softmoe.regions.meanings import Meaning, Meanings
from napari_softmoe.regions.regions import Region, Regions, image_scale

SUFFIXES = (".png", ".tif", ".tiff")
MAX_MASK_PX = 2**26
"""The most pixels that are kept. Of a larger TIFF, a coarser level or every nth pixel is read."""
MAX_STORED_PX = 5 * 10**10
MAX_VALUES = 64
MAX_EDGES = 1_000_000
_BLANK = ("0", "#000000")
_AS_A_MASK = "Save it as a PNG or TIFF with one value or colour for each class, without smoothing or JPEG compression."


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask image.

    Attributes
    ----------
    index
        For each pixel, the place of its value in ``names``.
    names
        The values that occur: numbers, or colours such as ``#ff0000``.
    meanings
        What the user said that each of them means, or None.
    """

    path: Path
    index: NDArray[np.uint8]
    names: tuple[str, ...]
    meanings: tuple[Meaning | None, ...]

    @property
    def size(self) -> tuple[int, int]:
        return self.index.shape[1], self.index.shape[0]

    def where(self, *meanings: Meaning) -> NDArray[np.bool_]:
        """Return the pixels whose value has one of those meanings."""
        return np.array([meaning in meanings for meaning in self.meanings])[self.index]

    def pixel_px(self, width: int, height: int) -> tuple[float, float]:
        """Return a mask pixel's width and height on a slide of that size. Refuse a slide of another shape."""
        return image_scale(self.size, (width, height), self.path)

    def regions(self) -> Regions:
        """Return a region for each value, in the mask's own pixels. Unless the user says more, 0 is undrawn."""
        regions = []
        edges_left = MAX_EDGES
        for place, (name, meaning) in enumerate(zip(self.names, self.meanings, strict=True)):
            if meaning == "skip" or meaning == "cut_out" or (meaning is None and name in _BLANK):
                continue
            selected = self.index == place
            edges = pixel_edges(selected)
            edges_left -= len(edges)
            if edges_left < 0:
                cause = f"has outlines with over {MAX_EDGES:,} corners, the limit"
                raise RegionsError(self.path, cause, "Save it at a smaller scale, or remove its specks.")
            regions.append(Region(pixel_polygons(selected, edges), meaning or "unmapped", name))
        return Regions(tuple(regions), source=str(self.path), image_size=self.size)


def _too_large(path: Path) -> RegionsError:
    return RegionsError(path, "is too large to read", "Save it at a smaller scale, or as a tiled TIFF with a pyramid.")


def _png_pixels(path: Path) -> NDArray[Any]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path)
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    with image:
        if image.width * image.height > MAX_DECODED_PX:
            raise _too_large(path)
        step = _step(image.width * image.height)
        return np.asarray(image.convert("RGBA") if image.mode == "LA" else image)[::step, ::step]


def _step(pixels: int) -> int:
    return math.ceil(math.sqrt(pixels / MAX_MASK_PX))


def _tiff_pixels(path: Path) -> NDArray[Any]:
    import tifffile
    import zarr

    with tifffile.TiffFile(path) as file:
        levels = file.series[0].levels
        sizes = [level.sizes["width"] * level.sizes["height"] for level in levels]
        number = next((at for at, size in enumerate(sizes) if size <= MAX_MASK_PX), len(sizes) - 1)
        level = levels[number]
        kept = [axis in "YX" or length > 1 for axis, length in zip(level.axes, level.shape, strict=True)]
        axes = "".join(compress(level.axes, kept))
        if axes not in ("YX", "YXS", "SYX"):
            raise RegionsError(path, "has several planes or channels, so it is not one mask", _AS_A_MASK)
        if sizes[number] > MAX_STORED_PX or math.prod(level.keyframe.chunks[:2]) > MAX_DECODED_PX:
            raise _too_large(path)
        step = _step(sizes[number])
        stored: Any = level.asarray() if step == 1 else zarr.open(level.aszarr(level=0), mode="r")
        every = [slice(None, None, step if axis in "YX" else 1) for axis in level.axes]
        pixels = np.asarray(stored[tuple(part if keep else 0 for part, keep in zip(every, kept, strict=True))])
        return np.moveaxis(pixels, 0, -1) if axes == "SYX" else pixels


def _codes(path: Path, pixels: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """Return one whole number for each pixel, and whether those numbers are colours."""
    if pixels.dtype.kind == "f":
        if (pixels != np.round(pixels)).any():
            raise RegionsError(path, "holds fractions, so it is a map of probabilities and not a mask", _AS_A_MASK)
        pixels = pixels.astype(np.int32)
    if pixels.ndim == 2:
        return (pixels.astype(np.uint8) if pixels.dtype == bool else pixels), False
    if pixels.shape[2] not in (3, 4) or pixels.dtype != np.uint8:
        raise RegionsError(path, "has channels that are not 8-bit colours", _AS_A_MASK)
    red, green, blue = np.moveaxis(pixels[..., :3], -1, 0)
    seen = pixels[..., 3] > 0 if pixels.shape[2] == 4 else np.True_
    if ((red == green) & (green == blue) | ~seen).all():
        if not seen.all() and (seen & (red == 0)).any():  # black paint on a clear sheet is not blank
            return np.where(seen, np.maximum(red, 1), 0), False
        return red * seen, False
    return (red.astype(np.uint32) << 16 | green.astype(np.uint32) << 8 | blue) * seen, True


def read_mask(path: str | os.PathLike[str], classes: Mapping[str, str] | None = None) -> Mask:
    """Read a mask. ``classes`` says what its values mean, as in ``{"2": "tumor", "1": "other"}``."""
    path = Path(path)
    meanings = Meanings(classes)
    with reading(path):
        path.open("rb").close()
    try:
        pixels = _png_pixels(path) if path.suffix.lower() == ".png" else _tiff_pixels(path)
    except SoftMoEError:
        raise
    except Exception as error:  # each codec has its own
        raise RegionsError(path, f"is not a readable image ({type(error).__name__})", _AS_A_MASK) from error
    codes, coloured = _codes(path, pixels)
    # Every value starts a run somewhere, and a mask has far fewer runs than pixels.
    values = np.union1d(codes[:, 0], codes[:, 1:][codes[:, 1:] != codes[:, :-1]])
    if len(values) > MAX_VALUES:
        raise RegionsError(path, f"has {len(values):,} different values, and a mask at most {MAX_VALUES}", _AS_A_MASK)
    index = np.zeros(codes.shape, np.uint8)
    for place, value in enumerate(values[1:], 1):
        index[codes == value] = place
    names = tuple(f"#{value:06x}" if coloured else str(value) for value in values.tolist())
    return Mask(path, index, names, tuple(map(meanings.stated, names)))
