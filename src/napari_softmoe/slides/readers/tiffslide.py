"""TIFFs as tiffslide describes them, and on request as it decodes them."""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import tiffslide

from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.source import Header, Pixels, levels_of, pixel_size


def describe(slide: tiffslide.TiffSlide) -> Header:
    found = slide.properties
    return Header(
        format=str(found["tiffslide.vendor"] or "tiff").lower(),
        levels=levels_of(list(slide.level_dimensions)),
        pixel_um=pixel_size(found["tiffslide.mpp-x"], found["tiffslide.mpp-y"]),
        magnification=float(found["tiffslide.objective-power"] or 0) or None,
        bounds_xy=(int(found["tiffslide.bounds-x"] or 0), int(found["tiffslide.bounds-y"] or 0)),
    )


@contextmanager
def opened(path: Path) -> Iterator[tiffslide.TiffSlide]:
    # tiffslide would take "::" in a name for a chain of file systems.
    with path.open("rb") as stream, tiffslide.TiffSlide(stream) as slide:
        yield slide


class TiffSlideSource:
    """The first scene of whatever tiffslide opens. It shows missing tiles as black, and so knows of no gaps."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            self._slide = stack.enter_context(opened(path))
            self.header = describe(self._slide)
            self._reading = threading.Lock()
            self.close = stack.pop_all().close

    def read(self, level: int, box: Box) -> Pixels:
        x, y = (math.ceil(edge * self._slide.level_downsamples[level]) for edge in box[:2])
        with self._reading:
            return np.asarray(self._slide.read_region((x, y), level, (box.width, box.height)).convert("RGB"))

    def gaps(self, level: int) -> list[Box]:
        return []
