"""Scored tiles as another tool lists them, and the squares of the slide that they stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.interop.hdf5 import MIN_STEP_PX, usual_step
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.interop.imports.scores import Column

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Tiles:
    """A file's tiles in level-0 pixels. ``sizes`` has a width and a height for each, if the file says."""

    xy: Numbers
    sizes: Numbers | None
    columns: Sequence[Column]
    centres: bool = False
    overlap: float = 0.0
    """The share of a tile that its neighbour covers too, where only that is known of their size."""


def refuse_repeats(path: Path, tiles: Tiles, boxes: Numbers, scores: Numbers) -> None:
    """Two scores for the very same tile come from two slides, models or classes. Their mean means nothing."""
    order = np.lexsort(boxes.T)
    first, second = order[:-1], order[1:]
    clash = np.flatnonzero((boxes[first] == boxes[second]).all(axis=1) & (abs(scores[first] - scores[second]) > 0))
    if not len(clash):
        return
    one, other = first[clash[0]], second[clash[0]]
    differing = [column.name for column in tiles.columns if str(column.values[one]) != str(column.values[other])]
    raise HeatmapError(
        path,
        f"has several scores for the tile at x {boxes[one, 0]:g}, y {boxes[one, 1]:g}, as if it held several slides, "
        f"models or classes (they differ in: {', '.join(differing[:8])})",
        "Export one of them alone. In a table, choose its rows with --only COLUMN=TEXT.",
    )


def boxes_of(path: Path, tiles: Tiles, options: ImportOptions, remarks: list[str]) -> Numbers:
    """Return each tile's (left, top, right, bottom) in level-0 pixels."""
    xy = tiles.xy
    if not np.isfinite(xy).all():
        raise HeatmapError(path, "has tiles without a position", "Export it again.")
    if options.tile_px:
        sizes = np.full_like(xy, options.tile_px)
    elif tiles.sizes is not None:
        sizes = tiles.sizes
    else:
        step = usual_step(xy)
        if step is None:
            raise HeatmapError(path, "does not say how large its tiles are", "Give --tile-px, in level-0 pixels.")
        if step < MIN_STEP_PX:
            cause = f"has tiles {step:g} apart, so its x and y are probably not pixels of level 0"
            raise HeatmapError(path, cause, "Give the level-0 pixels per unit with --scale, or else give --tile-px.")
        side = step / (1 - tiles.overlap)
        sizes = np.full_like(xy, side)
        remarks.append(f"Its tiles were taken to be {side:g} px wide, from their spacing. If not, give --tile-px.")
    if not (np.isfinite(sizes) & (sizes >= 1)).all():
        raise HeatmapError(path, "has tiles that are under a pixel wide", "Give --scale or --tile-px.")
    corners = xy - sizes / 2 if tiles.centres or options.centres else xy
    return np.hstack([corners, corners + sizes])
