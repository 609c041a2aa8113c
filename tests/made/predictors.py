"""A predictor that needs no training: it finds the purple of a drawn lesion."""

import numpy as np

from made.slides import PURPLE
from napari_softmoe import Prediction, Predictor, TileSpec
from napari_softmoe.heatmaps.verdict import OperatingPoint

POINT = OperatingPoint(rule="top_peaks", cutoff=0.5, threshold=0.5, max_area_mm2=100)


class Purple(Predictor):
    name = key = "purple"

    def __init__(self, tiles=None, point=POINT):
        self.tiles = tiles or TileSpec(mpp=2.0, tile_px=32, input_px=32)
        self.operating_point = point

    def predict(self, tiles):
        side = self.tiles.patches
        purple = tiles[..., 0] < PURPLE[0] + 50
        share = purple.reshape(len(tiles), side, -1, side, tiles.shape[2] // side).mean((2, 4))
        embeddings = np.stack([share, np.sqrt(1 - share**2)], axis=-1)
        return Prediction((10 * share - 5).astype(np.float32), embeddings if self.tiles.tile_px > 32 else None)


def in_two_looks(gate=0.1):
    close = Purple(TileSpec(mpp=2.0, tile_px=32, input_px=32, patches=2), POINT.model_copy(update={"gate": gate}))
    close.wide = Purple(close.tiles.wide, POINT.model_copy(update={"cutoff": 0.6}))
    return close
