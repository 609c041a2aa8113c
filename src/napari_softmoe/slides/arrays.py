"""A level of a slide as a Zarr array, whose chunks are read from the slide when they are asked for."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import zarr
from zarr.core.buffer import Buffer, default_buffer_prototype
from zarr.storage import MemoryStore

from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.source import Level, Pixels

CHUNK_PX = 256
_KEPT_CHUNKS = 384
"""For all slides together: several screenfuls, so that a pan decodes only what comes into view."""
Read = Callable[[Box], Pixels]


@lru_cache(_KEPT_CHUNKS)
def _chunk(read: Read, row: int, column: int) -> Buffer:
    pixels = read(Box.of_tile(row, column, CHUNK_PX, CHUNK_PX))
    return default_buffer_prototype().buffer.from_bytes(pixels.tobytes())


@cache
def _readers(process: int) -> ThreadPoolExecutor:
    """Not Zarr's own threads: a slide that is itself a Zarr needs those to be read. A forked process has none."""
    return ThreadPoolExecutor(os.cpu_count(), "chunk")


class _SlideStore(MemoryStore):
    """It holds the array's metadata, and makes up the chunks."""

    def __init__(self, metadata: dict[str, Buffer], read: Read) -> None:
        super().__init__(metadata, read_only=True)
        self._read = read

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        if not key.startswith("c/"):
            return await super().get(key, prototype, byte_range)
        row, column = map(int, key.split("/")[1:3])
        return await asyncio.get_running_loop().run_in_executor(_readers(os.getpid()), _chunk, self._read, row, column)


def level_array(level: Level, read: Read) -> Any:
    """Return a read-only array of (rows, columns, 3). ``read`` must pad what lies outside the level."""
    metadata: dict[str, Buffer] = {}
    shape = level.height, level.width, 3
    zarr.create_array(
        MemoryStore(metadata), shape=shape, chunks=(CHUNK_PX, CHUNK_PX, 3), dtype="uint8", compressors=None
    )
    return zarr.open_array(_SlideStore(metadata, read), mode="r")
