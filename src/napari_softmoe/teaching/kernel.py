"""Kernel ridge regression: what the strokes say of their own patches spreads to the patches that look like them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve

from napari_softmoe.heatmaps.embeddings import UNIT

Embeddings = NDArray[np.int8]
Values = NDArray[np.float32]

SHARPNESS = 4.0
RIDGE = 0.3
_CHUNK = 2048


def likeness(these: Embeddings, those: Embeddings) -> Values:
    """Return 1 for patches that look the same, falling to 0 for those that have nothing in common."""
    kernel = these.astype(np.float32) @ (those.astype(np.float32).T * np.float32(SHARPNESS / UNIT**2))
    np.exp(np.maximum(kernel, 0, out=kernel), out=kernel)
    kernel -= 1
    kernel /= np.float32(np.expm1(SHARPNESS))
    return kernel


@dataclass(frozen=True)
class Correction:
    """A change to the logit of any patch."""

    examples: Embeddings
    weights: Values

    def at(self, embeddings: Embeddings) -> Values:
        change = np.zeros(len(embeddings), np.float32)
        for start in range(0, len(embeddings), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            change[chunk] = likeness(embeddings[chunk], self.examples) @ self.weights
        return change


def fit_correction(examples: Embeddings, wanted_change: Values) -> Correction:
    """Find the correction that makes about the wanted change to each example."""
    kernel = likeness(examples, examples).astype(np.float64) + RIDGE * np.eye(len(examples))
    return Correction(examples, solve(kernel, wanted_change, assume_a="sym").astype(np.float32))
