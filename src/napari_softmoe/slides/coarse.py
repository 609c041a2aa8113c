"""The coarse levels that a single-level or shallow file lacks, built piece by piece and cached on disk."""

import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from PIL import Image

from napari_softmoe.geometry import Box
from napari_softmoe.slides.source import Level, Pixels
from napari_softmoe.storage import cache_folder, locked, replacing_folder

STEP = 4
SMALL_PX = 2048
CACHE_BYTES = 20 * 2**30
_IN_MEMORY_PX = 1024 * 1024
_CHUNK = (256, 512, 3)
_PIECE = (4096, 256)  # wide and low, because a file of strips decodes whole rows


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


def _shrink(read_finer: Callable[[Box], Pixels], finer: Level, level: Level, target: Any) -> None:
    for piece in level.box.tiles(*_PIECE):
        pixels = read_finer(Box(*(edge * STEP for edge in piece)).clip(finer.box))
        target[piece.slices()] = np.asarray(Image.fromarray(pixels).reduce(STEP))


def _make_room(folder: Path) -> None:
    """Delete the levels that were opened longest ago, once the cache is over its limit."""
    total = 0
    for cached in sorted(folder.glob("[!.]*"), key=lambda path: path.stat().st_mtime, reverse=True):
        total += sum(file.stat().st_size for file in cached.iterdir())
        if total > CACHE_BYTES:
            shutil.rmtree(cached, ignore_errors=True)


def coarse_level(read_finer: Callable[[Box], Pixels], finer: Level, level: Level, key: Callable[[], str]) -> Any:
    """Return ``level`` as an array, made from the next finer one. ``key`` names the slide's content."""
    shape = (level.height, level.width, 3)
    if finer.width * finer.height <= STEP**2 * _IN_MEMORY_PX and finer.downsample == 1:
        pixels = np.empty(shape, np.uint8)
        _shrink(read_finer, finer, level, pixels)
        return pixels
    path = cache_folder("levels") / f"{key()}-{level.width}"
    with locked(path, wait_s=-1):
        if not path.exists():
            _make_room(path.parent)
            with replacing_folder(path) as scratch:
                target = zarr.create_array(
                    scratch, shape=shape, dtype="uint8", chunks=_CHUNK, fill_value=255, zarr_format=2
                )
                _shrink(read_finer, finer, level, target)
        path.touch()
    return zarr.open_array(path, mode="r")
