"""Finding a pretrained trunk's files: in a folder, in a cache, or on the Hugging Face hub."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from napari_softmoe.errors import ModelError
from napari_softmoe.storage import cache_folder, digest, file_digest, read_document

_CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_INDEX = ".index.json"
_WEIGHT_FILES = ("model.safetensors", f"model.safetensors{_INDEX}", "pytorch_model.bin", f"pytorch_model.bin{_INDEX}")


@dataclass(frozen=True)
class TrunkFiles:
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
        """Return transformers' file on normalisation, fetching it if need be; None if the trunk has none."""
        beside = self.config.with_name(_PREPROCESSOR)
        if beside.is_file():
            return beside
        if self.revision is None or _known_to_be_absent(self.source, _PREPROCESSOR, self.revision):
            return None
        try:
            return _fetch(self.source, _PREPROCESSOR, self.revision)
        except Exception as error:  # the hub client raises its transport's classes as well as its own
            cause = f"its {_PREPROCESSOR} could not be downloaded ({_why(error)})"
            remedy = "Try again with a connection, or give mean and std under [trunk] in the recipe."
            raise ModelError(self.source, cause, remedy) from error


def _in_folder(source: str, folder: Path, revision: str | None = None) -> TrunkFiles | None:
    for name in _WEIGHT_FILES:
        files = TrunkFiles(source, folder / _CONFIG, folder / name, revision)
        if files.config.is_file() and files.weights.is_file() and all(shard.is_file() for shard in files.shards):
            return files
    return None


def _in_hub_cache(source: str, revision: str | None) -> TrunkFiles | None:
    # hf_hub_download can make a connection even with local_files_only; this only looks at the disk.
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(source, _CONFIG, revision=revision)
    return _in_folder(source, Path(config).parent, Path(config).parent.name) if isinstance(config, str) else None


def _known_to_be_absent(source: str, name: str, revision: str) -> bool:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(source, name, revision=revision) is _CACHED_NO_EXIST


def _fetch(source: str, name: str, revision: str | None) -> Path | None:
    """Download one file. Return None only if the hub itself says that there is none."""
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    constants.HF_HUB_DISABLE_TELEMETRY = True  # its variable is read on import, which timm may have done already
    try:
        return Path(hf_hub_download(source, name, revision=revision))
    except LocalEntryNotFoundError:  # a kind of the next, but it means no connection or a server's error
        raise
    except EntryNotFoundError:
        return None


def _download(source: str, revision: str | None) -> TrunkFiles:
    config = _fetch(source, _CONFIG, revision)
    if config is None:
        raise ModelError(source, f"has no {_CONFIG} on the hub", "Use a trunk in timm's or transformers' layout.")
    # All files come from one commit, even if the branch moves meanwhile.
    commit = config.parent.name
    for name in _WEIGHT_FILES:
        weights = _fetch(source, name, commit)
        if weights is None:
            continue
        files = TrunkFiles(source, config, weights, commit)
        for shard in files.shards:
            if _fetch(source, shard.name, commit) is None:
                raise ModelError(source, f"lacks its shard {shard.name} on the hub", "Choose another revision.")
        return files
    cause = "has no model.safetensors or pytorch_model.bin on the hub, whole or in shards"
    raise ModelError(source, cause, "Use a trunk in timm's or transformers' layout.")


def _why(error: Exception) -> str:
    """Say what the hub answered. The client wraps a server's error in one that speaks of a missing file."""
    causes = (error, error.__cause__)
    status = next(filter(None, (getattr(getattr(one, "response", None), "status_code", None) for one in causes)), None)
    if status is None:
        return f"no connection: {type(error).__name__}"
    if status >= 500 or status == 429:
        return f"the hub's server answered {status}, so try again later"
    return f"the hub answered {status}: no such model or revision, or no access to it"


def _copies(source: str, by_hand: Path, revision: str | None, *, any_revision: bool) -> Iterator[TrunkFiles | None]:
    yield _in_folder(source, by_hand)
    yield _in_hub_cache(source, revision)
    if revision and any_revision:
        yield _in_hub_cache(source, None)


def find_trunk(source: str, revision: str | None = None, sha256: str | None = None) -> TrunkFiles:
    """Return the files of a folder or a hub id. The network is touched only if no copy is on this machine.

    With ``sha256``, a copy with those weights is preferred, whatever its revision. The caller checks what it gets.
    """
    if Path(source).is_absolute() or Path(source).is_dir():
        files = _in_folder(source, Path(source))
        if files is None:
            cause = "holds no config.json with a model.safetensors, a pytorch_model.bin or all of their shards"
            raise ModelError(source, cause, "Put the trunk's files there.")
        return files
    by_hand = cache_folder("trunks") / source.replace("/", "--")
    other = None
    try:
        for files in filter(None, _copies(source, by_hand, revision, any_revision=bool(sha256))):
            if sha256 is None or files.sha256 == sha256:
                return files
            other = files
        return _download(source, revision) if revision or other is None else other
    except ModelError:
        raise
    except Exception as error:  # the hub client raises its transport's classes as well as its own
        if other:
            return other
        raise ModelError(
            source,
            f"this trunk could not be downloaded ({_why(error)})",
            f"To work offline, fetch config.json, model.safetensors and any {_PREPROCESSOR} from "
            f"https://huggingface.co/{source} on another machine and put them in {by_hand}, or run "
            "'napari-softmoe export standalone' there. A gated model needs 'hf auth login' first.",
        ) from error
