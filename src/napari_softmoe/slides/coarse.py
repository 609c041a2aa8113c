"""The coarse levels that a single-level or shallow file lacks, built piece by piece and cached on disk."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.source import Level, Pixels, is_unreadable, join_tiles

STEP = 4
SMALL_PX = 2048
CACHE = Cache("levels", limit_gb=20)
_IN_MEMORY_PX = 1024 * 1024
_PIECE = (2048, 256)  # wide and low, because a file of strips decodes whole rows
_PIECES_IN_MEMORY = 16


def complete_pyramid(stored: Sequence[Level]) -> list[tuple[Level, int | None]]:
    """Add levels until no step is over eightfold and the last is small. Each comes with its index in the file."""
    pyramid: list[tuple[Level, int | None]] = []
    for index, level in enumerate(stored):
        pyramid.append((level, index))
        while (
            stored[index + 1].downsample / level.downsample > 2.01 * STEP
            if index + 1 < len(stored)
            else max(level.width, level.height) > SMALL_PX
        ):
            level = Level(math.ceil(level.width / STEP), math.ceil(level.height / STEP), level.downsample * STEP)
            pyramid.append((level, None))
    return pyramid


class CoarseLevel:
    """A level that is made from the next finer one. A piece that the cache has lost is made again when it is read.

    ``key`` names the slide's content. A small level is kept in memory only, and never asks for it.
    """

    def __init__(self, read_finer: Callable[[Box], Pixels], finer: Level, level: Level, key: Callable[[], str]) -> None:
        self._read_finer = read_finer
        self._finer = finer
        self._level = level
        self._key = key
        self._recent = lru_cache(_PIECES_IN_MEMORY)(self._load)
        self._loading: dict[tuple[int, int], threading.Lock] = {}

    def read(self, box: Box) -> Pixels:
        """Return the pixels of a box that lies inside the level."""
        return join_tiles(box, *_PIECE, self._piece)

    def _piece(self, row: int, column: int) -> Pixels:
        with self._loading.setdefault((row, column), threading.Lock()):
            return self._recent(row, column)

    def _load(self, row: int, column: int) -> Pixels:
        if self._level.width * self._level.height <= _IN_MEMORY_PX:
            return self._shrink(row, column)
        key = f"{self._key()}-{self._level.width}-{row}-{column}"
        pixels = CACHE.get(key)
        if pixels is None:
            pixels = self._shrink(row, column)
            # The file may be whole, and only its drive away for a moment.
            if not is_unreadable(pixels).any():
                CACHE.put(key, pixels)
        return pixels

    def _shrink(self, row: int, column: int) -> Pixels:
        box = Box.of_tile(row, column, *_PIECE).scaled(STEP)
        return np.asarray(Image.fromarray(self._read_finer(box.clip(self._finer.box))).reduce(STEP))
