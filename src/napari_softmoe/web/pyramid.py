"""A slide as the browser asks for it: JPEG tiles, at resolutions that halve from one level to the next."""

import io
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_softmoe.core.geometry import Box, highest_in_squares
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

TILE_PX = 512
_JPEG_QUALITY = 80
_OVERVIEW_MPP = 8.0
_GLASS_DARKEST = 190
_GLASS_TINT = 14
_SPECK = 24
_FAINT = 10
_FAINT_SHARE = 0.01
"""Glass has no pixel that differs from the rest by a speck, and under this share that differ faintly."""


class Tile(NamedTuple):
    """Level 0 is the finest."""

    level: int
    column: int
    row: int

    @property
    def name(self) -> str:
        return f"{self.level}/{self.column}_{self.row}"


def _is_glass(pixels: Pixels) -> bool:
    """Glass is pale, grey and even. The tissue finder is not asked: a rater must be able to see what it has missed."""
    colour = np.median(pixels, (0, 1))
    if colour.min() < _GLASS_DARKEST or np.ptp(colour) > _GLASS_TINT:
        return False
    deviation = abs(pixels - colour).max(-1)
    return bool(deviation.max() < _SPECK and (deviation > _FAINT).mean() < _FAINT_SHARE)


@dataclass(frozen=True)
class Pyramid:
    """Each pixel of its finest level covers ``downsample`` level-0 pixels of the slide. The coarsest is one tile."""

    slide: Slide
    downsample: float = 1.0

    @property
    def width(self) -> int:
        return math.ceil(self.slide.width / self.downsample)

    @property
    def height(self) -> int:
        return math.ceil(self.slide.height / self.downsample)

    @property
    def levels(self) -> int:
        return 1 + max(0, math.ceil(math.log2(max(self.width, self.height) / TILE_PX)))

    def _box(self, tile: Tile) -> Box:
        """Return a tile's pixels within its level."""
        whole = Box(0, 0, self.width, self.height).covering(2**tile.level)
        return Box(tile.column, tile.row, tile.column + 1, tile.row + 1).scaled(TILE_PX).clip(whole)

    def has(self, tile: Tile) -> bool:
        return tile.level < self.levels and not self._box(tile).empty

    def pixels(self, tile: Tile) -> Image.Image:
        box = self._box(tile)
        downsample = self.downsample * 2**tile.level
        level = self.slide.level_for(downsample)
        left, top, right, bottom = (edge * downsample / self.slide.downsamples[level] for edge in box)
        around = Box(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
        read = Image.fromarray(self.slide.read_for_display(level, around))
        exact = left - around.left, top - around.top, right - around.left, bottom - around.top
        return read.resize((box.width, box.height), Image.Resampling.BICUBIC, exact, reducing_gap=1.0)

    def worth_keeping(self) -> list[NDArray[np.bool_]]:
        """Mark, for each level, the tiles that show more than the coarser levels do. The others are glass."""
        mpp = self.slide.require_mpp()
        overview, overview_px = self.slide.overview(_OVERVIEW_MPP / mpp)
        side = TILE_PX * self.downsample / overview_px
        finest = np.zeros((math.ceil(self.height / TILE_PX), math.ceil(self.width / TILE_PX)), bool)
        for row, column in np.ndindex(finest.shape):
            under = (slice(max(0, int(at * side) - 1), int((at + 1) * side) + 2) for at in (row, column))
            pixels = overview[tuple(under)]
            finest[row, column] = not pixels.size or not _is_glass(pixels)
        levels = [highest_in_squares(finest, 2**level) for level in range(self.levels)]
        for level, kept in enumerate(levels):
            if level == self.levels - 1 or mpp * self.downsample * 2**level >= _OVERVIEW_MPP:
                levels[level] = np.ones_like(kept)
        return levels


def as_jpeg(pixels: Image.Image) -> bytes:
    """Encode pixels alone, so that nothing of the file's metadata goes with them."""
    stream = io.BytesIO()
    pixels.save(stream, "JPEG", quality=_JPEG_QUALITY)
    return stream.getvalue()
