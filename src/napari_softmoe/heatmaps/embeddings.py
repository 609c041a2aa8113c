"""What the wide look saw in each patch, kept in a bounded cache so that teaching need not run the encoder."""

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.geometry import TileIndex
from napari_softmoe.core.storage import digest
from napari_softmoe.heatmaps.info import HeatmapInfo

LIMIT_GB = 5.0
"""At 0.15 MB for each square millimetre, this holds some 150 large slides."""
UNIT = 127
"""The length of a stored vector."""
_CACHE = Cache("embeddings", LIMIT_GB)


def _key(info: HeatmapInfo, wide_tile: TileIndex) -> str:
    return digest(info.fingerprint, info.content_key, info.mpp, info.model_key, wide_tile)[:32]


def quantised(unit_vectors: NDArray[np.floating]) -> NDArray[np.int8]:
    return np.asarray(np.round(np.nan_to_num(unit_vectors) * UNIT), np.int8)


def keep_embeddings(info: HeatmapInfo, wide_tile: TileIndex, embeddings: NDArray[np.int8]) -> None:
    """Store the (rows, columns, channels) of one tile of the wide look."""
    _CACHE.put(_key(info, wide_tile), embeddings)


def recall_embeddings(info: HeatmapInfo, wide_tile: TileIndex) -> NDArray[np.int8] | None:
    """Return what `keep_embeddings` stored, or None if it has made way or is damaged."""
    return _CACHE.get(_key(info, wide_tile))
