"""Which engine runs a model on this machine, and at what precision."""

import importlib.util
import platform
import re
import shutil
import threading
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import UsageError
from napari_softmoe.models.gpu_kernels import has_kernels
from napari_softmoe.models.runnable import Runnable
from napari_softmoe.models.spec import Pass

MAX_OPENVINO_BYTES = 4 * 10**9


class Runtime(Protocol):
    """A loaded network. ``streams`` threads may call it at once, each with at most ``batch`` tiles."""

    batch: int
    streams: int

    def outputs(self, tiles: NDArray[np.uint8], run_for: Pass) -> list[NDArray[np.float32]]:
        """Return what `Network.outputs` does."""


@dataclass(frozen=True)
class Engine:
    """A choice of library, device and precision. Scores from different engines are never mixed."""

    library: Literal["openvino", "torch"]
    device: str
    precision: Literal["float32", "bfloat16", "float16"]

    def __str__(self) -> str:
        return f"{self.library} {self.device.partition(':')[0]} {self.precision}"

    def suited_to(self, network: Runnable) -> "Engine":
        """Return this engine, or torch for a very large network: OpenVINO would hold its weights twice."""
        too_large = self.library == "openvino" and network.weight_bytes > MAX_OPENVINO_BYTES
        return Engine("torch", self.device, "float32") if too_large else self

    def load(self, network: Runnable) -> Runtime:
        """Make a network ready to score."""
        if self.library == "openvino":
            from napari_softmoe.models.openvino_runtime import OpenVinoRuntime

            return OpenVinoRuntime(network, self.precision)
        from napari_softmoe.models.torch_runtime import TorchRuntime

        return TorchRuntime(network, self.device, self.precision)


class LazyRuntime:
    """Loads a network on first use, and keeps it for all its looks."""

    def __init__(self, network: Runnable, engine: Engine) -> None:
        self.engine = engine.suited_to(network)
        self._load = cache(lambda: self.engine.load(network))
        self._loading = threading.Lock()

    def __call__(self) -> Runtime:
        with self._loading:
            return self._load()


def accelerators() -> list[str]:
    """List the GPUs that torch can use. Where there is no sign of one, torch is not imported to ask."""
    if not shutil.which("nvidia-smi") and not shutil.which("rocm-smi") and platform.system() != "Darwin":
        return []
    import torch

    if torch.backends.mps.is_available():
        return ["mps"]
    # The count comes from the driver's management library, which also answers where CUDA itself cannot start.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    usable = (
        at for at in range(count) if has_kernels(torch.cuda.get_device_capability(at), torch.cuda.get_arch_list())
    )
    return [f"cuda:{index}" for index in usable]


def resolve_device(device: str) -> str:
    """Turn ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps`` into a device that this machine has."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"device '{device}'", "is not known", "Use auto, cpu, cuda, cuda:N or mps.")
    present = ["cpu"] if device == "cpu" else [*accelerators(), "cpu"]
    for candidate in present:
        if device in ("auto", candidate, candidate.partition(":")[0]):
            return candidate
    raise UsageError(f"device '{device}'", "is not available on this machine", f"Use {' or '.join(present)}.")


def choose_engine(device: str = "auto", *, exact: bool = False) -> Engine:
    """Return the fastest engine for a device, or with ``exact`` float32 torch."""
    device = resolve_device(device)
    if device != "cpu":
        return Engine("torch", device, "float16" if device.startswith("cuda") and not exact else "float32")
    if exact or not importlib.util.find_spec("openvino"):
        return Engine("torch", device, "float32")
    from napari_softmoe.models.openvino_runtime import has_bfloat16

    return Engine("openvino", device, "bfloat16" if has_bfloat16() else "float32")
