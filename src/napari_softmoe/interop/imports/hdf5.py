"""Tiles from HDF5 with ``coords`` and scores, as CLAM writes its attention."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.interop.hdf5 import layout_of, opened, read_corners
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.interop.imports.scores import MAX_CLASSES, Column
from napari_softmoe.interop.imports.tiles import Tiles
from napari_softmoe.slides.slide import Slide

SUFFIXES = (".h5", ".hdf5")
CLAM_OVERLAP = r"_(0(?:\.\d+)?)_roi_(?:True|False)"
"""CLAM puts the tiles' overlap at the end of the file's name, and their size nowhere."""
_NO_SCORES = ("coords", "features", "feats", "augmented")


def _columns(file: Any, count: int) -> Iterator[Column]:
    """Yield each dataset with one value for each tile, and each column of those with one for each class."""
    for name, dataset in file.items():
        if name in _NO_SCORES or not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "buif":
            continue
        if dataset.size == count:
            yield Column(name, np.asarray(dataset, float).ravel())
        elif dataset.ndim == 2 and count in dataset.shape and dataset.size <= count * MAX_CLASSES:
            values = np.asarray(dataset, float)
            by_class = values.T if len(values) == count else values
            stated = {**file.attrs, **dataset.attrs}.get("class_names", ())
            classes = np.asarray(stated).astype(str) if np.size(stated) == len(by_class) else range(len(by_class))
            yield from (Column(f"{name} {one}", column) for one, column in zip(classes, by_class, strict=True))


def read_tile_hdf5(path: Path, slide: Slide, options: ImportOptions) -> Tiles:
    """Read the tiles, with their top-left corners at level 0."""
    xy = read_corners(path)
    with opened(path) as file:
        columns = list(_columns(file, len(xy)))
        layout = layout_of(file, [level.downsample for level in slide.header.levels])
    if not columns:
        cause = "has coordinates, but nothing with one score for each tile"
        raise HeatmapError(path, cause, "Use the file of attention or predictions, not that of features or patches.")
    layout.check_slide(path, slide.width, slide.height)
    unit_px = options.unit_px(layout.unit_px(slide.require_mpp()))
    sizes = None if layout.side is None else np.full_like(xy, layout.side * unit_px)
    overlap = re.search(f"{CLAM_OVERLAP}$", path.stem)
    return Tiles(xy * unit_px, sizes, columns, overlap=float(overlap[1]) if overlap else 0)
