"""The places on a heatmap that deserve a look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.core.geometry import Box, Grid, TileIndex, area_mm2
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap
from napari_softmoe.heatmaps.outline import tile_polygons as tile_polygons


@dataclass(frozen=True)
class Lesions:
    """Groups of touching squares of `Heatmap.finest` at or above the cutoff.

    Entry ``i`` of each list describes label ``i + 1``.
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
    """Label the lesions, on the fine map if there is one. Squares that meet at a corner belong together."""
    positive = heatmap.lit
    labels, count = ndimage.label(positive, np.ones((3, 3)))
    peak = np.zeros(count, np.float32)
    np.maximum.at(peak, labels[positive] - 1, heatmap.finest[positive])
    squares = np.bincount(labels[positive] - 1, minlength=count).astype(np.float64)
    return Lesions(labels, squares * area_mm2(heatmap.finest_px**2, heatmap.info.mpp), peak)


def find_hotspots(heatmap: Heatmap, count: int = 10, gap_tiles: int = 2) -> list[Hotspot]:
    """Return the highest places of the map, highest first, each clear of those before it.

    The first tiles to be finished are those that the gate skips. So until all are, a low one is no hotspot.
    """
    order = heatmap.place_order()
    patches = heatmap.info.patches
    squares = Grid(heatmap.info.width, heatmap.info.height, heatmap.finest_px)
    free = heatmap.peaks >= np.float64(0 if heatmap.finished else heatmap.cutoff)
    hotspots: list[Hotspot] = []
    while len(hotspots) < count and free.any():
        tile = divmod(int(np.flatnonzero(free)[heatmap.peak_order[free].argmax()]), free.shape[1])
        box = Box(tile[1], tile[0], tile[1] + 1, tile[0] + 1).scaled(patches)
        within = np.argwhere(order[box.slices()] == heatmap.peak_order[tile])[0]
        x, y = squares.centres(within + np.array([box.top, box.left]))[0].tolist()
        hotspots.append(Hotspot(tile, (x, y), float(heatmap.peaks[tile]), Flag.words(heatmap.quality[tile])))
        free[tuple(slice(max(0, at - gap_tiles), at + gap_tiles + 1) for at in tile)] = False
    return hotspots
