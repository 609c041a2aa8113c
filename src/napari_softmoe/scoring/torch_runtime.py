"""Scoring with torch: on GPUs, for ``--exact``, and where OpenVINO has no wheel."""

import numpy as np
import torch
from numpy.typing import NDArray

from napari_softmoe.errors import ModelError
from napari_softmoe.models.folder import Model
from napari_softmoe.models.network import malignancy
from napari_softmoe.models.weights import load_network
from napari_softmoe.slides.source import Pixels

_CPU_BATCH = 4
_GPU_BATCH = 64


class TorchRuntime:
    """A network on a torch device."""

    streams = 1

    def __init__(self, model: Model, device: str, precision: str) -> None:
        self._device = torch.device(device)
        self.batch = _CPU_BATCH if device == "cpu" else _GPU_BATCH
        self._at_once = self.batch
        try:
            self._network = load_network(model).to(self._device, getattr(torch, precision))
        except torch.OutOfMemoryError as error:
            raise ModelError(model.folder, f"does not fit on {device}", "Use --device cpu.") from error

    @torch.inference_mode()
    def logits(self, instances: Pixels) -> NDArray[np.float32]:
        # Kernels are picked by shape, so a full batch every time gives a cell the same bits whatever comes with it.
        shape = (self.batch, *instances.shape[1:])
        padded = torch.zeros(shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        padded[: len(instances)] = torch.from_numpy(instances)
        pixels = padded.to(self._device, non_blocking=self._device.type == "cuda")
        while True:
            try:
                logits = torch.cat([self._network(part) for part in pixels.split(self._at_once)])
                return malignancy(logits)[: len(instances)].cpu().numpy()
            except torch.OutOfMemoryError:
                if self._at_once == 1:
                    raise
                self._at_once //= 2
