"""Zeiss CZI, through Zeiss's own library. Labels and previews are attachments, which are never read."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import ElementTree
from numpy.typing import NDArray

from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.readers.channels import interpret, probe_level
from napari_softmoe.slides.readers.units import micrometres
from napari_softmoe.slides.source import Header, Level, Pixels, not_brightfield, pixel_size, unsupported

_DTYPES = {"Bgr24": np.uint8, "Bgr48": np.uint16}
_WHITE = (1.0, 1.0, 1.0)
_BLACK = (0.0, 0.0, 0.0)


def _open(path: Path) -> Any:
    try:
        from pylibCZIrw import czi
    except ImportError as error:
        remedy = "Install the 'czi' extra of napari-softmoe: pip install pylibCZIrw."
        raise unsupported(path, "is a Zeiss CZI file without its reader", remedy) from error
    return czi.open_czi(str(path))


def _scenes(document: Any) -> list[tuple[int | None, Any]]:
    """Return each scene's index and rectangle. A file need not have the dimension of scenes."""
    found = sorted(document.scenes_bounding_rectangle_no_pyramid.items())
    return found or [(None, document.total_bounding_rectangle_no_pyramid)]


def _downsamples(document: Any) -> list[int]:
    """Return the scales of the stored pyramid."""
    found = {1}

    def note(_: int, block: Any) -> bool:
        # A block at the edge is too narrow to tell its scale.
        if block.physicalSize.w >= 64:
            found.add(round(block.logicalRect.w / block.physicalSize.w))
        return True

    document.enumerate_subblocks(note)
    return sorted(found)


def _gamma(about: Any) -> float:
    """Zeiss's cameras store linear light, and ZEN shows it through a gamma, usually of 0.45."""
    stated = float(about.findtext(".//DisplaySetting/Channels/Channel/Gamma") or 1)
    return stated if 0 < stated < np.inf else 1.0


class CziSource:
    """One scene of a CZI file."""

    @staticmethod
    def count_scenes(path: Path) -> int:
        with _open(path) as document:
            return len(_scenes(document))

    def __init__(self, path: Path, scene: int = 1) -> None:
        with ExitStack() as stack:
            self._document = document = stack.enter_context(_open(path))
            self._scene, self._area = _scenes(document)[scene - 1]
            kinds = list(document.pixel_types.values())
            if len(kinds) != 1 or kinds[0] not in _DTYPES:
                raise not_brightfield(path, "grey or made of separate channels, probably fluorescence")
            if any(end - start > 1 for axis, (start, end) in document.total_bounding_box.items() if axis not in "XY"):
                raise not_brightfield(path, "a z-stack or another stack of images")
            about = ElementTree.fromstring(document.raw_metadata)
            sizes = [micrometres(about.findtext(f".//Scaling/Items/Distance[@Id='{a}']/Value"), "m") for a in "XY"]
            width, height = self._area.w, self._area.h
            steps = [step for step in _downsamples(document) if step <= min(width, height)]
            levels = tuple(Level(width // step, height // step, float(step)) for step in steps)
            self.header = Header("czi", levels, pixel_size(*sizes))
            probe = partial(probe_level, levels[-1], partial(self._read_stored, -1, background=_BLACK))
            self._samples = interpret(path, 3, _DTYPES[kinds[0]], probe, declared_rgb=True, gamma=_gamma(about))
            self.close = stack.pop_all().close

    def _read_stored(self, level: int, box: Box, background: tuple[float, float, float] = _WHITE) -> NDArray[Any]:
        step = int(self.header.levels[level].downsample)
        area = (self._area.x + box.left * step, self._area.y + box.top * step, box.width * step, box.height * step)
        # The library rounds the size down, so a third must be a hair over a third.
        zoom = 1.0 if step == 1 else (1 + 1e-6) / step
        bgr = self._document.read(roi=area, scene=self._scene, zoom=zoom, background_pixel=background)
        return np.asarray(bgr[: box.height, : box.width, ::-1])

    def read(self, level: int, box: Box) -> Pixels:
        return np.ascontiguousarray(self._samples.to_rgb(self._read_stored(level, box)))

    def gaps(self, level: int) -> list[Box]:
        """The list of tiles stands at the file's end, so a partial copy does not open."""
        return []
