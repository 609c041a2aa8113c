"""Decoding ahead of inference, with a bounded number of instances in memory."""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.geometry import Cell
from napari_softmoe.model_spec import Pass
from napari_softmoe.scoring.instances import InstanceReader
from napari_softmoe.scoring.quality import quality_flags
from napari_softmoe.scoring.runtime import Runtime
from napari_softmoe.slides.source import Pixels

_MAX_DECODERS = 8


@dataclass(frozen=True)
class Scores:
    """The outcome for some cells of one look's grid. A cell that could not be read has a logit of NaN."""

    cells: list[Cell]
    logit: NDArray[np.float32]
    quality: NDArray[np.uint8]
    look: Pass = "close"
    patches: NDArray[np.float32] | None = None
    embeddings: NDArray[np.int8] | None = None
    features: NDArray[np.float32] | None = None

    def embedded(self) -> list[tuple[Cell, NDArray[np.int8]]]:
        """Pair each cell that was read with its patches' embeddings, if the look gave any."""
        if self.embeddings is None:
            return []
        return [(self.cells[number], self.embeddings[number]) for number in np.flatnonzero(np.isfinite(self.logit))]


def _scattered(values: NDArray[Any], read: list[int], count: int, missing: float) -> NDArray[Any]:
    """Give the values of the cells that were read their places among all ``count``."""
    whole = np.full((count, *values.shape[1:]), missing, values.dtype)
    whole[read] = values
    return whole


def _infer(
    runtime: Runtime, reader: InstanceReader, look: Pass, cells: list[Cell], decoding: Future[dict[Cell, Pixels]]
) -> Scores:
    instances = decoding.result()
    count = len(cells)
    read = [index for index, cell in enumerate(cells) if cell in instances]
    if not read:
        return Scores(cells, np.full(count, np.nan, np.float32), np.zeros(count, np.uint8), look)
    pixels = np.stack([instances[cells[index]] for index in read])
    outputs = runtime.outputs(pixels, look)
    flags = np.array([quality_flags(instance, reader.side_um, reader.mpp) for instance in pixels], np.uint8)
    return Scores(
        cells,
        logit=_scattered(outputs.logit, read, count, np.nan),
        quality=_scattered(flags, read, count, 0),
        look=look,
        patches=None if outputs.patches is None else _scattered(outputs.patches, read, count, np.nan),
        embeddings=None if outputs.embeddings is None else _scattered(outputs.embeddings, read, count, 0),
        features=None if outputs.features is None else _scattered(outputs.features, read, count, np.nan),
    )


def score_batches(
    reader: InstanceReader, runtime: Runtime, batches: Iterable[list[Cell]], look: Pass
) -> Generator[Scores]:
    """Score batches of cells in order. ``batches`` is asked for the next only a little ahead of the results."""
    decoders = min(_MAX_DECODERS, max(1, (os.cpu_count() or 1) // 2))
    decode = ThreadPoolExecutor(decoders, "decode")
    infer = ThreadPoolExecutor(runtime.streams, "infer")
    in_flight: deque[Future[Scores]] = deque()
    try:
        for cells in batches:
            in_flight.append(infer.submit(_infer, runtime, reader, look, cells, decode.submit(reader.read, cells)))
            if len(in_flight) > runtime.streams + decoders:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        infer.shutdown(cancel_futures=True)
        decode.shutdown(cancel_futures=True)
