"""Putting weights into a network, strictly, and writing them out."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from napari_softmoe.errors import ModelError
from napari_softmoe.model_spec import Architecture, Features, Pass, Preprocessing, member_prefix
from napari_softmoe.models.ensemble import Ensemble
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.models.folder import WEIGHTS_FILE, Model, require_pixels
from napari_softmoe.models.hub import find_trunk
from napari_softmoe.models.network import Network
from napari_softmoe.models.pretrained import Weights, read_pretrained

AnyNetwork = Network | FineNetwork


def build_network(architecture: Architecture, preprocessing: Preprocessing) -> AnyNetwork:
    """Return a network with random weights."""
    return (FineNetwork if architecture.fine else Network)(architecture, preprocessing)


class OneLook(torch.nn.Module):
    """A network's outputs for one look as a module's ``forward``, which is what gets traced."""

    def __init__(self, network: AnyNetwork | Ensemble, look: Pass) -> None:
        super().__init__()
        self.network = network
        self.look = look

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


def _trunk_weights(model: Model, network: AnyNetwork) -> Weights:
    """Return the pretrained weights that a model names instead of holding them."""
    trunk = model.spec.trunk
    shape = network.architecture.backbone
    if trunk is None or isinstance(shape, Features):
        return {}
    files = find_trunk(trunk.source, trunk.revision, trunk.sha256)
    if files.sha256 != trunk.sha256:
        cause = f"is not the trunk that {model.name} was trained on, whose SHA-256 is {trunk.sha256}"
        raise ModelError(files.weights, cause, "Put that version in its place, or use a standalone export.")
    # The model keeps what it was trained with, whatever is known of its trunk today.
    pretrained = read_pretrained(files, heads=getattr(shape, "heads", None), mean=model.spec.mean, std=model.spec.std)
    published = pretrained.weights_for(shape, network.preprocessing.input_px)
    named = {f"backbone.{name}": value for name, value in published.items()}
    return {name: value for name, value in named.items() if network.in_trunk(name)}


def load_network(model: Model) -> AnyNetwork | Ensemble:
    """Build a model's network, ready to score. No weight is held twice on the way."""
    spec = model.spec
    require_pixels(model)
    with torch.device("meta"):
        members = [build_network(spec.architecture, spec.preprocessing) for _ in range(spec.architecture.members)]
    path = model.folder / WEIGHTS_FILE
    try:
        weights = load_file(path)
    except (SafetensorError, OSError) as error:
        raise ModelError(path, f"is damaged ({error})", "Copy the model again.") from error
    trunk = _trunk_weights(model, members[0])
    network = members[0] if len(members) == 1 else Ensemble(members)
    for prefix in [""] if len(members) == 1 else map(member_prefix, range(len(members))):
        weights |= {prefix + name: value for name, value in trunk.items()}
    assign(network, weights, path)
    return network.eval()


def _unshared(value: torch.Tensor, seen: set[int]) -> torch.Tensor:
    """An ensemble's members share their trunk's tensors, which safetensors refuses."""
    value = value.detach().cpu().contiguous()
    if value.data_ptr() in seen:
        value = value.clone()
    seen.add(value.data_ptr())
    return value


def save_weights(weights: Weights, path: Path) -> None:
    """Write a safetensors file, which unlike a pickle cannot carry code."""
    path.touch()
    usual = path.stat().st_mode
    seen: set[int] = set()
    try:
        save_file({name: _unshared(value, seen) for name, value in weights.items()}, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    # safetensors leaves a file that only its owner can read. Some drives, such as USB sticks, have no permissions.
    with suppress(OSError):
        path.chmod(usual)
