"""Tiles from HDF5 with ``coords`` and scores, as CLAM, Trident and STAMP lay it out."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_softmoe.errors import HeatmapError
from napari_softmoe.importing.tiles import MAX_TILES, ImportOptions, Tiles, choose_score
from napari_softmoe.slides.slide import Slide

SUFFIXES = (".h5", ".hdf5")
CLAM_OVERLAP = r"_(0(?:\.\d+)?)_roi_(?:True|False)"
"""CLAM puts the tiles' overlap at the end of the file's name, and their size nowhere."""


def _side_px(about: Mapping[str, Any], slide: Slide) -> float | None:
    """Return a tile's side at level 0, if the attributes tell it."""
    if "patch_size_level0" in about:
        return float(about["patch_size_level0"])
    if "tile_size_um" in about:
        return float(about["tile_size_um"]) / slide.require_mpp()
    if "patch_size" not in about:
        return None
    side = float(about["patch_size"])
    if "level0_magnification" in about and "target_magnification" in about:
        return side * float(about["level0_magnification"]) / float(about["target_magnification"])
    if "downsample" in about:
        return side * float(np.mean(about["downsample"]))
    return side * slide.header.levels[int(about.get("patch_level", 0))].downsample


def _read(path: Path, file: Any, slide: Slide, options: ImportOptions) -> Tiles:
    if "coords" not in file:
        raise HeatmapError(path, "has no 'coords'", "Use the file in which the tool keeps coordinates and scores.")
    coords = file["coords"]
    if coords.ndim != 2 or coords.shape[1] != 2 or len(coords) > MAX_TILES:
        cause = f"has coords of shape {coords.shape}, not x and y for up to {MAX_TILES:,} tiles"
        raise HeatmapError(path, cause, "Export it again.")
    names = [name for name, one in file.items() if isinstance(one, h5py.Dataset) and one.size == len(coords)]
    if not names:
        cause = "has coordinates, but nothing with one score for each tile"
        raise HeatmapError(path, cause, "Use the file of attention or predictions, not that of features or patches.")
    name = names[choose_score(path, names, options.score)]
    about = {**file.attrs, **coords.attrs}
    size = int(about.get("level0_width", slide.width)), int(about.get("level0_height", slide.height))
    if size != (slide.width, slide.height):
        cause = f"was made from a slide of {size[0]} x {size[1]} px, but this one has {slide.width} x {slide.height}"
        raise HeatmapError(path, cause, "Give the slide that it was made from.")
    xy = np.asarray(coords, float)
    if about.get("unit") in ("um", b"um"):
        xy /= slide.require_mpp()
    side = _side_px(about, slide)
    sizes = None if side is None else np.full_like(xy, side)
    overlap = re.search(f"{CLAM_OVERLAP}$", path.stem)
    return Tiles(xy, sizes, np.asarray(file[name], float).ravel(), name, overlap=float(overlap[1]) if overlap else 0)


def read_tile_hdf5(path: Path, slide: Slide, options: ImportOptions) -> Tiles:
    """Read the tiles. Their coordinates are the top-left corners, at level 0."""
    try:
        with h5py.File(path, "r") as file:
            return _read(path, file, slide, options)
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise HeatmapError(path, f"is not readable HDF5 ({error})", "Copy or export it again.") from error
