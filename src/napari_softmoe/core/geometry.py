"""Units, the grid of tiles, and every conversion between coordinate systems.

*Slide* coordinates are level-0 pixels, (x, y), from the top-left corner of the top-left pixel. *World* coordinates
are napari's: (y, x), in micrometres (pixels when mpp is unknown), from the centre of that pixel.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

BAG_TILES = 8
PLAUSIBLE_MPP = (0.05, 20.0)
MPP_AT_1X = 10.0
"""By custom, a 20x scan has 0.5 micrometres per pixel."""
MAX_DECODED_PX = 170_000_000
"""The most pixels that a file may make us decode at once: one tile, one strip or one plain image."""
MAX_TILES = 2**24
MAX_FINE_PIXELS = 2**26
_OVERHANG_PX = 2

TileIndex = tuple[int, int]
"""A tile's (row, column)."""


class Box(NamedTuple):
    """A rectangle of whole pixels; ``right`` and ``bottom`` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def clip(self, other: "Box") -> "Box":
        """Return the part that lies inside ``other``."""
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def scaled(self, factor: int) -> "Box":
        """Return the same box in pixels that are ``factor`` times smaller."""
        return Box(*(edge * factor for edge in self))

    def covering(self, factor: int) -> "Box":
        """Return the smallest box around this one in pixels that are ``factor`` times larger."""
        return Box(self.left // factor, self.top // factor, -(-self.right // factor), -(-self.bottom // factor))

    def shifted(self, x: int, y: int) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def grown(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def slices(self, within: "Box | None" = None) -> tuple[slice, slice]:
        """Index this box in an array that holds the pixels of ``within`` (by default, the whole image)."""
        x, y = (within.left, within.top) if within else (0, 0)
        return slice(self.top - y, self.bottom - y), slice(self.left - x, self.right - x)

    @staticmethod
    def of_tile(row: int, column: int, width: int, height: int) -> "Box":
        """Return one tile of an image that is cut into tiles of that size."""
        return Box(column * width, row * height, (column + 1) * width, (row + 1) * height)

    @staticmethod
    def around(boxes: Iterable["Box"]) -> "Box":
        """Return the smallest box that holds them all."""
        left, top, right, bottom = zip(*boxes, strict=True)
        return Box(min(left), min(top), max(right), max(bottom))

    def tiles(self, width: int, height: int) -> list["Box"]:
        """Cut the box into pieces of at most that size, row by row."""
        return [
            Box(x, y, x + width, y + height).clip(self)
            for y in range(self.top, self.bottom, height)
            for x in range(self.left, self.right, width)
        ]


def plausible_mpp(value: object) -> float | None:
    """Return a resolution that a microscope could have, or None: screen and print dpi often pose as one."""
    try:
        mpp = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return mpp if PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1] else None


def area_mm2(area_px: float, mpp: float) -> float:
    """Convert an area in level-0 pixels."""
    return area_px * (mpp / 1000) ** 2


@dataclass(frozen=True)
class Grid:
    """Square tiles of ``cell_px`` level-0 pixels, which need not be whole, laid over a slide from (0, 0)."""

    width: int
    height: int
    cell_px: float

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns. An overhang of under two pixels gets no further tile."""

        def count(extent_px: int) -> int:
            return max(1, math.floor((extent_px - _OVERHANG_PX) / self.cell_px) + 1)

        return count(self.height), count(self.width)

    def coarser(self, factor: int) -> "Grid":
        """Return the grid whose tiles each cover ``factor`` x ``factor`` of these."""
        return Grid(self.width, self.height, self.cell_px * factor)

    def box(self, tile: TileIndex, downsample: float = 1) -> Box:
        """Return a tile's pixels in the pyramid level with that downsample, to the nearest pixel."""
        row, column = tile
        side = self.cell_px / downsample
        return Box(round(column * side), round(row * side), round((column + 1) * side), round((row + 1) * side))

    def tiles_in(self, view: Box) -> Box:
        """Return the columns and rows of the tiles that a box of level-0 pixels touches."""
        first = (int(edge // self.cell_px) for edge in view[:2])
        last = (math.ceil(edge / self.cell_px) for edge in view[2:])
        return Box(*first, *last).clip(Box(0, 0, *self.shape[::-1]))

    def corners(self, tiles: ArrayLike) -> NDArray[np.float64]:
        """Return (left, top, right, bottom) of each (row, column), in slide coordinates, cut to the slide."""
        xy = np.asarray(tiles, dtype=np.float64).reshape(-1, 2)[:, ::-1]
        return np.minimum(np.hstack([xy, xy + 1]) * self.cell_px, [self.width, self.height] * 2)

    def centres(self, tiles: ArrayLike) -> NDArray[np.float64]:
        """Return the slide (x, y) in the middle of each (row, column)."""
        corners = self.corners(tiles)
        return (corners[:, :2] + corners[:, 2:]) / 2

    def mean_of(self, image: NDArray[Any], pixel_px: float) -> NDArray[np.float64]:
        """Average, over each tile, an image of the slide whose pixels are ``pixel_px`` level-0 pixels wide."""
        mean = image
        for axis, count in enumerate(self.shape):
            starts = np.minimum((np.arange(count) * self.cell_px / pixel_px).round().astype(int), image.shape[axis] - 1)
            lengths = np.maximum(np.diff(starts, append=image.shape[axis]), 1)
            mean = np.add.reduceat(mean, starts, axis, np.float32) / np.expand_dims(lengths, 1 - axis)
        return mean


def enlarged(values: NDArray[Any], factor: int) -> NDArray[Any]:
    """Repeat each element over a square of that side."""
    return values.repeat(factor, axis=0).repeat(factor, axis=1)


def highest_in_squares(values: NDArray[Any], side: int) -> NDArray[Any]:
    """Return the highest of each square of elements; of a mask, whether any is set. Those at the edge may be cut."""
    rows = np.fmax.reduceat(values, np.arange(0, values.shape[0], side), axis=0)
    return np.asarray(np.fmax.reduceat(rows, np.arange(0, values.shape[1], side), axis=1))


def group_tiles(selected: NDArray[np.bool_], side: int = BAG_TILES) -> list[list[TileIndex]]:
    """Gather the selected tiles by the square of ``side`` tiles that they lie in: by default, by bag."""
    groups: dict[TileIndex, list[TileIndex]] = {}
    for row, column in np.argwhere(selected).tolist():
        groups.setdefault((row // side, column // side), []).append((row, column))
    return [groups[key] for key in sorted(groups)]


def placement(pixel_px: float, mpp: float | None, origin: tuple[float, float] = (0, 0)) -> dict[str, Any]:
    """Return the napari layer arguments that lay an array on the slide.

    Each element covers ``pixel_px`` level-0 pixels, and the array's top-left corner is at slide ``origin``.
    """
    unit = mpp or 1.0
    return {
        "scale": (pixel_px * unit,) * 2,
        "translate": tuple((start + (pixel_px - 1) / 2) * unit for start in origin[::-1]),
        "units": ("um" if mpp else "pixel",) * 2,
    }


def slide_to_world(xy: ArrayLike, mpp: float | None) -> NDArray[np.float64]:
    """Convert slide (x, y) to napari's world (y, x)."""
    return (np.asarray(xy, dtype=np.float64)[..., ::-1] - 0.5) * (mpp or 1.0)


def world_to_slide(yx: ArrayLike, mpp: float | None) -> NDArray[np.float64]:
    """Convert napari's world (y, x) to slide (x, y)."""
    return np.asarray(yx, dtype=np.float64)[..., ::-1] / (mpp or 1.0) + 0.5
