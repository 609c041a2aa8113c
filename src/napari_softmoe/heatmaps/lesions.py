"""The places on a heatmap that deserve a look."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.core.geometry import Box, TileIndex, area_mm2
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap


@dataclass(frozen=True)
class Lesions:
    """The lesions of `Heatmap.measures` as labels on the squares of `Heatmap.finest`.

    Label 1 is the largest, and entry ``i`` of each list describes label ``i + 1``.
    """

    labels: NDArray[np.int32]
    area_mm2: NDArray[np.float64]
    peak: NDArray[np.float32]


@dataclass(frozen=True)
class Hotspot:
    """The highest place of a tile that is higher than those around it."""

    tile: TileIndex
    xy: tuple[float, float]
    probability: float
    """What the map shows at ``xy``."""
    flags: str


def find_lesions(heatmap: Heatmap) -> Lesions:
    """Give each square at or above the cutoff the number of its lesion."""
    measures = heatmap.measures
    lit = heatmap.lit
    # Squares that share a side lie in one part of the outline, so one of them can speak for all.
    groups, count = ndimage.label(lit)
    firsts = np.argwhere(lit)[np.unique(groups[lit], return_index=True)[1]]
    centres = heatmap.finest_grid.centres(firsts)
    lesion, group = shapely.STRtree(shapely.points(centres)).query(measures.outlines, "intersects")
    numbers = np.zeros(count + 1, np.int32)
    numbers[group + 1] = lesion + 1
    labels = numbers[groups]
    peak = np.zeros(len(measures.shapes) + 1, np.float32)
    np.maximum.at(peak, labels[lit], heatmap.finest[lit])
    return Lesions(labels, shapely.area(measures.shapes) * area_mm2(1, heatmap.info.mpp), peak[1:])


def find_hotspots(heatmap: Heatmap, count: int = 10, gap_tiles: int = 2, lowest: float | None = None) -> list[Hotspot]:
    """Return the highest places of the map, highest first, each clear of those before it.

    None is under ``lowest``, which is half the cutoff unless given. The first tiles to be finished are those that the
    gate skips, so until all are, none is under the cutoff.
    """
    lowest = heatmap.cutoff / 2 if lowest is None else lowest
    order = heatmap.place_order()
    patches = heatmap.info.patches
    free = heatmap.peaks >= np.float64(lowest if heatmap.finished else heatmap.cutoff)
    hotspots: list[Hotspot] = []
    while len(hotspots) < count and free.any():
        tile = divmod(int(np.flatnonzero(free)[heatmap.peak_order[free].argmax()]), free.shape[1])
        box = Box(tile[1], tile[0], tile[1] + 1, tile[0] + 1).scaled(patches)
        within = np.argwhere(order[box.slices()] == heatmap.peak_order[tile])[0]
        x, y = heatmap.finest_grid.centres(within + np.array([box.top, box.left]))[0].tolist()
        hotspots.append(Hotspot(tile, (x, y), float(heatmap.peaks[tile]), Flag.words(heatmap.quality[tile])))
        free[tuple(slice(max(0, at - gap_tiles), at + gap_tiles + 1) for at in tile)] = False
    return hotspots
