"""PNG, JPEG and BMP fields. Their dpi says nothing about tissue, so their mpp is always unknown."""

import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.source import Header, Pixels, check_tile, levels_of, not_brightfield, on_white, zero_rows


def _open(path: Path) -> Image.Image:
    """`check_tile` sets the limit of size, so Pillow need not warn below it."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path, formats=["PNG", "JPEG", "BMP"])


class PlainSource:
    """An image that is decoded whole, on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _open(path) as image:
            check_tile(path, *image.size)
            if image.mode not in ("RGB", "RGBA", "P", "CMYK"):
                raise not_brightfield(path, "a single-channel image")
            profile = image.info.get("icc_profile")
            self.header = Header(str(image.format).lower(), levels_of([image.size]), icc_profile=profile)

    @cached_property
    def _pixels(self) -> Pixels:
        with _open(self._path) as image:
            return on_white(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))

    def read(self, level: int, box: Box) -> Pixels:
        return self._pixels[box.slices()].copy()

    def gaps(self, level: int) -> list[Box]:
        """Of these formats only BMP is uncompressed, and so decodes zeros without complaint."""
        return zero_rows(self._pixels, self.header.levels[0].box) if self.header.format == "bmp" else []

    def close(self) -> None:
        self.__dict__.pop("_pixels", None)
