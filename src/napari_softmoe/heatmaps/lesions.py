"""The places on a heatmap that deserve a look."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.geometry import Cell, Grid
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap


@dataclass(frozen=True)
class Lesions:
    """Groups of touching cells at or above the cutoff. Entry ``i`` of each list describes label ``i + 1``."""

    labels: NDArray[np.int32]
    area_mm2: NDArray[np.float64]
    peak: NDArray[np.float32]


@dataclass(frozen=True)
class Hotspot:
    """A cell that scores higher than those around it."""

    cell: Cell
    xy: tuple[float, float]
    probability: float
    flags: str


def find_lesions(heatmap: Heatmap) -> Lesions:
    """Label the lesions. Cells that meet at a corner belong together."""
    positive = heatmap.positive
    labels, count = ndimage.label(positive, np.ones((3, 3)))
    peak = np.zeros(count, np.float32)
    np.maximum.at(peak, labels[positive] - 1, heatmap.probability[positive])
    cells = np.bincount(labels[positive] - 1, minlength=count).astype(np.float64)
    return Lesions(labels, cells * heatmap.info.cell_mm2, peak)


def find_hotspots(heatmap: Heatmap, count: int = 10, gap_cells: int = 2) -> list[Hotspot]:
    """Return the highest cells, highest first, each clear of those before it."""
    logit = np.where(heatmap.scored, heatmap.logit, -np.inf)
    hotspots: list[Hotspot] = []
    while len(hotspots) < count and logit.max() > -np.inf:
        cell = divmod(int(logit.argmax()), logit.shape[1])
        x, y = heatmap.grid.centres(cell)[0].tolist()
        hotspots.append(Hotspot(cell, (x, y), float(heatmap.probability[cell]), Flag.words(heatmap.quality[cell])))
        logit[tuple(slice(max(0, at - gap_cells), at + gap_cells + 1) for at in cell)] = -np.inf
    return hotspots


def cell_polygons(selected: NDArray[np.bool_], grid: Grid, first: Cell = (0, 0)) -> shapely.MultiPolygon:
    """Return the union of the selected cells, in slide coordinates and cut to the slide. ``first`` is their corner."""
    # Runs along each row, united on whole numbers: exact, and far fewer shapes than cells.
    rows, edges = np.nonzero(np.diff(selected, axis=1, prepend=False, append=False))
    united = shapely.union_all(shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)).simplify(0)
    scaled = shapely.transform(
        united, lambda xy: np.minimum((xy + first[::-1]) * grid.cell_px, [grid.width, grid.height])
    )
    return shapely.MultiPolygon(list(shapely.get_parts(scaled)))
