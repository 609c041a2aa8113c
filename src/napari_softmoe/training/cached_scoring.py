"""Scoring a study's slides from the encoder's cached tokens, so that folds and seeds run the encoder only once."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from napari_softmoe.core.geometry import TileIndex
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.models.folder import Model
from napari_softmoe.models.network import Network
from napari_softmoe.models.predictor import LookName, Prediction
from napari_softmoe.models.predictors import NetworkPredictor
from napari_softmoe.models.weights import load_network
from napari_softmoe.scoring.pipeline import Scores
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import TissueTiles, cached_tissue
from napari_softmoe.training.data.examples import section_of
from napari_softmoe.training.data.tiles import Tile
from napari_softmoe.training.data.tokens import TokenCache
from napari_softmoe.training.recipe import Recipe

_BATCH = 16


class CachedScorer(Scorer):
    """``network`` has the model's weights, and ``cache`` its encoder. It sees no pixels, and so flags nothing."""

    def __init__(self, model: Model, network: Network, cache: TokenCache) -> None:
        super().__init__(NetworkPredictor(model, cache.engine))
        self.network = network.eval()
        self.cache = cache

    def find_tiles(self, slide: Slide, info: HeatmapInfo) -> TissueTiles:
        return cached_tissue(slide, info.mpp, info.grid)

    def score_tiles(self, slide: Slide, take: Callable[[int], list[TileIndex]], look: LookName) -> Generator[Scores]:
        section = section_of(slide, slide.id, self.predictor.tiles)

        def scored(tiles: list[TileIndex]) -> Scores:
            tokens = self.cache.tokens([Tile(section, look, index) for index in tiles])
            with torch.no_grad(), self.cache.autocast():
                logits = self.network(tokens, look).cpu().numpy()
            return Scores.of(tiles, look, Prediction(logits), np.zeros(len(tiles), np.uint8))

        pool = ThreadPoolExecutor(self.cache.streams, "encode")
        try:
            yield from pool.map(scored, iter(partial(take, _BATCH), []))
        finally:
            pool.shutdown(cancel_futures=True)


def encoder_key(model: Model) -> str:
    """Name the frozen weights of a model, which a standalone one holds itself."""
    return model.spec.trunk.sha256 if model.spec.trunk else model.key


def cached_scorer(model: Model, recipe: Recipe, device: str) -> CachedScorer:
    network = load_network(model).to(device)
    return CachedScorer(model, network, TokenCache(network, recipe, encoder_key(model)))
