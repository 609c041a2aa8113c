"""Kernel ridge regression: what the strokes say of their own patches spreads to the patches that look like them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve
from scipy.spatial.distance import cdist

from napari_softmoe.heatmaps.embeddings import UNIT

Values = NDArray[np.float32]

_CHUNK = 512


@dataclass(frozen=True)
class PatchSample:
    """Some patches: what each looks like, and its row and column on the fine map."""

    embeddings: NDArray[np.int8]
    positions: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.embeddings)

    def part(self, chunk: slice) -> "PatchSample":
        return PatchSample(self.embeddings[chunk], self.positions[chunk])


def _sharpened(cosine: Values, sharpness: float) -> Values:
    """Keep 0 and 1 as they are, and lower all between."""
    curve: Values = np.exp(cosine * np.float32(sharpness))
    curve -= 1
    curve /= np.float32(np.expm1(sharpness))
    return curve


@dataclass(frozen=True)
class Kernel:
    """How much one patch says of another. It says nothing of a patch with which it has nothing in common."""

    sharpness: float = 4.0
    """The higher, the more alike two patches must look."""
    nearby_patches: float = 0.0
    """Within about this distance a looser likeness counts as well, since neighbours tend to be of one kind."""
    nearby_sharpness: float = 3.5

    def between(self, these: PatchSample, those: PatchSample) -> Values:
        cosine = these.embeddings.astype(np.float32) @ (those.embeddings.astype(np.float32).T / np.float32(UNIT**2))
        np.maximum(cosine, 0, out=cosine)
        likeness = _sharpened(cosine, self.sharpness)
        if self.nearby_patches:
            distance = cdist(these.positions, those.positions).astype(np.float32)
            nearness = np.exp(distance / np.float32(-self.nearby_patches))
            likeness += nearness * _sharpened(cosine, self.nearby_sharpness)
        return likeness


@dataclass(frozen=True)
class Correction:
    """A change to the logit of any patch."""

    kernel: Kernel
    examples: PatchSample
    weights: Values

    def at(self, places: PatchSample) -> Values:
        change = np.zeros(len(places), np.float32)
        for start in range(0, len(places), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            change[chunk] = self.kernel.between(places.part(chunk), self.examples) @ self.weights
        return change


def fit_correction(kernel: Kernel, examples: PatchSample, wanted_change: Values, ridge: float | Values) -> Correction:
    """Find the correction that makes about the wanted change to each example; less exactly, the larger its ridge."""
    system = kernel.between(examples, examples).astype(np.float64)
    system[np.diag_indices(len(examples))] += ridge
    return Correction(kernel, examples, solve(system, wanted_change, assume_a="sym").astype(np.float32))
