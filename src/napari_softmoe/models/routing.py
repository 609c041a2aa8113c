"""Watching which experts a network sends each patch to."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from napari_softmoe.core.errors import ModelError
from napari_softmoe.models.folder import Model
from napari_softmoe.models.weights import load_members


class Router:
    """The last layer of experts of a model; of an ensemble, its first member's."""

    def __init__(self, model: Model) -> None:
        self._network = load_members(model)[0]
        routed = self._network.routed_layer
        if routed is None or model.spec.architecture.tail.mlp == "dense":
            raise ModelError(model.name, "has no experts", "Choose a Soft MoE or sparse MoE model.")
        self._layer, self._first_patch = routed

    @torch.inference_mode()
    def shares(self, tile: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return each expert's share of each patch, as (rows, columns, experts)."""
        seen = []
        with self._layer.register_forward_pre_hook(lambda layer, tokens: seen.append(layer.expert_weights(*tokens))):
            self._network.outputs(torch.from_numpy(tile[None]), "close")
        patches = seen[0][0, self._first_patch :]
        return np.asarray(patches.unflatten(0, (math.isqrt(len(patches)), -1)))
