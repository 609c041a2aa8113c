"""A model as a folder that WSInfer, and its QuPath extension, load as a local model."""

import json
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from napari_softmoe.models.ensemble import Ensemble
from napari_softmoe.models.folder import Model, copy_credits
from napari_softmoe.models.weights import AnyNetwork, load_network
from napari_softmoe.storage import RESEARCH_USE, replacing_folder, require_new_folder, write_text


class _Normalised(nn.Module):
    """WSInfer resizes and normalises by itself, and always applies softmax to the two logits."""

    def __init__(self, network: AnyNetwork | Ensemble) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.tail(self.network.trunk(images))


def export_wsinfer(model: Model, folder: Path) -> None:
    """Write ``torchscript_model.pt`` and ``config.json``. The operating point cannot travel with them."""
    require_new_folder(folder)
    spec = model.spec
    config = {
        "spec_version": "1.0",
        "architecture": f"napari-softmoe {model.name}. {RESEARCH_USE}",
        "num_classes": 2,
        "class_names": ["Other", "Tumor"],
        "patch_size_pixels": spec.instance_px,
        "spacing_um_px": spec.mpp,
        "transform": [
            {"name": "Resize", "arguments": {"size": spec.input_px}},
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": {"mean": spec.mean, "std": spec.std}},
        ],
    }
    network = _Normalised(load_network(model)).eval().requires_grad_(False)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tracing warns that the sizes of an instance become constants, as they should
        traced = torch.jit.trace(network, torch.zeros(2, 3, spec.input_px, spec.input_px), check_trace=False)
        with replacing_folder(folder) as scratch:
            with (scratch / "torchscript_model.pt").open("wb") as stream:
                torch.jit.save(traced, stream)
            write_text(scratch / "config.json", json.dumps(config, indent=1))
            copy_credits(model, scratch)
