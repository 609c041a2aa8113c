"""Tiles from HDF5 with ``coords`` and scores, as CLAM, Trident and STAMP lay it out."""

import re
from pathlib import Path

import h5py
import numpy as np

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.interop.hdf5 import layout_of, opened, read_corners
from napari_softmoe.interop.imports.tiles import ImportOptions, Tiles, choose_score
from napari_softmoe.slides.slide import Slide

SUFFIXES = (".h5", ".hdf5")
CLAM_OVERLAP = r"_(0(?:\.\d+)?)_roi_(?:True|False)"
"""CLAM puts the tiles' overlap at the end of the file's name, and their size nowhere."""


def read_tile_hdf5(path: Path, slide: Slide, options: ImportOptions) -> Tiles:
    """Read the tiles, with their top-left corners at level 0."""
    xy = read_corners(path)
    with opened(path) as file:
        names = [name for name, one in file.items() if isinstance(one, h5py.Dataset) and one.size == len(xy)]
        if not names:
            cause = "has coordinates, but nothing with one score for each tile"
            raise HeatmapError(
                path, cause, "Use the file of attention or predictions, not that of features or patches."
            )
        name = names[choose_score(path, names, options.score)]
        scores = np.asarray(file[name], float).ravel()
        layout = layout_of(file, [level.downsample for level in slide.header.levels])
    if layout.slide_size != (slide.width, slide.height)[: len(layout.slide_size)]:
        size = " x ".join(map(str, layout.slide_size))
        cause = f"was made from a slide of {size} px, but this one has {slide.width} x {slide.height}"
        raise HeatmapError(path, cause, "Give the slide that it was made from.")
    unit_px = 1 / slide.require_mpp() if layout.in_micrometres else 1
    sizes = None if layout.side is None else np.full_like(xy, layout.side * unit_px)
    overlap = re.search(f"{CLAM_OVERLAP}$", path.stem)
    return Tiles(xy * unit_px, sizes, scores, name, overlap=float(overlap[1]) if overlap else 0)
