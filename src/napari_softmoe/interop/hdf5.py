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

MAX_LISTED = 5_000_000
"""The most tiles that another tool's file may list."""
MPP_AT_1X = 10.0
WRITE_AGAIN = "Copy the file, or write it again."


@dataclass(frozen=True)
class TileLayout:
    """Where a file's tiles lie. Lengths are in its own unit: level-0 pixels, or STAMP's micrometres."""

    in_micrometres: bool
    side: float | None
    slide_size: tuple[int, ...]
    """Its width and height, as far as they are stated."""
    mpp: float | None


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


def layout_of(file: Any, downsamples: Sequence[float] = (1,)) -> TileLayout:
    """Read the attributes. ``downsamples`` are those of the slide's levels, by which CLAM states a tile's size."""
    about = {**file.attrs, **file["coords"].attrs}
    in_micrometres = "tile_size_um" in about or about.get("unit") in ("um", b"um")
    side_um = about.get("tile_size_um", about.get("tile_size"))
    magnification = float(about.get("level0_magnification", 0))
    return TileLayout(
        in_micrometres,
        side=(side_um and float(side_um)) if in_micrometres else _side_px(about, downsamples),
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
