"""Scoring on CPUs with OpenVINO. A model is converted once; later runs do not import torch."""

import os
import threading
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.errors import ModelError
from napari_softmoe.core.storage import digest
from napari_softmoe.models.runnable import Runnable
from napari_softmoe.models.spec import Pass
from napari_softmoe.slides.source import Pixels

# Without this, the import itself reports to Google Analytics.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino

_GRAPH_REVISION = 4
_GRAPHS = Cache("openvino", limit_gb=10)
_CORE = openvino.Core()
"""There is only one. Each gives its thread a stack for signals, and two that are freed in the order they were made
leave that stack in freed memory. The next Ctrl+C then crashes the process."""


def has_bfloat16() -> bool:
    """Tell whether the CPU computes in bfloat16 natively."""
    return "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _convert(network: Runnable, folder: Path) -> None:
    """Write one graph for each pass, so that neither look pays for the other's head."""
    import torch

    class OnePass(torch.nn.Module):
        def __init__(self, module: Any, run_for: Pass) -> None:
            super().__init__()
            self.module = module
            self.run_for = run_for

        def forward(self, pixels: torch.Tensor) -> Any:
            return self.module.outputs(pixels, self.run_for)

    module = network.load()
    example = torch.zeros((1, network.input_px, network.input_px, 3), dtype=torch.uint8)
    for run_for in network.passes:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the libraries warn of each other's deprecations
            try:
                # What came as TorchScript cannot be exported, and needs no tracing either.
                is_script = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
                program = (
                    torch.jit.script(module) if is_script else torch.export.export(OnePass(module, run_for), (example,))
                )
                graph = openvino.convert_model(program, example_input=example, input=[list(example.shape)])
            except Exception as error:  # both libraries have classes of their own for what they cannot convert
                cause = f"could not be converted for OpenVINO ({type(error).__name__})"
                raise ModelError(network.name, cause, "Score with --exact, which runs it in torch.") from error
        try:
            openvino.save_model(graph, folder / f"{run_for}.xml", compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(str(error)) from error


class OpenVinoRuntime:
    """Compiled graphs with one stream per group of cores, each taking one tile at a time."""

    batch = 4

    def __init__(self, network: Runnable, precision: str, settings: Mapping[str, Any] | None = None) -> None:
        self._network = network
        # Left alone, OpenVINO picks the precision itself.
        self._settings = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "PERFORMANCE_HINT": "THROUGHPUT",
            "ENABLE_CPU_PINNING": False,
            **(settings or {}),
        }
        self._compiled: dict[Pass, Any] = {}
        self._compiling = threading.Lock()
        self._thread = threading.local()
        first = self.compiled_for(network.passes[0])
        self.streams = int(first.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        # On a process's first inference, OpenVINO's bindings give up the GIL while they hold a C++ initialisation lock.
        # Two threads that get there together deadlock, so one goes ahead.
        self.outputs(np.zeros((1, network.input_px, network.input_px, 3), np.uint8), network.passes[0])
        vars(self._thread).clear()

    def compiled_for(self, run_for: Pass) -> Any:
        """Compile once, on first use: a quick run never needs the close look."""
        with self._compiling:
            if run_for not in self._compiled:
                network = self._network
                key = digest(network.key, network.passes, openvino.get_version(), _GRAPH_REVISION)[:32]
                folder = _GRAPHS.folder(key, partial(_convert, network))
                self._compiled[run_for] = _CORE.compile_model(folder / f"{run_for}.xml", "CPU", self._settings)
            return self._compiled[run_for]

    def outputs(self, tiles: Pixels, run_for: Pass) -> list[NDArray[np.float32]]:
        requests = vars(self._thread)
        if run_for not in requests:
            requests[run_for] = self.compiled_for(run_for).create_infer_request()
        results = [requests[run_for].infer(tile[None]).to_tuple() for tile in tiles]
        return [np.concatenate(output) for output in zip(*results, strict=True)]
