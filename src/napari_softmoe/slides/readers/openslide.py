"""DICOM, MIRAX and Ventana, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide

from napari_softmoe.geometry import Box
from napari_softmoe.slides.source import Header, Pixels, levels_of, on_white, square_mpp


def _entry_file(path: Path) -> Path:
    """OpenSlide opens one file, and finds the rest of the slide beside it."""
    if not path.is_dir():
        return path
    if (path / "Slidedat.ini").exists():
        return path.with_name(f"{path.name}.mrxs")
    return max((file for file in path.iterdir() if file.suffix.lower() == ".dcm"), key=lambda f: f.stat().st_size)


class OpenSlideSource:
    """Whatever OpenSlide opens."""

    def __init__(self, path: Path) -> None:
        self._file = _entry_file(path)
        self._slide = openslide.OpenSlide(self._file)
        found = self._slide.properties
        self._downsamples = self._slide.level_downsamples
        self.header = Header(
            format=found["openslide.vendor"],
            levels=levels_of(list(self._slide.level_dimensions)),
            mpp=square_mpp(found.get("openslide.mpp-x"), found.get("openslide.mpp-y")),
            magnification=float(found.get("openslide.objective-power", 0)) or None,
            bounds_xy=(int(found.get("openslide.bounds-x", 0)), int(found.get("openslide.bounds-y", 0))),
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

    def close(self) -> None:
        self._slide.close()
