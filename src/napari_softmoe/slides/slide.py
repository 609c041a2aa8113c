"""`open_slide`, and the `Slide` that it returns."""

import io
import os
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from napari_softmoe.core.errors import Need, SlideError, UsageError
from napari_softmoe.core.geometry import MPP_AT_1X, PLAUSIBLE_MPP, Box, plausible_mpp
from napari_softmoe.core.storage import refuse_url
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.coarse import CoarseLevel, complete_pyramid
from napari_softmoe.slides.icc import to_screen
from napari_softmoe.slides.readers.choice import open_source
from napari_softmoe.slides.source import (
    MAX_SIDE_PX,
    RESCAN,
    UNREADABLE_RGB,
    Pixels,
    Source,
    as_slide_error,
    read_padded,
)

if TYPE_CHECKING:
    import dask.array

READING_REVISION = 2
"""Part of the key of whatever is made from pixels: raise it when a reader gives other pixels for the same file."""
_USUAL_MPPS = "A 40x scan has about 0.25, and a 20x scan about 0.5."
_OVERVIEW_PIECE_PX = 2048
_NOTEBOOK_PX = 600


class Slide:
    """A lazy RGB pyramid. Threads may share it, and it can be pickled or forked: each process opens the file anew.

    Attributes
    ----------
    address
        What opens this slide again, in any process.
    path, scene
        The file or folder, and which of its scanned areas this is, from 1.
    mpp
        Micrometres per level-0 pixel, or None when the file does not say so plausibly.
    width, height
        The size of level 0, in pixels.
    downsamples
        Level-0 pixels per pixel, for each of `levels`.
    """

    def __init__(self, path: Path, mpp: float | None = None, reader: str | None = None, scene: int = 1) -> None:
        self.address = SlideAddress(path, scene, mpp, reader)
        self.path = path
        self.scene = scene
        self.reader = reader
        self._pid: int | None = None
        self.header = self._source().header
        self.width = self.header.levels[0].width
        self.height = self.header.levels[0].height
        if max(self.width, self.height) > MAX_SIDE_PX:
            cause = f"claims {self.width} x {self.height} px, over the limit of {MAX_SIDE_PX:,} px a side"
            raise SlideError(path, cause, RESCAN)
        self.mpp = mpp or self.header.mpp
        self.pyramid, self._stored = zip(*complete_pyramid(self.header.levels), strict=True)
        self.downsamples: list[float] = [level.downsample for level in self.pyramid]

    def __reduce__(self) -> tuple[Any, ...]:
        return Slide, (self.path, self.mpp, self.reader, self.scene)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Slide({self.id!r}, {self.width} x {self.height} px, mpp={self.mpp})"

    def _repr_png_(self) -> bytes:
        """Show the slide in a notebook."""
        pixels, _ = self.overview(max(self.width, self.height) / _NOTEBOOK_PX)
        picture = Image.fromarray(pixels)
        picture.thumbnail((_NOTEBOOK_PX, _NOTEBOOK_PX))
        stream = io.BytesIO()
        picture.save(stream, "PNG")
        return stream.getvalue()

    def _source(self) -> Source:
        # A handle inherited through fork shares its file position with the parent, and gives wrong pixels silently.
        if self._pid != os.getpid():
            with as_slide_error(self.path, "is damaged, truncated or not a slide"):
                self._open = open_source(self.path, self.scene, self.reader)
            self._release = weakref.finalize(self, self._open.close)
            self._built: dict[int, CoarseLevel] = {}
            self._pid = os.getpid()
        return self._open

    def close(self) -> None:
        """Release the file. A later read opens it again."""
        self._pid = None
        self._release()

    @property
    def id(self) -> str:
        """The file name less its slide extension; after the first scene, with ``_scene2`` and so on."""
        return self.address.id

    @property
    def bounds_xy(self) -> tuple[int, int]:
        """Where the scanned area starts. QuPath counts its coordinates from there."""
        return self.header.bounds_xy

    @cached_property
    def fingerprint(self) -> str:
        """A hash of samples of the content, by which heatmaps, regions and models know this slide."""
        return self.address.fingerprint()

    @cached_property
    def content_key(self) -> str:
        """A hash of every byte, which tells a damaged copy from a whole one. An unchanged file is read only once."""
        return self.address.content_key()

    @property
    def identity(self) -> dict[str, Any]:
        """What a heatmap records of its slide."""
        sizes = {"width": self.width, "height": self.height, "mpp": self.require_mpp(), "bounds_xy": self.bounds_xy}
        return {"slide": self.id, "fingerprint": self.fingerprint, "content_key": self.content_key, **sizes}

    @cached_property
    def gaps(self) -> dict[int, list[Box]]:
        """For each level that the file stores, the parts that it leaves out, in that level's own pixels."""
        with as_slide_error(self.path, "cannot be read"):
            return {level: self._source().gaps(index) for level, index in enumerate(self._stored) if index is not None}

    @property
    def has_gaps(self) -> bool:
        return any(self.gaps.values())

    @property
    def warnings(self) -> list[str]:
        """Doubts about the slide that do not stop the work."""
        if not self.header.square:
            return [f"{self.path}: {self._not_square}, so shapes are stretched and areas are inexact."]
        if self.mpp is None and self.header.conflicting_mpp:
            return [f"{self.path}: {self._two_resolutions}, so its resolution counts as unknown."]
        power = None if self.header.conflicting_mpp else self.header.magnification
        if self.mpp and power and not 0.6 < self.mpp * power / MPP_AT_1X < 1.6:
            return [
                f"{self.path}: {power:g}x usually means about {MPP_AT_1X / power:.2f} µm per pixel, but "
                f"{self.mpp:.3g} is in use. Check the scanner's resolution, and give it yourself if this one is wrong."
            ]
        return []

    @property
    def _not_square(self) -> str:
        across, down = self.header.pixel_um or (0, 0)
        return f"has pixels of {across:.4g} x {down:.4g} µm, which are not square, so one size for both stretches it"

    @property
    def _two_resolutions(self) -> str:
        stated, _ = self.header.pixel_um or (0, 0)
        other = self.header.conflicting_mpp
        return f"gives two resolutions that disagree, {stated:.4g} and {other:.4g} µm per pixel (mpp)"

    def require_mpp(self) -> float:
        """Return the resolution, or say why it is not known and what to do."""
        if self.mpp is not None:
            return self.mpp
        give = "--mpp, or the mpp column of cohort.csv"
        if self.header.conflicting_mpp:
            cause = f"{self._two_resolutions}. If it was shrunk after scanning, the larger is likely right"
            raise SlideError(self.address, cause, f"Give the right one: {give}.", Need.RESOLUTION)
        if self.header.square:
            remedy = f"Give the micrometres per pixel: {give}. {_USUAL_MPPS}"
            cause = "does not state a plausible resolution in µm per pixel (mpp), and scores depend on it"
            raise SlideError(self.address, cause, remedy, Need.RESOLUTION)
        remedy = f"Export it with square pixels. Or accept the stretch, and give one size: {give}."
        raise SlideError(self.address, self._not_square, remedy, Need.RESOLUTION)

    @cached_property
    def _to_screen(self) -> Callable[[Pixels], Pixels] | None:
        return to_screen(self.header.icc_profile)

    @property
    def has_icc(self) -> bool:
        """Whether the file has a usable ICC profile. Only viewing may apply it; scoring never does."""
        return self._to_screen is not None

    def on_screen(self, pixels: Pixels) -> Pixels:
        """Convert pixels of this slide to sRGB through its ICC profile, if it has one."""
        return self._to_screen(pixels) if self._to_screen else pixels

    @property
    def levels(self) -> list["dask.array.Array"]:
        """The pyramid as dask arrays of RGB uint8, finest first. The last is at most 2048 px a side."""
        import dask.array

        return [dask.array.from_zarr(array, chunks=(1024, 1024, 3), name=False) for array in self.arrays()]

    def arrays(self, *, for_screen: bool = False, icc: bool = False) -> list[Any]:
        """Return the pyramid as Zarr arrays. ``for_screen`` marks what cannot be decoded, instead of raising."""
        from napari_softmoe.slides.arrays import level_array

        read = self._read_with_icc if icc else self.read_for_display if for_screen else self.read_level
        return [level_array(level, partial(read, number)) for number, level in enumerate(self.pyramid)]

    def _read_with_icc(self, level: int, box: Box) -> Pixels:
        return self.on_screen(self.read_for_display(level, box))

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        """Return level-0 pixels as (height, width, 3). Whatever lies outside the slide is white."""
        return self.read_level(0, Box(int(x), int(y), int(x + width), int(y + height)))

    def read_level(self, level: int, box: Box) -> Pixels:
        """Return a box of one level, in that level's own pixels, padded white."""
        return read_padded(box, self.pyramid[level].box, partial(self._read_inside, level))

    def _read_inside(self, level: int, box: Box) -> Pixels:
        source = self._source()
        if (stored := self._stored[level]) is not None:
            with as_slide_error(self.path, f"has pixels that cannot be decoded near x {box.left}, y {box.top}"):
                return source.read(stored, box)
        if level not in self._built:
            read_finer = partial(self.read_for_display, level - 1)
            finer, own = self.pyramid[level - 1 : level + 1]
            self._built.setdefault(level, CoarseLevel(read_finer, finer, own, self._pixels_key))
        return self._built[level].read(box)

    def _pixels_key(self) -> str:
        return f"{self.content_key}-{self.reader or 'usual'}-{READING_REVISION}"

    def read_for_display(self, level: int, box: Box) -> Pixels:
        """Read for display: parts that cannot be decoded are `UNREADABLE_RGB`, and the rest still shows."""
        try:
            return self.read_level(level, box)
        except SlideError:
            pixels = np.full((box.height, box.width, 3), UNREADABLE_RGB, np.uint8)
            if (side := max(box.width, box.height)) > 256:
                for part in box.tiles(*(max(256, side // 4),) * 2):
                    pixels[part.slices(box)] = self.read_for_display(level, part)
            return pixels

    def level_for(self, downsample: float, *, stored: bool = False) -> int:
        """Return the coarsest level that has at least this much detail; with ``stored``, one from the file itself."""
        fine_enough = [
            level
            for level, own in enumerate(self.downsamples)
            if own <= downsample * 1.01 and not (stored and self._stored[level] is None)
        ]
        return max(fine_enough, default=0)

    def overview(self, downsample: float) -> tuple[Pixels, float]:
        """Return the whole slide at about that downsample or finer, and the exact one, in bounded memory."""
        level = self.level_for(downsample)
        factor = max(1, int(downsample * 1.01 / self.downsamples[level]))
        whole = self.pyramid[level].box
        shrunk = whole.covering(factor)
        pixels = np.empty((shrunk.height, shrunk.width, 3), np.uint8)
        side = max(1, _OVERVIEW_PIECE_PX // factor)
        for piece in shrunk.tiles(side, side):
            finer = self.read_for_display(level, piece.scaled(factor).clip(whole))
            pixels[piece.slices()] = np.asarray(Image.fromarray(finer).reduce(factor))
        return pixels, self.downsamples[level] * factor


def open_slide(
    path: str | os.PathLike[str] | SlideAddress,
    mpp: float | None = None,
    *,
    reader: str | None = None,
    scene: int | None = None,
) -> Slide:
    """Open a slide without decoding its pixels.

    Parameters
    ----------
    path
        A slide file, or a DICOM, MIRAX or Zarr folder; or an address, which the other arguments override.
    mpp
        Micrometres per level-0 pixel. It takes the place of what the file says.
    reader
        The name of a reader, to use instead of the usual one for this format.
    scene
        Which of the file's scanned areas to open, from 1, which is the default. `list_scenes` finds them all.

    Raises
    ------
    SlideError
        If the file is missing, damaged or not a brightfield slide.
    """
    address = path if isinstance(path, SlideAddress) else SlideAddress(Path(path))
    given: dict[str, Any] = {"mpp": mpp, "reader": reader, "scene": scene}
    address = replace(address, **{name: value for name, value in given.items() if value is not None})
    path = address.path
    check_mpp(address.mpp)
    with as_slide_error(path, "cannot be reached"):
        if not path.exists():
            refuse_url(path, SlideError)
            raise SlideError(path, "does not exist", "Check the path, and that its drive is connected.")
        if path.is_file() and not path.stat().st_size:
            raise SlideError(path, "is empty", RESCAN)
    return Slide(path, address.mpp, address.reader, address.scene)


def check_mpp(mpp: float | None) -> None:
    """Refuse a resolution, given by the user, that no microscope has."""
    if mpp is not None and plausible_mpp(mpp) is None:
        low, high = PLAUSIBLE_MPP
        raise UsageError(f"mpp {mpp:g}", f"is not between {low:g} and {high:g} micrometres per pixel", _USUAL_MPPS)
