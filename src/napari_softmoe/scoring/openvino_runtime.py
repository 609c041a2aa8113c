"""Scoring on CPUs with OpenVINO. A model is converted once; later runs do not import torch."""

import os
import threading
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.models.folder import Model
from napari_softmoe.slides.source import Pixels
from napari_softmoe.storage import cache_folder, digest, locked, replacing_folder

# Without this, the import itself reports to Google Analytics.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino

_GRAPH_REVISION = 1
_GRAPH = "model.xml"


def has_bfloat16() -> bool:
    """Tell whether the CPU computes in bfloat16 natively."""
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _convert(model: Model, folder: Path) -> None:
    import torch

    from napari_softmoe.models.weights import load_network

    network = load_network(model).requires_grad_(False)
    example = torch.zeros((1, model.spec.input_px, model.spec.input_px, 3), dtype=torch.uint8)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tracing warns that shapes become constants, as they should
        graph = openvino.convert_model(
            torch.jit.trace(network, example, check_trace=False), input=[list(example.shape)], example_input=example
        )
    with replacing_folder(folder) as scratch:
        try:
            openvino.save_model(graph, scratch / _GRAPH, compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(str(error)) from error


class OpenVinoRuntime:
    """A compiled model with one stream per group of cores, each taking one instance at a time."""

    batch = 4

    def __init__(self, model: Model, precision: str) -> None:
        core = openvino.Core()
        folder = cache_folder("openvino") / digest(model.key, openvino.get_version(), _GRAPH_REVISION)[:32]
        with locked(folder, wait_s=-1):
            try:
                graph = core.read_model(folder / _GRAPH)
            except RuntimeError:  # not converted yet, or damaged since
                _convert(model, folder)
                graph = core.read_model(folder / _GRAPH)
        # Left alone, OpenVINO picks the precision itself.
        settings = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "PERFORMANCE_HINT": "THROUGHPUT",
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled = core.compile_model(graph, "CPU", settings)
        self.streams = int(self._compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        self._thread = threading.local()
        # On a process's first inference, OpenVINO's bindings give up the GIL while they hold a C++ initialisation lock.
        # Two threads that get there together deadlock, so one goes ahead.
        self.logits(np.zeros((1, model.spec.input_px, model.spec.input_px, 3), np.uint8))
        del self._thread.request

    def logits(self, instances: Pixels) -> NDArray[np.float32]:
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compiled.create_infer_request()
        pairs = np.concatenate([self._thread.request.infer(instance[None])[0] for instance in instances])
        return np.asarray(pairs[:, 1] - pairs[:, 0], np.float32)
