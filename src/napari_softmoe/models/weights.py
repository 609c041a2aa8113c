"""Putting weights into a network, strictly, and writing them out."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from napari_softmoe.core.errors import ModelError
from napari_softmoe.models.feature_network import FeatureNetwork
from napari_softmoe.models.folder import WEIGHTS_FILE, Model, require_pixels
from napari_softmoe.models.hub import find_encoder
from napari_softmoe.models.network import Ensemble, Network, Weights, assign
from napari_softmoe.models.patch_network import PatchNetwork
from napari_softmoe.models.pretrained import read_pretrained
from napari_softmoe.models.spec import Architecture, Features, Preprocessing, Published
from napari_softmoe.models.tile_network import TileNetwork


def build_network(architecture: Architecture, preprocessing: Preprocessing) -> Network:
    """Return a network with random weights."""
    if isinstance(architecture.backbone, Features):
        return FeatureNetwork(architecture, preprocessing, architecture.backbone)
    if architecture.fine:
        return PatchNetwork(architecture, preprocessing, architecture.fine)
    return TileNetwork(architecture, preprocessing)


def _encoder_weights(model: Model, network: Network) -> Weights:
    """Return the pretrained weights that a model names instead of holding them."""
    encoder = model.spec.trunk
    shape = network.architecture.backbone
    if encoder is None or isinstance(shape, Features | Published):
        return {}
    files = find_encoder(encoder.source, encoder.revision, encoder.sha256)
    if files.sha256 != encoder.sha256:
        cause = f"is not the trunk that {model.name} was trained on, whose SHA-256 is {encoder.sha256}"
        raise ModelError(files.weights, cause, "Put that version in its place, or use a standalone export.")
    # The model keeps what it was trained with, whatever is known of its encoder today.
    pretrained = read_pretrained(files, heads=getattr(shape, "heads", None), mean=model.spec.mean, std=model.spec.std)
    published = pretrained.weights_for(shape, network.preprocessing.input_px)
    return {f"backbone.{name}": value for name, value in published.items() if network.is_frozen(f"backbone.{name}")}


def load_members(model: Model) -> list[Network]:
    """Build a model's one network, or those of an ensemble, ready to score. No weight is held twice on the way."""
    spec = model.spec
    with torch.device("meta"):
        members = [build_network(spec.architecture, spec.preprocessing) for _ in range(spec.architecture.members)]
    path = model.folder / WEIGHTS_FILE
    try:
        weights = load_file(path)
    except (SafetensorError, OSError) as error:
        raise ModelError(path, f"is damaged ({error})", "Copy the model again.") from error
    encoder = _encoder_weights(model, members[0])
    for number, member in enumerate(members):
        prefix = f"members.{number}." if len(members) > 1 else ""
        own = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
        assign(member.eval(), own | encoder, path)
    return members


def load_network(model: Model) -> Network:
    """Build a model that reads pixels as one network."""
    require_pixels(model)
    members = load_members(model)
    return members[0] if len(members) == 1 else Ensemble(members).eval()


def ensemble_weights(members: Sequence[Model]) -> Weights:
    """Return the weights of the average of several models of one shape."""
    each = (load_file(member.folder / WEIGHTS_FILE) for member in members)
    return {f"members.{number}.{name}": value for number, own in enumerate(each) for name, value in own.items()}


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
