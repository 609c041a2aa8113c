"""What every format's reader provides."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import SlideError, SoftMoEError
from napari_softmoe.core.geometry import MAX_DECODED_PX, Box, plausible_mpp

Pixels = NDArray[np.uint8]
PixelSize = tuple[float, float]
"""Micrometres across and down."""
MAX_SIDE_PX = 1_000_000
UNREADABLE_RGB = (255, 0, 255)
"""Pure magenta: no stain has it, and the tissue finder keeps it, so that scoring meets the damage and marks it."""
RESCAN = "Copy the file again from the scanner, or scan the slide again."
CONVERT = "Export it as SVS or pyramidal OME-TIFF, with the scanner's software or with QuPath."
_SAME_MPP = 0.05


@dataclass(frozen=True)
class Level:
    """One resolution of a pyramid; each of its pixels covers ``downsample`` level-0 pixels."""

    width: int
    height: int
    downsample: float

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)


@dataclass(frozen=True)
class Header:
    """All that is kept of a file's metadata, which may also hold patient details."""

    format: str
    levels: tuple[Level, ...]
    pixel_um: PixelSize | None = None
    magnification: float | None = None
    bounds_xy: tuple[int, int] = (0, 0)
    """Where the scanned area starts. QuPath counts its coordinates from here."""
    icc_profile: bytes | None = field(default=None, repr=False)
    other_mpps: tuple[float, ...] = ()
    """What other parts of the file say or imply about the resolution. A converter may leave an old value behind."""

    @property
    def conflicting_mpp(self) -> float | None:
        """A second resolution that the file gives, if that disagrees with the first."""
        first = self.pixel_um[0] if self.pixel_um else None
        return next((mpp for mpp in self.other_mpps if first and abs(mpp / first - 1) > _SAME_MPP), None)

    @property
    def square(self) -> bool:
        """Whether pixels are as wide as they are high, for all that the file says."""
        return self.pixel_um is None or abs(self.pixel_um[0] / self.pixel_um[1] - 1) < 0.02

    @property
    def mpp(self) -> float | None:
        """The resolution, if the file states a plausible one that is the same in both directions, and only one."""
        return self.pixel_um[0] if self.pixel_um and self.square and not self.conflicting_mpp else None


class Source(Protocol):
    """An open slide file. Threads may share it; processes may not."""

    header: Header

    def read(self, level: int, box: Box) -> Pixels:
        """Return RGB pixels for a box that lies inside the level, in that level's own pixels."""

    def gaps(self, level: int) -> list[Box]:
        """Return the parts of a level that the file leaves out, or holds nothing but zeros for."""

    def close(self) -> None:
        """Release the file."""


@contextmanager
def as_slide_error(path: Path, cause: str) -> Iterator[None]:
    """Decoders fail late and in many classes, and their messages can quote metadata: keep only the class."""
    try:
        yield
    except SoftMoEError:
        raise
    except PermissionError as error:
        raise SlideError(path, "may not be read", "Ask for permission to read it.") from error
    except Exception as error:
        raise SlideError(path, f"{cause} ({type(error).__name__})", RESCAN) from error


def levels_of(sizes: list[tuple[int, int]]) -> tuple[Level, ...]:
    """Describe a pyramid from the (width, height) of its levels, finest first."""
    full_width, full_height = sizes[0]
    levels = []
    for width, height in sizes:
        ratio = (full_width / width + full_height / height) / 2
        # Writers round a level's size, not its scale: 4.0002 means 4.
        whole = max(1, round(ratio))
        exact = abs(full_width / whole - width) < 1 and abs(full_height / whole - height) < 1
        levels.append(Level(width, height, float(whole) if exact else ratio))
    return tuple(levels)


def pixel_size(across: object, down: object) -> PixelSize | None:
    """Return the micrometres that a file states for a pixel, if they are plausible. One of them stands for both."""
    x = plausible_mpp(across)
    y = x if down is None else plausible_mpp(down)
    return (x, y) if x and y else None


def join_tiles(box: Box, width: int, height: int, decode: Callable[[int, int], Pixels]) -> Pixels:
    """Piece a box together from tiles of that size, which ``decode`` gives by row and column."""
    pixels = np.empty((box.height, box.width, 3), np.uint8)
    for row in range(box.top // height, (box.bottom - 1) // height + 1):
        for column in range(box.left // width, (box.right - 1) // width + 1):
            tile = Box.of_tile(row, column, width, height)
            part = tile.clip(box)
            pixels[part.slices(box)] = decode(row, column)[part.slices(tile)]
    return pixels


def read_padded(box: Box, image: Box, read: Callable[[Box], Pixels]) -> Pixels:
    """Return a box that is white outside ``image``. ``read`` is asked only for the part inside."""
    inside = box.clip(image)
    if inside == box and not box.empty:
        return read(box)
    pixels = np.full((max(box.height, 0), max(box.width, 0), 3), 255, np.uint8)
    if not inside.empty:
        pixels[inside.slices(box)] = read(inside)
    return pixels


def zero_rows(rows: NDArray[Any], box: Box) -> list[Box]:
    """Return the runs of rows that are all zeros, in an uncompressed piece that starts at the top of ``box``."""
    is_zero = ~rows.reshape(len(rows), -1).any(axis=1)
    edges = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2) + box.top
    runs = (box._replace(top=top, bottom=bottom).clip(box) for top, bottom in edges.tolist())
    return [run for run in runs if not run.empty]


def on_white(pixels: Pixels) -> Pixels:
    """Show transparent pixels as glass."""
    if pixels.shape[-1] == 3:
        return pixels
    if pixels[..., 3].min() == 255:
        return np.ascontiguousarray(pixels[..., :3])
    ink = (255 - pixels[..., :3]).astype(np.uint16) * pixels[..., 3:] // 255
    return (255 - ink).astype(np.uint8)


def is_unreadable(pixels: Pixels) -> NDArray[np.bool_]:
    """Return where pixels stand for a part of the file that could not be decoded."""
    red, green, blue = UNREADABLE_RGB
    return np.asarray((pixels[..., 1] == green) & (pixels[..., 0] == red) & (pixels[..., 2] == blue))


def unsupported(path: Path, what: str, remedy: str = CONVERT) -> SlideError:
    """Return the refusal of a format, or of a variant of one. ``what`` follows the file's name."""
    return SlideError(path, f"{what}, which is not supported", remedy)


def not_brightfield(path: Path, what: str) -> SlideError:
    """Return the refusal of an image that is not one plane of RGB."""
    return SlideError(path, f"is {what}, not a brightfield RGB slide", "Export one focal plane of an H&E scan as RGB.")


def check_tile(path: Path, width: int, height: int) -> None:
    """Refuse a file whose smallest readable piece would not fit in memory."""
    if width * height > MAX_DECODED_PX:
        raise SlideError(
            path,
            f"claims to store {width} x {height} px in one piece, over the limit of {MAX_DECODED_PX // 10**6} Mpx",
            "If the size is right, convert it to a tiled TIFF.",
        )
