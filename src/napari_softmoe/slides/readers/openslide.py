"""DICOM, MIRAX, Ventana and a few rarer formats, through OpenSlide."""

import re
from pathlib import Path

import numpy as np
import openslide

from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.dicom import is_dicom, is_uncompressed, is_whole_slide_image, series_files, why_not_opened
from napari_softmoe.slides.files import is_mirax
from napari_softmoe.slides.source import Header, Pixels, levels_of, on_white, pixel_size, unsupported, zero_rows

_BEYOND_OPENSLIDE = re.compile(r"unsupported|unrecognized|not supported|bad direction", re.IGNORECASE)
_STRIP_PX = 512


def _entry_file(path: Path) -> Path:
    """OpenSlide opens one file, and finds the rest of the slide beside it."""
    if not path.is_dir():
        return path
    if is_mirax(path):
        return path.with_name(f"{path.name}.mrxs")
    return series_files(path)[0]


def _open(path: Path, file: Path) -> openslide.OpenSlide:
    """Tell a variant that OpenSlide does not know from a damaged file."""
    try:
        return openslide.OpenSlide(file)
    except openslide.OpenSlideError as error:
        if is_dicom(file) and not is_whole_slide_image(file):
            raise unsupported(path, "is DICOM of another kind than a whole-slide image") from error
        if is_dicom(file) and (reason := why_not_opened(path, file)):
            raise reason from error
        if is_dicom(file) or isinstance(error, openslide.OpenSlideUnsupportedFormatError):
            raise
        if _BEYOND_OPENSLIDE.search(str(error)):
            maker = openslide.OpenSlide.detect_format(file)
            raise unsupported(path, f"is a variant of the {maker} format") from error
        raise


class OpenSlideSource:
    """Whatever OpenSlide opens."""

    def __init__(self, path: Path) -> None:
        self._file = _entry_file(path)
        self._slide = _open(path, self._file)
        profile = self._slide.color_profile
        found = self._slide.properties
        self._downsamples = self._slide.level_downsamples
        self.header = Header(
            format=found["openslide.vendor"],
            levels=levels_of(list(self._slide.level_dimensions)),
            pixel_um=pixel_size(found.get("openslide.mpp-x"), found.get("openslide.mpp-y")),
            magnification=float(found.get("openslide.objective-power", 0)) or None,
            bounds_xy=(int(found.get("openslide.bounds-x", 0)), int(found.get("openslide.bounds-y", 0))),
            icc_profile=profile.tobytes() if profile else None,
        )

    def read(self, level: int, box: Box) -> Pixels:
        origin = round(box.left * self._downsamples[level]), round(box.top * self._downsamples[level])
        try:
            image = self._slide.read_region(origin, level, (box.width, box.height))
        except openslide.OpenSlideError:
            # One bad tile spoils a handle for good, and for every thread. A private one tells whose tile it was.
            self._slide = openslide.OpenSlide(self._file)
            with openslide.OpenSlide(self._file) as private:
                image = private.read_region(origin, level, (box.width, box.height))
        return on_white(np.asarray(image))

    def gaps(self, level: int) -> list[Box]:
        """OpenSlide fails on a part whose file is missing or cut short. Only uncompressed DICOM can hide zeros."""
        if not is_uncompressed(self._file):
            return []
        strips = self.header.levels[level].box.tiles(_STRIP_PX, _STRIP_PX)
        return [gap for strip in strips for gap in zero_rows(self.read(level, strip), strip)]

    def close(self) -> None:
        self._slide.close()
