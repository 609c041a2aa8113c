"""The one parser of HDF5 files of tiles, as CLAM, Trident and STAMP lay them out: ``coords``, and data for each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import StorageError
from napari_softmoe.core.geometry import MPP_AT_1X
from napari_softmoe.core.storage import read_document
from napari_softmoe.slides.readers.units import micrometres

MAX_LISTED = 5_000_000
"""The most tiles that another tool's file may list."""
MIN_STEP_PX = 8
"""Tiles that lie closer than this are counted in some other unit."""
WRITE_AGAIN = "Copy the file, or write it again."
_STAMP_1_SIDE = 224
_STAMP_1_TILE_UM = 256.0


@dataclass(frozen=True)
class TileLayout:
    """Where a file's tiles lie. Lengths are in its own unit."""

    unit_um: float | None
    """That unit, unless it is a level-0 pixel."""
    side: float | None
    slide_size: tuple[int, ...] = ()
    """Its width and height, as far as they are stated."""
    mpp: float | None = None
    """By Trident's nominal magnification, which calls all from 0.2 to 0.3 "40x"."""
    may_be_transposed: bool = False
    """STAMP 1 writes (y, x) when it takes a slide from its cache, and does not record that."""

    @property
    def in_micrometres(self) -> bool:
        return self.unit_um == 1

    def unit_px(self, mpp: float) -> float:
        return self.unit_um / mpp if self.unit_um else 1.0

    def check_slide(self, path: Path, width: int, height: int, *, within: float = 0) -> None:
        """Refuse a slide of another size than the file states, by more than that share."""
        if not np.allclose(self.slide_size, (width, height)[: len(self.slide_size)], rtol=within):
            size = " x ".join(map(str, self.slide_size))
            cause = f"was made from a slide of {size} px, but this one has {width} x {height}"
            raise StorageError(path, cause, "Give the slide that it was made from.")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Yield a file that has an (x, y) for each tile."""
    try:
        with h5py.File(path, "r") as file:
            if "coords" not in file:
                raise StorageError(path, "has no 'coords'", "Use the file in which the tool keeps its tiles' places.")
            shape = file["coords"].shape
            if len(shape) != 2 or shape[1] != 2 or shape[0] > MAX_LISTED:
                cause = f"has coords of shape {shape}, not x and y for up to {MAX_LISTED:,} tiles"
                raise StorageError(path, cause, WRITE_AGAIN)
            yield file
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise StorageError(path, f"is damaged, or not readable HDF5 ({error})", WRITE_AGAIN) from error


def _side_px(about: Mapping[str, Any], downsamples: Sequence[float]) -> float | None:
    if "patch_size_level0" in about:
        return float(about["patch_size_level0"])
    if "patch_size" not in about:
        return None
    side = float(about["patch_size"])
    if "level0_magnification" in about and "target_magnification" in about:
        return side * float(about["level0_magnification"]) / float(about["target_magnification"])
    if "downsample" in about:
        return side * float(np.mean(about["downsample"]))
    level = int(about.get("patch_level", 0))
    return side * downsamples[level] if level < len(downsamples) else None


def _stamp_1(path: Path) -> TileLayout:
    """Its unit is a pixel of the resized tile. The tile's size is in info.json, beside the files."""
    beside = path.with_name("info.json")
    about = read_document(beside) if beside.is_file() else {}
    tile_um = float(about.get("microns", _STAMP_1_TILE_UM))
    side = float(about.get("patch_size", _STAMP_1_SIDE))
    if not (tile_um > 0 and side > 0):
        raise StorageError(beside, "states no size for STAMP 1's tiles", WRITE_AGAIN)
    return TileLayout(tile_um / side, side, may_be_transposed=True)


def layout_of(file: Any, downsamples: Sequence[float] = (1,)) -> TileLayout:
    """Read the attributes. ``downsamples`` are those of the slide's levels, by which CLAM states a tile's size."""
    stored = {**file.attrs, **file["coords"].attrs}
    about = {name: value.decode() if isinstance(value, bytes) else value for name, value in stored.items()}
    unit = about.get("unit", about.get("units", "um" if "tile_size_um" in about else None))
    if unit is None and ("augmented" in file or str(about.get("extractor")).startswith("STAMP-extract")):
        return _stamp_1(Path(file.filename))
    unit_um = micrometres(1, unit)
    if unit_um:
        side = float(about["tile_size_um"]) / unit_um if "tile_size_um" in about else about.get("tile_size")
        return TileLayout(unit_um, float(side) if side else None)
    if unit not in (None, "px", "pixel", "pixels"):
        remedy = "Write its coords in pixels of level 0, or in micrometres with the unit 'um'."
        raise StorageError(file.filename, f"counts in '{unit}', which is no unit that is known", remedy)
    magnification = float(about.get("level0_magnification", 0))
    return TileLayout(
        unit_um=None,
        side=_side_px(about, downsamples),
        slide_size=tuple(int(about[name]) for name in ("level0_width", "level0_height") if name in about),
        mpp=MPP_AT_1X / magnification if magnification > 0 else None,
    )


def read_corners(path: Path) -> NDArray[np.float64]:
    """Return each tile's top-left (x, y), in the file's own unit."""
    with opened(path) as file:
        corners = np.asarray(file["coords"], np.float64)
    if not np.isfinite(corners).all():
        raise StorageError(path, "has tiles without a position", WRITE_AGAIN)
    return corners


def usual_step(xy: NDArray[np.float64]) -> float | None:
    """Return the commonest distance to the next tile in a row or a column. Pieces of tissue have grids of their own."""
    steps = []
    for along, across in (xy.T, xy.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    found = np.concatenate(steps).round(3)
    values, counts = np.unique(found[found > 0], return_counts=True)
    # Sparse tiles skip places, so the smallest step that is at all common is the grid's.
    return float(values[counts >= counts.max() / 4].min()) if len(values) else None
