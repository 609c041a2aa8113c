"""Every kind of TIFF but Ventana's and Trestle's, whose tiles overlap, through tifffile."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.readers.channels import Alpha, Samples, interpret
from napari_softmoe.slides.readers.tiff_layouts import TiffScene, tiff_scenes
from napari_softmoe.slides.readers.tiff_pages import VIPS_JPEG2000, TiffLevel
from napari_softmoe.slides.source import RESCAN, Pixels, join_tiles, not_brightfield, read_padded, unsupported

_ALPHA: dict[int, Alpha] = {EXTRASAMPLE.ASSOCALPHA: "premultiplied", EXTRASAMPLE.UNASSALPHA: "straight"}
_STRIPS_IN_MEMORY_PX = 2**24
_SAME_COLOUR = 12
_opening = threading.local()
# tifffile's complaints quote descriptions, which may hold patient details. Other callers still get them.
logging.getLogger("tifffile").addFilter(lambda _: not getattr(_opening, "now", False))


@contextmanager
def _quietly() -> Iterator[None]:
    _opening.now = True
    try:
        yield
    finally:
        _opening.now = False


def has_overlapping_tiles(path: Path) -> bool:
    """Tell the TIFFs that OpenSlide must stitch."""
    with _quietly(), TiffFile(path) as tiff:
        return not tiff.is_ome and (tiff.is_bif or tiff.pages.first.software.startswith("MedScan"))


def _check_last_directory(path: Path, tiff: TiffFile) -> None:
    """A cut file can still open, less its last levels: then its last directory points on, past the end."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    pointer = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(pointer) < tiff.tiff.offsetsize or any(pointer):
        raise SlideError(path, "is truncated: its last images are missing", RESCAN)


def _samples_of(path: Path, tiff: TiffFile, scene: TiffScene, coarsest: TiffLevel) -> Samples:
    page = coarsest.page
    declared_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        raise unsupported(path, f"stores its colours as {PHOTOMETRIC(page.photometric).name}, not as RGB")
    if not declared_rgb and not (tiff.is_ome or tiff.is_imagej):
        raise not_brightfield(path, "grey or made of separate channels, probably fluorescence")
    alpha = _ALPHA.get(page.extrasamples[0]) if declared_rgb and page.extrasamples else None
    count = coarsest.sample_count
    return interpret(
        path, count, page.dtype, coarsest.probe, declared_rgb=declared_rgb, channels=scene.channels, alpha=alpha
    )


class TiffSource:
    """One scene of a TIFF."""

    @staticmethod
    def count_scenes(path: Path) -> int:
        with _quietly(), TiffFile(path) as tiff:
            return len(tiff_scenes(tiff))

    def __init__(self, path: Path, scene: int = 1) -> None:
        with ExitStack() as stack, _quietly():
            tiff = stack.enter_context(TiffFile(path))
            _check_last_directory(path, tiff)
            found = tiff_scenes(tiff)[scene - 1]
            if found.stack:
                raise not_brightfield(path, "a z-stack or another stack of images")
            self.header = found.header
            self._origin_xy = found.origin_xy
            self._levels = [TiffLevel(path, pages) for pages in found.pages]
            self._detect_ycbcr()
            self._samples = _samples_of(path, tiff, found, self._levels[-1])
            # Neighbouring reads share their strips, and one strip may be the whole image.
            full = self._levels[0]
            strips = max(len(self._levels), _STRIPS_IN_MEMORY_PX // (full.piece_width * full.piece_height))
            self._recent_strip = lru_cache(strips)(self._piece)
            self._decoding_strip = threading.Lock()
            if full.page.compression == VIPS_JPEG2000 and full.ycbcr and not self._levels_agree():
                self.header = replace(self.header, levels=self.header.levels[:1])
            self._files = stack.pop_all()

    def _detect_ycbcr(self) -> None:
        verdicts: dict[tuple[int, int], bool] = {}
        for level in self._levels:
            coding = level.page.compression, level.page.photometric
            if coding not in verdicts:
                verdicts[coding] = level.leaves_ycbcr(aperio=self.header.format == "aperio")
            level.ycbcr = verdicts[coding]

    def _levels_agree(self) -> bool:
        """Some releases of vips convert to YCbCr once more for each level, which leaves only the first one right."""
        if len(self._levels) == 1:
            return True
        full = self._levels[0]
        box = full.piece_box(*full.largest_piece)
        second = self.header.levels[1]
        smaller = Box(*(math.ceil(edge / second.downsample) for edge in box)).clip(second.box)
        difference = self.read(0, box).mean((0, 1)) - self.read(1, smaller).mean((0, 1))
        return bool(abs(difference).max() < _SAME_COLOUR)

    def _piece(self, level: int, row: int, column: int) -> Pixels:
        own = self._levels[level]
        stored = own.piece(row, column)
        if stored is None:  # never scanned
            return np.full((own.piece_height, own.piece_width, 3), 255, np.uint8)
        return self._samples.to_rgb(stored)

    def _strip(self, level: int, row: int, column: int) -> Pixels:
        with self._decoding_strip:
            return self._recent_strip(level, row, column)

    def _origin(self, level: int) -> tuple[int, int]:
        x, y = (round(edge / self.header.levels[level].downsample) for edge in self._origin_xy)
        return x, y

    def gaps(self, level: int) -> list[Box]:
        x, y = self._origin(level)
        return [gap.shifted(x, y) for gap in self._levels[level].gaps()]

    def read(self, level: int, box: Box) -> Pixels:
        own = self._levels[level]
        piece = partial(self._piece if own.page.is_tiled else self._strip, level)
        read_inside = partial(join_tiles, width=own.piece_width, height=own.piece_height, decode=piece)
        x, y = self._origin(level)
        return read_padded(box.shifted(-x, -y), own.box, read_inside)

    def close(self) -> None:
        self._recent_strip.cache_clear()
        self._files.close()
