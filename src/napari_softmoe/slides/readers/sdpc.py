"""SDPC, the format of Shengqiang scanners. Written from its published layout: no scanner's own file has been tried.

Of the patient block only the pointer to the next block is read, and the label and macro images are stepped over.
"""

import io
import math
import struct
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.source import RESCAN, Header, Level, Pixels, join_tiles, pixel_size, unsupported

MAX_TILE_PX = 4096
MAX_TILES = 2**24
_MAX_BLOCKS = 32
_HEADER = "<2s16xIq4xIIIIII18xdIq8xB"
_PICTURE = "<2s8xIII8xqf8xII"
_PICTURE_BYTES = 122
# Where each kind of block holds the position of the next: patient, label or macro, scanner, and picture.
_NEXT_IN_PATIENT = 6536
_NEXT_IN_BLOCK = {b"MI": 43, b"EI": 6}
_NEXT_IN_PICTURE = 30
_JPEG = 0
_BMP = 1
_HEVC = 4
_RGB_FROM_BT601 = (1.1644, 0, 1.5960, -222.92, 1.1644, -0.3918, -0.8130, 135.58, 1.1644, 2.0172, 0, -276.84)
"""Limited range: a row of factors for Y, Cb and Cr, and an offset, for each of red, green and blue."""


@dataclass(frozen=True)
class _Tiles:
    """Where a level's tiles are: tile ``i``, counted row by row, lies between ``edges[i]`` and ``edges[i + 1]``."""

    columns: int
    edges: NDArray[np.int64]


