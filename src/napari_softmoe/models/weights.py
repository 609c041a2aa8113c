"""Putting weights into a network, strictly, and writing them out."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from napari_softmoe.errors import ModelError
from napari_softmoe.model_spec import Architecture, LookName, Preprocessing
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.models.folder import WEIGHTS_FILE, Model
from napari_softmoe.models.hub import find_trunk
from napari_softmoe.models.network import Network
from napari_softmoe.models.pretrained import Pretrained, Weights, read_pretrained
from napari_softmoe.storage import file_digest

AnyNetwork = Network | FineNetwork


def build_network(architecture: Architecture, preprocessing: Preprocessing) -> AnyNetwork:
    """Return a network with random weights."""
    return (FineNetwork if architecture.fine else Network)(architecture, preprocessing)


class OneLook(torch.nn.Module):
    """A network's outputs for one look as a module's ``forward``, which is what gets traced."""

    def __init__(self, network: AnyNetwork, look: LookName) -> None:
        super().__init__()
        self.network, self.look = network, look

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.network.outputs(pixels, self.look)


def assign(network: torch.nn.Module, weights: Weights, source: object) -> None:
    """Make these very tensors the network's weights. Every one must match, in name and in shape."""
    expected = network.state_dict()
    faults = [
        *(f"{name} is missing" for name in expected if name not in weights),
        *(f"{name} is not expected" for name in weights if name not in expected),
        *(
            f"{n} has another shape"
            for n, value in weights.items()
            if n in expected and value.shape != expected[n].shape
        ),
    ]
    if faults:
        cause = f"does not fit the architecture ({len(faults)} faults: {', '.join(faults[:3])})"
        raise ModelError(source, cause, "Use the weights that belong to this configuration.")
    network.load_state_dict(weights, assign=True)


def backbone_weights(network: AnyNetwork, pretrained: Pretrained) -> Weights:
    """Return pretrained weights under the names that they have in ``network``."""
    weights = pretrained.weights_for(network.architecture.backbone, network.preprocessing.input_px)
    return {f"backbone.{name}": value for name, value in weights.items()}


def load_network(model: Model) -> AnyNetwork:
    """Build a model's network, ready to score. No weight is held twice on the way."""
    with torch.device("meta"):
        network = build_network(model.spec.architecture, model.spec.preprocessing)
    path = model.folder / WEIGHTS_FILE
    try:
        weights = load_file(path)
    except (SafetensorError, OSError) as error:
        raise ModelError(path, f"is damaged ({error})", "Copy the model again.") from error
    if trunk := model.spec.trunk:
        files = find_trunk(trunk.source)
        if file_digest(files.weights) != trunk.sha256:
            cause = f"is not the trunk that {model.name} was trained on, whose SHA-256 is {trunk.sha256}"
            raise ModelError(files.weights, cause, "Put that version in its place, or use a standalone export.")
        published = backbone_weights(network, read_pretrained(files))
        weights |= {name: value for name, value in published.items() if network.in_trunk(name)}
    assign(network, weights, path)
    return network.eval()


def save_weights(weights: Weights, path: Path) -> None:
    """Write a safetensors file, which unlike a pickle cannot carry code."""
    path.touch()
    usual = path.stat().st_mode
    try:
        save_file({name: value.detach().cpu().contiguous() for name, value in weights.items()}, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    # safetensors leaves a file that only its owner can read. Some drives, such as USB sticks, have no permissions.
    with suppress(OSError):
        path.chmod(usual)
