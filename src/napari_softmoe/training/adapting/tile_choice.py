"""Which tiles of a large scene are learnt from and measured, chosen by the starting model's heatmap.

They are chosen in squares of 2 x 2, which are the tiles of the wide look, so both looks see the same tissue.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.geometry import TileIndex, enlarged, highest_in_squares
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.models.predictor import WIDE_TILES
from napari_softmoe.training.cutoffs import Weights
from napari_softmoe.training.data.labels import TUMOUR, UNKNOWN, LabelMap, classes_on

_RANDOM_SHARE = 0.25
_DRAWN_TUMOUR_WORTH = 0.05
"""Drawn tumour that the model has right is wanted too, but after its errors."""


@dataclass(frozen=True, eq=False)
class TileChoice:
    """Both looks' tiles come with the most telling first. A tile's weight is how many tiles it stands for, or 0."""

    squares: list[TileIndex]
    close: list[TileIndex]
    weights: Weights

    @property
    def tiles(self) -> NDArray[np.bool_]:
        return self.weights > 0


def _best_first(worth: NDArray[np.floating], among: NDArray[np.bool_]) -> list[TileIndex]:
    """Return the squares that hold any of some tiles, by the worth of their best."""
    best = highest_in_squares(np.where(among, worth, -np.inf), WIDE_TILES)
    places = np.argwhere(highest_in_squares(among, WIDE_TILES))
    return [(row, column) for row, column in places[np.argsort(-best[tuple(places.T)], kind="stable")].tolist()]


def _drawn_worth(start: Heatmap, marked: LabelMap) -> NDArray[np.floating]:
    """Return the share of each tile on which the model and a person disagree."""
    classes = classes_on(start, marked, benign=False)
    worth = (classes != UNKNOWN) * (start.lit != (classes == TUMOUR)) + _DRAWN_TUMOUR_WORTH * (classes == TUMOUR)
    rows, columns = start.grid.shape
    return np.asarray(worth.reshape(rows, start.info.patches, columns, -1).mean((1, 3)))


def choose_tiles(
    start: Heatmap, tissue: NDArray[np.bool_], marked: LabelMap | None, most: int, rng: np.random.Generator
) -> TileChoice:
    """Take the likeliest tumour, which on a benign slide is the false alarms, and a random sample of the rest.

    Where a person has drawn, half of the first part goes to the drawn tumour and to the model's errors.
    """
    count = max(2, most // WIDE_TILES**2)
    random_count = max(1, round(count * _RANDOM_SHARE))
    # The peak finds a lesion that is smaller than a tile, and the mean tells a solid one from a speck.
    likelihood = np.nan_to_num(start.logit + log_odds(start.peaks), nan=-1e3)
    likeliest = _best_first(likelihood, tissue)
    drawn: list[TileIndex] = []
    if marked:
        worth = _drawn_worth(start, marked)
        drawn = _best_first(worth, tissue & (worth > 0))[: (count - random_count + 1) // 2]
    ordered = list(dict.fromkeys([*drawn, *likeliest]))
    sure, rest = ordered[: count - random_count], ordered[count - random_count :]
    sample = [rest[number] for number in np.sort(rng.permutation(len(rest))[:random_count])]

    def tiles_of(squares: list[TileIndex]) -> NDArray[np.bool_]:
        mask = np.zeros(highest_in_squares(tissue, WIDE_TILES).shape, bool)
        mask[tuple(np.array(squares, int).reshape(-1, 2).T)] = True
        return np.asarray(enlarged(mask, WIDE_TILES)[: tissue.shape[0], : tissue.shape[1]] & tissue)

    sampled = tiles_of(sample)
    weights = tiles_of(sure) + sampled * (tiles_of(rest).sum() / max(1, sampled.sum()))
    chosen = np.argwhere(weights)
    by_worth = np.lexsort((-likelihood[weights > 0], ~tiles_of(drawn)[weights > 0]))
    close = [(row, column) for row, column in chosen[by_worth].tolist()]
    return TileChoice([*sure, *sample], close, weights.astype(np.float32))
