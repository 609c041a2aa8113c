"""Decoding ahead of inference, with a bounded number of instances in memory."""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.geometry import Cell
from napari_softmoe.scoring.instances import InstanceReader
from napari_softmoe.scoring.quality import quality_flags
from napari_softmoe.scoring.runtime import Runtime
from napari_softmoe.slides.source import Pixels

_MAX_DECODERS = 8


@dataclass(frozen=True)
class Scores:
    """The outcome for some cells. A cell that could not be read has a logit of NaN."""

    cells: list[Cell]
    logit: NDArray[np.float32]
    quality: NDArray[np.uint8]


def _infer(runtime: Runtime, reader: InstanceReader, cells: list[Cell], decoding: Future[dict[Cell, Pixels]]) -> Scores:
    instances = decoding.result()
    scores = Scores(cells, np.full(len(cells), np.nan, np.float32), np.zeros(len(cells), np.uint8))
    if read := [index for index, cell in enumerate(cells) if cell in instances]:
        pixels = np.stack([instances[cells[index]] for index in read])
        scores.logit[read] = runtime.logits(pixels)
        scores.quality[read] = [quality_flags(instance, reader.side_um, reader.mpp) for instance in pixels]
    return scores


def score_batches(reader: InstanceReader, runtime: Runtime, batches: Iterable[list[Cell]]) -> Generator[Scores]:
    """Score batches of cells in order. ``batches`` is asked for the next only a little ahead of the results."""
    decoders = min(_MAX_DECODERS, max(1, (os.cpu_count() or 1) // 2))
    decode, infer = ThreadPoolExecutor(decoders, "decode"), ThreadPoolExecutor(runtime.streams, "infer")
    in_flight: deque[Future[Scores]] = deque()
    try:
        for cells in batches:
            in_flight.append(infer.submit(_infer, runtime, reader, cells, decode.submit(reader.read, cells)))
            if len(in_flight) > runtime.streams + decoders:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
    finally:
        infer.shutdown(cancel_futures=True)
        decode.shutdown(cancel_futures=True)
