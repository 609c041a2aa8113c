"""Finding a pretrained trunk's files: in a folder, in a cache, or on the Hugging Face hub."""

from contextlib import suppress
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


def _in_hub_cache(name: str) -> TrunkFiles | None:
    # hf_hub_download can make a connection even with local_files_only; this only looks at the disk.
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    return _in_folder(Path(config).parent) if isinstance(config, str) else None


def _download(name: str) -> TrunkFiles | None:
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    constants.HF_HUB_DISABLE_TELEMETRY = True  # its variable is read on import, which timm may have done already
    config = hf_hub_download(name, "config.json")
    for weights in _WEIGHT_FILES:
        with suppress(EntryNotFoundError):
            return TrunkFiles(Path(config), Path(hf_hub_download(name, weights)))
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
        if files := _in_folder(by_hand) or _in_hub_cache(source) or _download(source):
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