class SdpcSource:
    """An SDPC file. Every size that it states is checked against its length before anything is allocated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = path.stat().st_size
        self._seeking = threading.Lock()
        self._tiles: list[_Tiles] = []
        # Tiles do not line up with those that are scored, so neighbours share them.
        self._tile = lru_cache(12)(self._decode)
        with ExitStack() as stack:
            self._file = stack.enter_context(path.open("rb"))
            self.header = self._read_header()
            self.close = stack.pop_all().close

    def _require(self, condition: object, cause: str) -> None:
        if not condition:
            raise SlideError(self._path, cause, RESCAN)

    def _bytes(self, offset: int, count: int) -> bytes:
        self._require(0 <= offset <= self._size - count, "is truncated or damaged: it points past its own end")
        with self._seeking:
            self._file.seek(offset)
            return self._file.read(count)

    def _fields(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._bytes(offset, struct.calcsize(layout)))

    def _pointer(self, offset: int) -> int:
        return int(self._fields("<q", offset)[0])

    def _read_header(self) -> Header:
        self._require(self._bytes(0, 2) == b"SQ", "is not an SDPC slide")
        fields = self._fields(_HEADER, 0)[1:]
        length, size, patient, count, width, height, *tile, mpp, power, scanner, self._codec = fields
        self._tile_px = tile[0], tile[1]
        self._require(size <= self._size, f"is truncated: it has {self._size:,} of its {size:,} bytes")
        self._require(0 < min(tile) <= max(tile) <= MAX_TILE_PX, f"claims tiles of {tile[0]} x {tile[1]} px")
        self._require(0 < count <= _MAX_BLOCKS and width and height, "is damaged: its header describes no pyramid")
        if self._codec not in (_JPEG, _BMP, _HEVC):
            raise unsupported(self._path, f"uses codec {self._codec}, not JPEG, BMP or HEVC")
        if self._codec == _HEVC:
            self._av = _import_av(self._path)
        if patient:
            offset = self._pointer(length + _NEXT_IN_PATIENT)
        elif scanner:
            offset = self._pointer(scanner + _NEXT_IN_BLOCK[b"EI"])
        else:
            offset = length
        for _ in range(_MAX_BLOCKS):
            mark = self._bytes(offset, 2)
            if mark not in _NEXT_IN_BLOCK:
                break
            offset = self._pointer(offset + _NEXT_IN_BLOCK[mark])
        offset = self._pointer(offset + _NEXT_IN_PICTURE)  # past the thumbnail
        levels: list[Level] = []
        for _ in range(count):
            level, offset = self._read_level(offset, width, height, levels[-1].downsample if levels else 0)
            levels.append(level)
        return Header("sdpc", tuple(levels), pixel_size(mpp, None), float(power) or None)

    def _read_level(self, offset: int, width: int, height: int, finer: float) -> tuple[Level, int]:
        mark, count, columns, rows, following, scale, right, bottom = self._fields(_PICTURE, offset)
        self._require(mark == b"IF" and 0 < count == columns * rows <= MAX_TILES, "is damaged: a level is missing")
        stored = columns * self._tile_px[0], rows * self._tile_px[1]
        if finer:
            self._require(1e-7 < scale < 1 / finer, "is damaged: its levels are out of order")
            size = (
                min(math.ceil(side * scale), whole - padding)
                for side, whole, padding in zip((width, height), stored, (right, bottom), strict=True)
            )
            level = Level(next(size), next(size), 1 / scale)
        else:
            level = Level(width, height, 1.0)
        sizes = zip((width, height), (level.width, level.height), stored, self._tile_px, strict=True)
        fits = all(0 < own <= whole and abs(side / level.downsample - own) <= tile for side, own, whole, tile in sizes)
        self._require(fits, f"claims {width} x {height} px, which its tiles do not bear out")
        lengths = np.frombuffer(self._bytes(offset + _PICTURE_BYTES, 4 * count), "<u4")
        edges = offset + _PICTURE_BYTES + 4 * count + np.r_[0, lengths.cumsum(dtype=np.int64)]
        self._require(edges[-1] <= self._size, "is truncated: some of its tiles lie past the end of the file")
        self._tiles.append(_Tiles(columns, edges))
        return level, following

    def _decode(self, level: int, row: int, column: int) -> Pixels:
        tiles = self._tiles[level]
        width, height = self._tile_px
        start, end = tiles.edges[row * tiles.columns + column :][:2].tolist()
        if start == end:  # never scanned
            return np.full((height, width, 3), 255, np.uint8)
        self._require(end - start <= 8 * width * height + 2**17, "has a tile that is too long to be one")
        data = self._bytes(start, end - start)
        if self._codec != _HEVC:
            with Image.open(io.BytesIO(data), formats=["JPEG", "BMP"]) as image:
                self._require(image.size == self._tile_px, "has a tile of the wrong size")
                return np.asarray(image.convert("RGB"))
        decoder = self._av.CodecContext.create("hevc", "r")
        decoder.thread_count = 1
        decoder.options = {"max_pixels": str((width + 128) * (height + 128)), "err_detect": "explode"}
        (frame,) = decoder.decode(self._av.Packet(data)) + decoder.decode(None)
        self._require((frame.width, frame.height) == self._tile_px, "has a tile of the wrong size")
        self._require(frame.format.name in ("yuv420p", "yuvj420p"), "has a tile that is not 8-bit 4:2:0")
        # PyAV's own conversion keeps a pool of threads, for which a forked worker would wait for ever.
        planes = [
            Image.frombytes("L", (p.width, p.height), bytes(p), "raw", "L", p.line_size).resize(self._tile_px, 0)
            for p in frame.planes
        ]
        return np.asarray(Image.merge("RGB", planes).convert("RGB", _RGB_FROM_BT601))

    def read(self, level: int, box: Box) -> Pixels:
        return join_tiles(box, *self._tile_px, partial(self._tile, level))

    def gaps(self, level: int) -> list[Box]:
        """Every tile is stored with a header of its own, so a lost one fails to decode."""
        return []


def _import_av(path: Path) -> Any:
    try:
        import av
    except ImportError as error:
        remedy = "Install PyAV, which is the 'hevc' extra of napari-softmoe: pip install av."
        raise SlideError(path, "is compressed with HEVC, for which no decoder is installed", remedy) from error
    return av
