"""Which expert of a model's last MoE layer leads on each patch of some instances."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from napari_softmoe.errors import ModelError, UsageError
from napari_softmoe.geometry import Box
from napari_softmoe.models.ensemble import Ensemble
from napari_softmoe.models.folder import Model
from napari_softmoe.models.weights import load_network
from napari_softmoe.scoring.instances import InstanceReader
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

MAX_INSTANCES = 100
_TYPICAL = 5
_CONTEXT_PATCHES = 1


@dataclass(frozen=True)
class ExpertMap:
    """``leading`` numbers the experts from 1, on squares of ``patch_px`` level-0 pixels from slide ``origin``."""

    leading: NDArray[np.int32]
    origin: tuple[float, float]
    patch_px: float
    load: NDArray[np.float32]
    """Each expert's mean share of a patch's output."""
    typical: list[list[Pixels]]
    """For each expert, its heaviest patches with their surroundings, each from another instance."""


class ExpertReader:
    """A network whose routing is watched."""

    def __init__(self, model: Model) -> None:
        tail = model.spec.architecture.tail
        if not tail.blocks or tail.mlp == "dense" or model.spec.reads_features:
            raise ModelError(model.name, "has no experts", "Choose a Soft MoE or sparse MoE model.")
        network = load_network(model)
        self.model = model
        self._network = network.first if isinstance(network, Ensemble) else network

    @torch.inference_mode()
    def _weights(self, instance: Pixels) -> NDArray[np.float32]:
        """Return each expert's share of each patch, as (rows, columns, experts)."""
        layer = self._network.tail_blocks[-1].mlp
        seen = []
        with layer.register_forward_pre_hook(lambda _, tokens: seen.append(layer.expert_weights(tokens[0]))):
            self._network(torch.from_numpy(instance[None]))
        patches = seen[0][0]
        if not self.model.spec.looks_twice:
            patches = patches[self._network.backbone.num_prefix_tokens :]
        return np.asarray(patches.unflatten(0, (math.isqrt(len(patches)), -1)))

    def map(self, slide: Slide, view: Box) -> ExpertMap:
        """Route the instances that a box of level-0 pixels touches."""
        reader = InstanceReader(slide, self.model.spec)
        block = reader.grid.cells_in(view)
        if block.empty or block.width * block.height > MAX_INSTANCES:
            cause = "shows no part of the slide" if block.empty else f"spans more than {MAX_INSTANCES} tiles"
            raise UsageError("The view", cause, "Zoom in on some tissue.")
        instances = reader.read([(box.top, box.left) for box in block.tiles(1, 1)])
        if not (weights := {cell: self._weights(pixels) for cell, pixels in instances.items()}):
            raise UsageError("The view", "shows no pixels that can be read", "Move to other tissue.")
        side, _, experts = next(iter(weights.values())).shape
        leading = np.zeros((block.height, side, block.width, side), np.int32)
        for (row, column), shares in weights.items():
            leading[row - block.top, :, column - block.left] = shares.argmax(-1) + 1
        step = reader.input_px // side
        span = min(side, 1 + 2 * _CONTEXT_PATCHES)
        typical: list[list[Pixels]] = [[] for _ in range(experts)]
        for expert, crops in enumerate(typical):
            for cell in sorted(weights, key=lambda cell: -weights[cell][..., expert].max())[:_TYPICAL]:
                best = np.array(divmod(int(weights[cell][..., expert].argmax()), side))
                y, x = (best - _CONTEXT_PATCHES).clip(0, side - span) * step
                crops.append(instances[cell][y : y + span * step, x : x + span * step])
        left, top = reader.grid.corners((block.top, block.left))[0, :2].tolist()
        load = np.mean([shares.mean((0, 1)) for shares in weights.values()], axis=0)
        return ExpertMap(
            leading.reshape(block.height * side, -1), (left, top), reader.grid.cell_px / side, load, typical
        )
