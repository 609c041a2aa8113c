"""A model for use elsewhere: on a machine with no network, or in WSInfer and its QuPath extension."""

import json
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from napari_softmoe.core.storage import RESEARCH_USE, replacing_folder, require_new_folder, write_record, write_text
from napari_softmoe.models.folder import SPEC_FILE, WEIGHTS_FILE, Model, copy_credits
from napari_softmoe.models.network import Network
from napari_softmoe.models.weights import load_network, save_weights


def export_standalone(model: Model, folder: Path) -> None:
    """Write a model folder that names no encoder. Whoever passes it on passes on the encoder's weights too."""
    require_new_folder(folder)
    weights = load_network(model).state_dict()
    with replacing_folder(folder) as scratch:
        save_weights(weights, scratch / WEIGHTS_FILE)
        write_record(scratch / SPEC_FILE, model.spec.model_copy(update={"trunk": None}))
        copy_credits(model, scratch)


class _TwoClasses(nn.Module):
    """WSInfer resizes and normalises by itself. Its softmax of these two logits is the patches' mean probability."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        patches = self.network(self.network.encode(images, "close"), "close").flatten(1)
        return torch.stack([logsigmoid(-patches), logsigmoid(patches)], dim=1).logsumexp(-1)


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
    network = _TwoClasses(load_network(model)).eval().requires_grad_(False)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tracing warns that the sizes of a tile become constants, as they should
        traced = torch.jit.trace(network, torch.zeros(2, 3, spec.input_px, spec.input_px), check_trace=False)
        with replacing_folder(folder) as scratch:
            with (scratch / "torchscript_model.pt").open("wb") as stream:
                torch.jit.save(traced, stream)
            write_text(scratch / "config.json", json.dumps(config, indent=1))
            copy_credits(model, scratch)
