"""Scoring a study's slides from the trunk's cached tokens, so that folds and seeds run the trunk only once."""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np
import torch

from napari_softmoe.geometry import Cell
from napari_softmoe.heatmaps.heatmap import HeatmapInfo
from napari_softmoe.model_spec import Pass
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.models.folder import Model
from napari_softmoe.scoring.pipeline import Scores
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import Engine, Outputs
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import TissueCells, recalled_tissue
from napari_softmoe.training.slides import find_section
from napari_softmoe.training.tile_feed import TileFeed
from napari_softmoe.training.tiles import Tile

_BATCH = 32


class CachedScorer(Scorer):
    """``network`` has the model's weights, and ``feed`` its trunk. No pixels are looked at, so nothing is flagged."""

    def __init__(self, model: Model, network: FineNetwork, feed: TileFeed) -> None:
        precision = "bfloat16" if feed.autocast.enabled else "float32"
        super().__init__(model, Engine("torch", str(network.compact.device), precision))  # type: ignore[arg-type]
        self.network = network.eval()
        self.feed = feed

    def find_cells(self, slide: Slide, info: HeatmapInfo) -> TissueCells:
        return recalled_tissue(slide, info.mpp, info.grid)

    def score_cells(self, slide: Slide, take: Callable[[int], list[Cell]], look: Pass) -> Generator[Scores]:
        if look == "features":
            raise ValueError("features are not exported from the cache")
        section = find_section(slide.address, self.model.spec)
        for cells in iter(partial(take, _BATCH), []):
            tokens = self.feed.tokens([Tile(section, look, cell) for cell in cells])
            with torch.no_grad():
                outputs = Outputs.named(look, self.network.tail_of(look)(tokens).cpu().numpy())
            yield Scores(cells, outputs.logit, np.zeros(len(cells), np.uint8), look, outputs.patches)
