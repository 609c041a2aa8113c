"""All that scoring knows of a model."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.models.seen import SeenPatients

LookName = Literal["wide", "close"]
WIDE_TILES = 2
"""How many tiles of the close look lie along the side of one of the wide look."""


@dataclass(frozen=True)
class TileSpec:
    """How a predictor wants a slide cut.

    Attributes
    ----------
    mpp, tile_px
        A tile is ``tile_px`` pixels wide at ``mpp`` micrometres per pixel.
    input_px
        The side at which it is handed over.
    patches
        How many scores lie along a tile's side: 1 for a tile classifier, more for a fine map.
    whole_pixels
        Cut tiles as WSInfer does: from the full resolution, with a side of a whole number of its pixels.
    """

    mpp: float
    tile_px: int = 256
    input_px: int = 256
    patches: int = 1
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    whole_pixels: bool = False

    @property
    def tile_um(self) -> float:
        return self.tile_px * self.mpp

    @property
    def wide(self) -> "TileSpec":
        """The tiles of the wide look, which has half the magnification and patches of the same size."""
        return replace(self, tile_px=WIDE_TILES * self.tile_px, patches=WIDE_TILES * self.patches)


@dataclass(frozen=True)
class Prediction:
    """What a predictor says of some tiles. The first axis of each array runs over them.

    Attributes
    ----------
    logits
        The log odds of tumour, as (tiles, patches, patches).
    embeddings
        From a wide look, for teaching: a vector of unit length for each patch.
    features
        One vector for each tile, from a predictor that was opened to export them.
    slide_logit
        From a predictor that is given all of a slide's tiles at once: what it says of them together.
    classes
        From a predictor that names its `Predictor.classes`: the probability of each, as (tiles, classes).
    """

    logits: NDArray[np.float32]
    embeddings: NDArray[np.float32] | None = None
    features: NDArray[np.float32] | None = None
    slide_logit: float | None = None
    classes: NDArray[np.float32] | None = None


class Predictor(Protocol):
    """Scores tiles. To bring a model of your own, derive from this, set the first three, and write `predict`.

    Attributes
    ----------
    name
        What heatmaps call it.
    key
        Any text that changes when its scores would. Earlier work is reused only under the same key.
    tiles
        What it takes.
    classes, tumour_classes
        If it tells several classes apart: their names, and those whose sum its logits stand for.
    operating_point
        Its cutoff and threshold. Without one it outlines from a probability of one half, and gives no verdict.
    seen
        Whom it was trained on, if that is known.
    wide
        A quick first look at ``tiles.wide``, which spares this one the clearly benign tissue.
    runtime
        The library, device and precision. Scores of different runtimes are never mixed.
    """

    name: str
    key: str
    tiles: TileSpec
    classes: tuple[str, ...] = ()
    tumour_classes: tuple[str, ...] = ()
    operating_point: OperatingPoint | None = None
    seen: SeenPatients | None = None
    wide: "Predictor | None" = None
    runtime: str = "its own code"

    @abstractmethod
    def predict(self, tiles: NDArray[Any]) -> Prediction:
        """Score RGB tiles, given as uint8 of (tiles, input_px, input_px, 3)."""

    def capacity(self) -> tuple[int, int]:
        """Get ready to score. Return how many tiles one call takes at most, and how many threads may call at once."""
        return 4, 1
