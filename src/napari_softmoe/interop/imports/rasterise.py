"""Another tool's tiles or pixels on our grid, which starts at the slide's corner. Scores stay where they were."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.core.geometry import MAX_TILES, Grid
from napari_softmoe.interop.imports.tiles import Numbers

MAX_PATCHES = 32
_IN_PLACE_PX = 0.51
_TILE_UM = 200.0
_LEAST_PROBABILITY = 1e-12

Map = NDArray[np.floating]


@dataclass(frozen=True)
class ScoreRaster:
    """Scores on ``patches`` x ``patches`` squares of each tile of the grid, NaN where there is none."""

    grid: Grid
    patches: int
    values: Map
    in_logits: bool = False

    def tile_logits(self) -> NDArray[np.float32]:
        """Return the logit of each tile's mean probability. Both sides are averaged, so that neither rounds to 1."""
        tumour = expit(self.values, dtype=np.float64) if self.in_logits else self.values.clip(0, 1)
        other = expit(-self.values, dtype=np.float64) if self.in_logits else 1 - tumour
        least = np.finfo(np.float64).tiny if self.in_logits else _LEAST_PROBABILITY
        means = [np.maximum(_block_means(side, self.patches), least) for side in (tumour, other)]
        return np.asarray(np.log(means[0]) - np.log(means[1]), np.float32)

    def tile_probabilities(self) -> NDArray[np.float32]:
        return np.asarray(_block_means(self.probabilities(), self.patches))

    def probabilities(self) -> NDArray[np.float32]:
        return np.asarray(expit(self.values) if self.in_logits else self.values.clip(0, 1), np.float32)


def _block_means(values: Map, side: int) -> Map:
    padding = [(0, -length % side) for length in values.shape]
    blocks = np.pad(values, padding, constant_values=np.nan)
    blocks = blocks.reshape(blocks.shape[0] // side, side, -1, side)
    known = ~np.isnan(blocks)
    with np.errstate(invalid="ignore"):
        return np.asarray(blocks.sum((1, 3), float, where=known) / known.sum((1, 3)), values.dtype)


def _patches_for(boxes: Numbers, grid: Grid) -> int:
    """Return the fewest squares to a tile's side on whose edges all boxes lie, or else the most that fit in memory."""
    most = max(1, min(MAX_PATCHES, math.isqrt(MAX_TILES // math.prod(grid.shape)), int(grid.cell_px)))
    edges = np.unique(boxes[(boxes > 0) & (boxes < [grid.width, grid.height] * 2)])
    for patches in range(1, most):
        step = grid.cell_px / patches
        if (abs(edges - (edges / step).round() * step) <= _IN_PLACE_PX).all():
            return patches
    return most


def _spread(spans: NDArray[np.intp], values: Numbers, shape: tuple[int, int]) -> Numbers:
    """Add each value over its rectangle, in time that does not depend on the rectangles' size."""
    left, top, right, bottom = spans.T
    changes = np.zeros((shape[0] + 1, shape[1] + 1))
    for row, column, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(changes, (row, column), sign * values)
    changes.cumsum(0, out=changes)
    changes.cumsum(1, out=changes)
    return changes[:-1, :-1]


def rasterise_tiles(boxes: Numbers, scores: Numbers, grid: Grid) -> ScoreRaster:
    """Where tiles overlap, their scores are averaged."""
    patches = _patches_for(boxes, grid)
    rows, columns = (count * patches for count in grid.shape)
    spans = (boxes * patches / grid.cell_px).round()
    spans[:, 2:] = np.maximum(spans[:, 2:], spans[:, :2] + 1)
    within = spans.clip(0, [columns, rows] * 2).astype(np.intp)
    total = _spread(within, scores, (rows, columns))
    count = _spread(within, np.ones_like(scores), (rows, columns))
    total[count == 0] = np.nan
    total /= np.maximum(count, 1, out=count)
    return ScoreRaster(grid, patches, total)


def rasterise_image(scores: Map, pixel_px: float, width: int, height: int, mpp: float) -> ScoreRaster:
    """Keep the image's own pixels as the fine map, under tiles of about the usual size."""
    shrink = math.ceil(max(math.sqrt(scores.size / MAX_TILES), 1 / pixel_px))
    scores = _block_means(scores, shrink)
    pixel_px *= shrink
    patches = max(1, round(_TILE_UM / mpp / pixel_px))
    grid = Grid(width, height, patches * pixel_px)
    values = np.full([count * patches for count in grid.shape], np.nan, scores.dtype)
    rows, columns = np.minimum(values.shape, scores.shape)
    values[:rows, :columns] = scores[:rows, :columns]
    return ScoreRaster(grid, patches, values)
