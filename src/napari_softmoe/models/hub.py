"""Finding a pretrained trunk's files: in a folder, in a cache, or on the Hugging Face hub."""

import io
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import cache_folder, digest, file_digest, read_document
from napari_softmoe.models.known_encoders import OFFERED, short_name

_CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_INDEX = ".index.json"
_DOWNLOADS = (["model*.safetensors*"], ["pytorch_model*.bin*"])
"""Pickled weights are fetched only where there are no others."""
_WEIGHT_FILES = ("model.safetensors", f"model.safetensors{_INDEX}", "pytorch_model.bin", f"pytorch_model.bin{_INDEX}")


@dataclass(frozen=True)
class EncoderFiles:
    """A checkpoint on this machine. ``weights`` is its one file, or the index of its shards."""

    source: str
    config: Path
    weights: Path
    revision: str | None = None
    """The hub's commit, if the files came from there."""

    @property
    def shards(self) -> list[Path]:
        """The files that hold the weights."""
        if not self.weights.name.endswith(_INDEX):
            return [self.weights]
        index = read_document(self.weights)
        names = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(names, dict) or not names:
            raise ModelError(self.weights, "lists no shards", "Download the trunk again.")
        return [self.weights.with_name(Path(name).name) for name in sorted(set(map(str, names.values())))]

    @cached_property
    def sha256(self) -> str:
        """The SHA-256 of the weights' file or, of several, that of their SHA-256s."""
        digests = [file_digest(shard) for shard in self.shards]
        return digests[0] if len(digests) == 1 else digest(digests)

    def preprocessor(self) -> Path | None:
        """Return transformers' file on normalisation, which another program's download may have left out."""
        beside = self.config.with_name(_PREPROCESSOR)
        if self.revision and not beside.is_file():
            _snapshot(self.source, self.revision, [_PREPROCESSOR])
        return beside if beside.is_file() else None


def _in_folder(source: str, folder: Path, revision: str | None = None) -> EncoderFiles | None:
    for name in _WEIGHT_FILES:
        files = EncoderFiles(source, folder / _CONFIG, folder / name, revision)
        if files.config.is_file() and files.weights.is_file() and all(shard.is_file() for shard in files.shards):
            return files
    return None


def _in_hub_cache(source: str, revision: str | None) -> EncoderFiles | None:
    # The download can make a connection even with local_files_only; this only looks at the disk.
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(source, _CONFIG, revision=revision)
    return _in_folder(source, Path(config).parent, Path(config).parent.name) if isinstance(config, str) else None


def _by_hand(source: str) -> Path:
    return cache_folder("trunks") / source.replace("/", "--")


def _telling(progress: Progress) -> type:
    """Return a progress bar for the hub's client that only passes its numbers on."""
    from tqdm import tqdm

    class Telling(tqdm):  # type: ignore[misc]
        def __init__(self, *given: Any, name: object = None, **options: Any) -> None:
            super().__init__(*given, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            if self.total and self.total > 1:
                progress("Downloading", int(self.n), int(self.total))

    return Telling


def download_files(
    source: str, revision: str | None, patterns: list[str], remedy: str, progress: Progress = silent
) -> Path:
    """Download some of a repository's files, all from one commit, which names the folder that is returned."""
    import huggingface_hub

    # Its variable is read on import, which timm may have done already.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    bars: dict[str, Any] = {} if progress is silent else {"tqdm_class": _telling(progress)}
    try:
        return Path(huggingface_hub.snapshot_download(source, revision=revision, allow_patterns=patterns, **bars))
    except Exception as error:  # the hub client raises its transport's classes as well as its own
        status = _http_status(error)
        cause = f"could not be downloaded ({_why(status) if status else f'no connection: {type(error).__name__}'})"
        raise ModelError(source, cause, remedy, None if status else Need.NETWORK) from error


def _snapshot(source: str, revision: str | None, patterns: list[str]) -> Path:
    remedy = (
        f"To work offline, fetch this trunk's config.json, model.safetensors and any {_PREPROCESSOR} from "
        f"https://huggingface.co/{source} on another machine and put them in {_by_hand(source)}, or run "
        "'napari-softmoe export standalone' there. A gated model needs 'hf auth login' first."
    )
    return download_files(source, revision, patterns, remedy)


def has_encoder(source: str, revision: str | None) -> bool:
    """Tell whether a hub id's files are on this machine."""
    return bool(_in_folder(source, _by_hand(source)) or _in_hub_cache(source, revision) or _in_hub_cache(source, None))


def _download(source: str, revision: str | None) -> EncoderFiles:
    if name := short_name(source):
        print(f"Downloading {OFFERED[name]}.", file=sys.stderr)
    for weights in _DOWNLOADS:
        folder = _snapshot(source, revision, [_CONFIG, _PREPROCESSOR, *weights])
        if files := _in_folder(source, folder, folder.name):
            return files
    cause = f"has no {_CONFIG} with a model.safetensors or a pytorch_model.bin on the hub, whole or in shards"
    raise ModelError(source, cause, "Use a trunk in timm's or transformers' layout.")


def _http_status(error: Exception) -> int | None:
    """Return what the hub answered. The client wraps a server's error in one that speaks of a missing file."""
    causes = (error, error.__cause__)
    return next(filter(None, (getattr(getattr(one, "response", None), "status_code", None) for one in causes)), None)


def _why(status: int) -> str:
    if status >= 500 or status == 429:
        return f"the hub's server answered {status}, so try again later"
    return f"the hub answered {status}: no such model or revision, or no access to it"


def find_encoder(source: str, revision: str | None = None, sha256: str | None = None) -> EncoderFiles:
    """Return the files of a folder or a hub id. The network is touched only if no copy is on this machine.

    With ``sha256``, a copy with those weights is preferred, whatever its revision. The caller checks what it gets.
    """
    if Path(source).is_absolute() or Path(source).is_dir():
        files = _in_folder(source, Path(source))
        if files is None:
            cause = "holds no config.json with a model.safetensors, a pytorch_model.bin or all of their shards"
            raise ModelError(source, cause, "Put the trunk's files there.")
        return files
    found = (
        _in_folder(source, _by_hand(source)),
        _in_hub_cache(source, revision),
        sha256 and _in_hub_cache(source, None),
    )
    copies = [files for files in found if isinstance(files, EncoderFiles)]
    wanted = next((files for files in copies if sha256 in (None, files.sha256)), None)
    return wanted or (_download(source, revision) if revision or not copies else copies[0])
