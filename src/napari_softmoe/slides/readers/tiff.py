"""SVS, NDPI, SCN, Philips and generic TIFF, through tiffslide."""

import math
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries
from tiffslide import TiffSlide

from napari_softmoe.errors import SlideError
from napari_softmoe.geometry import Box
from napari_softmoe.slides.source import (
    RESCAN,
    Header,
    Pixels,
    check_tile,
    join_tiles,
    levels_of,
    not_brightfield,
    on_white,
    square_mpp,
)

_PLAIN_FORMATS = ("aperio", "generic-tiff", "tiff")


def check_series(path: Path, tiff: TiffFile, series: TiffPageSeries) -> None:
    """Refuse a TIFF image that is cut short, absurd or not 8-bit RGB, before any pixel is decoded."""
    size = tiff.filehandle.size
    if "Z" in series.axes or (series.ndim > 3 and "S" in series.axes):
        raise not_brightfield(path, "a z-stack or another stack of images")
    if series.dtype != np.uint8:
        raise not_brightfield(path, f"a {series.dtype} image, probably fluorescence")
    for level in series.levels:
        page = level.keyframe
        check_tile(path, page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip)
        if len(page.dataoffsets) < math.prod(page.chunked):
            raise SlideError(path, f"claims {page.imagewidth} x {page.imagelength} px but holds fewer", RESCAN)
        if np.add(page.dataoffsets, page.databytecounts).max() > size:
            raise SlideError(path, "is truncated: some of its tiles lie past the end of the file", RESCAN)
        page.nodata = 255  # tiles that were never scanned are glass
    # A cut file can still open, less its last levels: then its last directory points on, past the end.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    pointer = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(pointer) < tiff.tiff.offsetsize or int.from_bytes(pointer, "little" if tiff.byteorder == "<" else "big"):
        raise SlideError(path, "is truncated: its last images are missing", RESCAN)


def _decode_tile(page: TiffPage, row: int, column: int) -> Pixels:
    index, file = row * -(-page.imagewidth // page.tilewidth) + column, page.parent.filehandle
    if not page.dataoffsets[index] or not page.databytecounts[index]:  # never scanned
        return np.full((page.tilelength, page.tilewidth, 3), 255, np.uint8)
    with file.lock:
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
    tile: Any = page.decode(data, index, jpegtables=page.jpegtables)[0]
    return on_white(tile[0])


class TiffSource:
    """A TIFF whose pixels are stored as interleaved RGB."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as stack, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "hamamatsu-format")
            # tiffslide would take a path with "::" in it for a chain of URLs.
            self._slide = stack.enter_context(TiffSlide(stack.enter_context(path.open("rb"))))
            tiff = self._slide.ts_tifffile
            check_series(path, tiff, tiff.series[0])
            found = self._slide.properties
            series = tiff.series[found["tiffslide.series-index"]]
            check_series(path, tiff, series)
            if series.axes != "YXS" or series.keyframe.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
                raise not_brightfield(path, "made of separate channels, probably fluorescence")
            power = found.get("tiffslide.objective-power")
            self.header = Header(
                format=str(found.get("tiffslide.vendor") or "tiff").lower(),
                levels=levels_of(list(self._slide.level_dimensions)),
                mpp=square_mpp(found.get("tiffslide.mpp-x"), found.get("tiffslide.mpp-y")),
                magnification=float(power) if isinstance(power, int | float) else None,
                bounds_xy=(found.get("tiffslide.bounds-x") or 0, found.get("tiffslide.bounds-y") or 0),
            )
            # Threads race on a fresh slide until this has been touched.
            _ = self._slide.zarr_group
            # Where a level is just one page of tiles, decoding them directly takes a third of the time.
            pages = [level.keyframe for level in series.levels]
            plain = self.header.format in _PLAIN_FORMATS and all(page.is_tiled for page in pages)
            same = [(page.imagewidth, page.imagelength) for page in pages] == list(self._slide.level_dimensions)
            self._pages = pages if plain and same else []
            tiff.filehandle.set_lock(True)
            for page in self._pages:
                _ = page.decode  # its first use moves the file's position
            self.close = stack.pop_all().close

    def read(self, level: int, box: Box) -> Pixels:
        if self._pages:
            page = self._pages[level]
            return join_tiles(box, page.tilewidth, page.tilelength, partial(_decode_tile, page))
        # tiffslide wants level-0 coordinates, and rounds down when it divides them by its own downsample.
        scale = self._slide.level_downsamples[level]
        x, y = (math.ceil(edge * scale + (1e-6 if level else 0)) for edge in box[:2])
        pixels: Any = self._slide.read_region((x, y), level, (box.width, box.height), as_array=True)
        return on_white(pixels)
