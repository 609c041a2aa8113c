"""Finding a pretrained trunk's files: in a folder, in a cache, or on the Hugging Face hub."""

import os
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.errors import ModelError
from napari_softmoe.storage import cache_folder

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class TrunkFiles:
    """A checkpoint on this machine."""

    config: Path
    weights: Path


def _in_folder(folder: Path) -> TrunkFiles | None:
    found = (TrunkFiles(folder / "config.json", folder / name) for name in _WEIGHT_FILES)
    return next((files for files in found if files.config.is_file() and files.weights.is_file()), None)


def _from_hub(name: str, *, download: bool) -> TrunkFiles | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for weights in _WEIGHT_FILES:
        try:
            config = hf_hub_download(name, "config.json", local_files_only=not download)
            return TrunkFiles(Path(config), Path(hf_hub_download(name, weights, local_files_only=not download)))
        except EntryNotFoundError:
            continue
    return None


def find_trunk(source: str) -> TrunkFiles:
    """Return the files of a folder or a hub id. The network is touched only if no copy is on this machine."""
    if Path(source).is_absolute() or Path(source).is_dir():
        if files := _in_folder(Path(source)):
            return files
        raise ModelError(source, "holds no config.json with a model.safetensors", "Put the trunk's files there.")
    by_hand = cache_folder("trunks") / source.replace("/", "--")
    cause = "no connection, or no such model"
    try:
        if files := _in_folder(by_hand) or _from_hub(source, download=False) or _from_hub(source, download=True):
            return files
    except Exception as error:  # the hub client raises its transport's classes as well as its own
        cause = type(error).__name__
    raise ModelError(
        source,
        f"this trunk could not be downloaded ({cause})",
        f"To work offline, fetch config.json and model.safetensors from https://huggingface.co/{source} on another "
        f"machine and put them in {by_hand}, or run 'napari-softmoe export standalone' there. "
        "A gated model needs 'hf auth login' first.",
    )
