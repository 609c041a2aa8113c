"""Scoring with torch: on GPUs, for ``--exact``, and where OpenVINO has no wheel."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_softmoe.core.errors import ModelError
from napari_softmoe.models.runnable import Runnable
from napari_softmoe.models.spec import Pass
from napari_softmoe.slides.source import Pixels

_CPU_BATCH = 4
_GPU_BATCH = 64


def _out_of_memory(error: RuntimeError) -> bool:
    """CUDA has a class for it. Apple's MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


class TorchRuntime:
    """A network on a torch device."""

    streams = 1

    def __init__(self, network: Runnable, device: str, precision: str) -> None:
        self._name = network.name
        self._device = torch.device(device)
        self._precision = precision
        self.batch = _CPU_BATCH if device == "cpu" else _GPU_BATCH
        self._at_once = self.batch
        try:
            self._network = network.load().to(self._device, getattr(torch, precision))
        except RuntimeError as error:
            if not _out_of_memory(error):
                raise
            raise self._does_not_fit() from error

    def _does_not_fit(self) -> ModelError:
        return ModelError(self._name, f"does not fit on {self._device}", "Use --device cpu.")

    def _in_parts(self, pixels: Tensor, look: Pass) -> list[tuple[Tensor, ...]]:
        while True:
            try:
                return [self._network.outputs(part, look) for part in pixels.split(self._at_once)]
            except RuntimeError as error:
                if not _out_of_memory(error):
                    raise
                if self._at_once == 1:
                    raise self._does_not_fit() from error
                self._at_once //= 2

    @torch.inference_mode()
    def outputs(self, tiles: Pixels, run_for: Pass) -> list[NDArray[np.float32]]:
        # Kernels are picked by shape, so a full batch every time gives a tile the same bits whatever comes with it.
        shape = (self.batch, *tiles.shape[1:])
        padded = torch.zeros(shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        padded[: len(tiles)] = torch.from_numpy(tiles)
        parts = self._in_parts(padded.to(self._device, non_blocking=self._device.type == "cuda"), run_for)
        arrays = [torch.cat(output)[: len(tiles)].float().cpu().numpy() for output in zip(*parts, strict=True)]
        if self._precision == "float16" and not np.isfinite(arrays[0]).all():
            raise ModelError(self._name, "overflows in float16", "Score with --exact, which uses float32.")
        return arrays
