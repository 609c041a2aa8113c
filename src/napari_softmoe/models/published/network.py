"""A published model's network, in torch."""

import warnings
from pathlib import Path
from typing import cast

import napari_softmoe.models.triton_clash  # noqa: F401

# isort: split
import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.models.network import assign
from napari_softmoe.models.published.config import SAFETENSORS_FILE, TORCHSCRIPT_FILE, PublishedFiles, weights_digest
from napari_softmoe.models.spec import Preprocessing, Published


def timm_has(architecture: str) -> bool:
    """Tell a plain name of timm's. With a prefix, timm would fetch a config from anywhere."""
    return architecture in timm.list_models()


class _FromPixels(nn.Module):
    """Maps uint8 tiles to the network's own logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(preprocessing.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(preprocessing.std)[:, None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        images = (pixels.permute(0, 3, 1, 2).to(self.mean.dtype) / 255 - self.mean) / self.std
        return self.network(images)  # type: ignore[no-any-return]

    def outputs(self, pixels: Tensor, run_for: str) -> tuple[Tensor]:
        return (self(pixels),)


def _from_safetensors(path: Path, shape: Published) -> nn.Module:
    network = timm.create_model(shape.name, num_classes=len(shape.classes))
    try:
        assign(network, {name: value.clone() for name, value in load_file(path).items()}, path)
    except SafetensorError as error:
        raise ModelError(path, f"is damaged ({error})", "Copy or fetch the model again.") from error
    return network.float()


def _from_torchscript(path: Path) -> nn.Module:
    try:
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.simplefilter("ignore")  # torch has deprecated the format that WSInfer publishes in
            return cast(nn.Module, torch.jit.load(stream, map_location="cpu"))
    except (RuntimeError, ValueError) as error:
        cause = f"is not TorchScript that loads here ({str(error).strip().splitlines()[0]})"
        raise ModelError(path, cause, "Copy it again, or save the network with torch.jit.save.") from error


def _require_fitting_output(network: nn.Module, files: PublishedFiles, shape: Published, input_px: int) -> None:
    try:
        with torch.no_grad():
            logits = network(torch.zeros(2, input_px, input_px, 3, dtype=torch.uint8))
    except RuntimeError as error:
        cause = f"fails on tiles of {input_px} px ({str(error).strip().splitlines()[-1]})"
        raise ModelError(files.folder, cause, "Correct the size under Resize in its config.json.") from error
    given = tuple(logits.shape[1:]) if isinstance(logits, Tensor) else None
    classes, *sides = given or (1,)
    is_map = len(sides) == 2 and sides[0] == sides[1] and sides[0] % shape.patches == 0
    is_unsaid_map = is_map and shape.patches == 1 < sides[0]
    if given is None or classes != len(shape.classes) or is_unsaid_map or not (is_map if sides else shape.patches == 1):
        cause = f"gives {given or 'no single tensor'} for a tile, which does not fit its config.json"
        remedy = "Give one logit for each class, or a square map of them with a map_size that divides its side."
        raise ModelError(files.folder, cause, remedy)


def load_published(files: PublishedFiles, shape: Published, preprocessing: Preprocessing) -> nn.Module:
    """Build the network from safetensors if timm has its architecture, and else from its TorchScript."""
    if weights_digest(files.folder) != files.sha256:
        cause = f"no longer holds the weights that were chosen, whose SHA-256 is {files.sha256}"
        raise ModelError(files.folder, cause, "Put that version in its place, or calibrate the new one.")
    script = files.folder / TORCHSCRIPT_FILE
    if (files.folder / SAFETENSORS_FILE).is_file() and timm_has(shape.name):
        inner = _from_safetensors(files.folder / SAFETENSORS_FILE, shape)
    elif not script.is_file():
        raise ModelError(files.folder, f"is a '{shape.name}', which timm does not have", f"Add its {TORCHSCRIPT_FILE}.")
    elif not files.may_run_code:
        remedy = f"If you trust it, score any slide once with --model {files.folder}."
        raise ModelError(
            script, "is code, which is not run because a study or a model points to it", remedy, Need.WEIGHTS_FOLDER
        )
    else:
        inner = _from_torchscript(script)
    network = _FromPixels(inner, preprocessing).eval()
    _require_fitting_output(network, files, shape, preprocessing.input_px)
    return network
