"""From the logits of patches, which were scored one tile at a time, to a map without seams."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from napari_softmoe.core.geometry import highest_in_squares
from napari_softmoe.heatmaps.verdict import mean_in_logits

Plane = NDArray[np.float32]

HALO_TILES = 2
"""How many tiles away a patch can still change the map."""
SURE_LOGIT = 8.0
"""Logits are cut to this size, so that one very sure patch does not outweigh its neighbours."""
_SMOOTHING_PATCHES = 0.5
_ALONG_SEAM_PATCHES = 1.5


def tile_logits(patch_logits: NDArray[np.floating], patches: int) -> Plane:
    """Return, for each square of ``patches`` a side, the logit of its mean probability: its share of tumour."""
    *leading, rows, columns = patch_logits.shape
    squares = patch_logits.astype(np.float32).reshape(*leading, rows // patches, patches, columns // patches, patches)
    return np.asarray(mean_in_logits(squares, axis=(-3, -1)), np.float32)


def tile_peaks(patch_logits: NDArray[np.floating], patches: int) -> Plane:
    """Return, for each square of ``patches`` a side, the logit of its highest patch."""
    return highest_in_squares(patch_logits, patches).astype(np.float32)


def smoothed(values: Plane, sigma: tuple[float, float], radius: int) -> Plane:
    """Blur what is known, and leave NaN where nothing is."""
    known = ~np.isnan(values)
    total = ndimage.gaussian_filter(np.where(known, values, 0), sigma, mode="constant", radius=radius)
    weight = ndimage.gaussian_filter(known.astype(np.float32), sigma, mode="constant", radius=radius)
    return np.where(known, total / np.maximum(weight, 1e-6), np.nan).astype(np.float32)


def _level_columns(logits: Plane, patches: int) -> Plane:
    """Take out the steps between neighbouring tiles, spreading each over the nearer half of both.

    The encoder sees one tile at a time, so each leans a little its own way. A step that the slope on either side
    continues is the tissue's, and stays.
    """
    tiles = logits.reshape(len(logits), -1, patches).copy()
    left, right = tiles[:, :-1], tiles[:, 1:]
    slope = (left[..., -1] - left[..., -2] + right[..., 1] - right[..., 0]) / 2
    step = right[..., 0] - left[..., -1] - slope
    step = np.nan_to_num(smoothed(step, (_ALONG_SEAM_PATCHES, 0), patches // 2))
    reach = patches // 2
    share = (1 - (np.arange(reach, dtype=np.float32) + 0.5) / reach) / 2
    right[..., :reach] -= step[..., None] * share
    left[..., -reach:] += step[..., None] * share[::-1]
    return tiles.reshape(logits.shape)


def seamless(patch_logits: NDArray[np.floating], patches: int) -> Plane:
    """Return the probabilities of a whole number of tiles, each ``patches`` a side. NaN stays NaN."""
    logits = patch_logits.astype(np.float32).clip(-SURE_LOGIT, SURE_LOGIT)
    if patches > 1:
        logits = _level_columns(logits, patches)
        logits = _level_columns(logits.T, patches).T
        logits = smoothed(logits, (_SMOOTHING_PATCHES, _SMOOTHING_PATCHES), patches // 2)
    return np.asarray(expit(logits), np.float32)
