"""Decoding ahead of inference, with a bounded number of tiles in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import ModelError
from napari_softmoe.core.geometry import TileIndex
from napari_softmoe.heatmaps.embeddings import quantised
from napari_softmoe.heatmaps.fine_map import tile_logits
from napari_softmoe.models.predictor import LookName, Prediction, Predictor
from napari_softmoe.scoring.quality import quality_flags
from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

_MAX_DECODERS = 8


@dataclass(frozen=True)
class Scores:
    """The outcome for some tiles of one look's grid. Tiles that could not be read have a logit of NaN, and no more."""

    tiles: list[TileIndex]
    logit: NDArray[np.float32]
    quality: NDArray[np.uint8]
    look: LookName = "close"
    patches: NDArray[np.float32] | None = None
    embeddings: NDArray[np.int8] | None = None
    features: NDArray[np.float32] | None = None
    classes: NDArray[np.float32] | None = None

    @staticmethod
    def of(tiles: list[TileIndex], look: LookName, prediction: Prediction, flags: NDArray[np.uint8]) -> "Scores":
        """Name what a predictor said of tiles that were all read."""
        patches = np.asarray(prediction.logits, np.float32)
        logit = (tile_logits(patches, patches.shape[-1]) if patches.shape[-1] > 1 else patches).ravel()
        embeddings = None if prediction.embeddings is None else quantised(prediction.embeddings)
        return Scores(tiles, logit, flags, look, patches, embeddings, prediction.features, prediction.classes)

    def embedded(self) -> list[tuple[TileIndex, NDArray[np.int8]]]:
        """Pair each tile that was read with its patches' embeddings, if the look gave any."""
        if self.embeddings is None:
            return []
        return [(self.tiles[number], self.embeddings[number]) for number in np.flatnonzero(np.isfinite(self.logit))]


def _infer(
    predictor: Predictor,
    reader: TileReader,
    look: LookName,
    tiles: list[TileIndex],
    decoding: Future[dict[TileIndex, Pixels]],
) -> list[Scores]:
    images = decoding.result()
    lost = [tile for tile in tiles if tile not in images]
    read = [tile for tile in tiles if tile in images]
    outcomes = []
    if lost:
        outcomes.append(Scores(lost, np.full(len(lost), np.nan, np.float32), np.zeros(len(lost), np.uint8), look))
    if read:
        pixels = np.stack([images[tile] for tile in read])
        prediction = predictor.predict(pixels)
        expected = (len(read), predictor.tiles.patches, predictor.tiles.patches)
        if np.shape(prediction.logits) != expected:
            cause = f"gave logits of shape {np.shape(prediction.logits)}, where its tiles call for {expected}"
            raise ModelError(predictor.name, cause, "Return one logit for each patch of each tile.")
        given = getattr(prediction.classes, "shape", None)
        if predictor.classes and given != (len(read), len(predictor.classes)):
            cause = f"names {len(predictor.classes)} classes, but gave probabilities of shape {given}"
            raise ModelError(predictor.name, cause, "Return one for each class of each tile.")
        flags = np.array([quality_flags(image, reader.side_um, reader.mpp) for image in pixels], np.uint8)
        outcomes.append(Scores.of(read, look, prediction, flags))
    return outcomes


def score_batches(
    slide: Slide, predictor: Predictor, take: Callable[[int], list[TileIndex]], look: LookName
) -> Generator[Scores]:
    """Score batches of tiles in order. ``take`` is asked for the next only a little ahead of the results."""
    batch, streams = predictor.capacity()
    reader = TileReader(slide, predictor.tiles)
    decoders = min(_MAX_DECODERS, max(1, (os.cpu_count() or 1) // 2))
    decode = ThreadPoolExecutor(decoders, "decode")
    infer = ThreadPoolExecutor(streams, "infer")
    in_flight: deque[Future[list[Scores]]] = deque()
    try:
        while tiles := take(batch):
            decoding = decode.submit(reader.read, tiles)
            # A small image may be one batch in all, which would leave the other streams idle.
            size = -(-len(tiles) // streams)
            for part in (tiles[start : start + size] for start in range(0, len(tiles), size)):
                in_flight.append(infer.submit(_infer, predictor, reader, look, part, decoding))
            while len(in_flight) > (streams + decoders) * min(streams, batch):
                yield from in_flight.popleft().result()
        while in_flight:
            yield from in_flight.popleft().result()
    finally:
        infer.shutdown(cancel_futures=True)
        decode.shutdown(cancel_futures=True)


def in_turn(tiles: Iterable[TileIndex]) -> Callable[[int], list[TileIndex]]:
    """Return what hands out these tiles, so many at a time."""
    waiting = iter(tiles)
    return lambda count: list(islice(waiting, count))
