"""Scoring on CPUs with OpenVINO. A model is converted once; later runs do not import torch."""

import os
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.storage import digest
from napari_softmoe.models.folder import Model
from napari_softmoe.models.spec import Pass
from napari_softmoe.slides.source import Pixels

# Without this, the import itself reports to Google Analytics.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino

_GRAPH_REVISION = 3
_MANY_TILES = 100
_GRAPHS = Cache("openvino", limit_gb=10)


def has_bfloat16() -> bool:
    """Tell whether the CPU computes in bfloat16 natively."""
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _convert(model: Model, passes: tuple[Pass, ...], folder: Path) -> None:
    """Write one graph for each look, so that neither pays for the other's tail."""
    import torch

    from napari_softmoe.models.weights import OnePass, load_network

    network = load_network(model).requires_grad_(False)
    example = torch.zeros((1, model.spec.input_px, model.spec.input_px, 3), dtype=torch.uint8)
    for look in passes:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # tracing warns that shapes become constants, as they should
            traced = torch.jit.trace(OnePass(network, look), example, check_trace=False)
            graph = openvino.convert_model(traced, input=[list(example.shape)], example_input=example)
        try:
            openvino.save_model(graph, folder / f"{look}.xml", compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(str(error)) from error


class OpenVinoRuntime:
    """Compiled graphs with one stream per group of cores, each taking one tile at a time."""

    batch = 4

    def __init__(self, model: Model, precision: str, settings: Mapping[str, Any] | None = None) -> None:
        self._model = model
        self._core = openvino.Core()
        # Left alone, OpenVINO picks the precision itself.
        self._settings = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "PERFORMANCE_HINT": "THROUGHPUT",
            "ENABLE_CPU_PINNING": False,
            **(settings or {}),
        }
        self._compiled: dict[Pass, Any] = {}
        self._tiles_since_compiling = 0
        self._compiling = threading.Lock()
        self._thread = threading.local()
        first = self.compiled_for(model.spec.looks[0])
        self.streams = int(first.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        # On a process's first inference, OpenVINO's bindings give up the GIL while they hold a C++ initialisation lock.
        # Two threads that get there together deadlock, so one goes ahead.
        self.outputs(np.zeros((1, model.spec.input_px, model.spec.input_px, 3), np.uint8), model.spec.looks[0])
        vars(self._thread).clear()

    def compiled_for(self, look: Pass) -> Any:
        """Compile on first use: a quick run never needs the close look.

        Each graph has its own copy of the trunk. On a large slide, where memory matters and compiling again does not,
        one makes way for the other.
        """
        with self._compiling:
            if look not in self._compiled:
                if self._tiles_since_compiling > _MANY_TILES:
                    self._compiled.clear()
                self._tiles_since_compiling = 0
                together = (look,) if look == "features" else self._model.spec.looks
                key = digest(self._model.key, together, openvino.get_version(), _GRAPH_REVISION)[:32]
                folder = _GRAPHS.folder(key, lambda scratch: _convert(self._model, together, scratch))
                self._compiled[look] = self._core.compile_model(folder / f"{look}.xml", "CPU", self._settings)
            return self._compiled[look]

    def outputs(self, tiles: Pixels, run_for: Pass) -> list[NDArray[np.float32]]:
        requests = vars(self._thread)
        if run_for not in requests:
            requests[run_for] = self.compiled_for(run_for).create_infer_request()
        self._tiles_since_compiling += len(tiles)
        results = [requests[run_for].infer(tile[None]).to_tuple() for tile in tiles]
        return [np.concatenate(output) for output in zip(*results, strict=True)]
