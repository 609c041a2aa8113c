"""A folder in WSInfer's layout as a `ModelSpec`. Reading one runs none of its code, and needs no torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.core.storage import digest, file_digest, parse_record, read_document
from napari_softmoe.heatmaps.classes import MAX_CLASSES
from napari_softmoe.models.spec import EncoderReference, ModelSpec

CONFIG_FILE = "config.json"
SAFETENSORS_FILE = "model.safetensors"
TORCHSCRIPT_FILE = "torchscript_model.pt"
MAX_MAP_SIZE = 64
_TUMOUR = {"tumor", "tumour", "malignant", "cancer"}
_NOT_TUMOUR = {"other", "benign", "normal", *(f"{no}{word}" for no in ("no", "non", "not") for word in _TUMOUR)}


class _Step(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Literal["Resize", "ToTensor", "Normalize"]
    arguments: dict[Literal["size", "mean", "std"], Any] | None = None


class Config(BaseModel):
    """config.json. WSInfer lets it hold further keys, and ``map_size`` is ours."""

    spec_version: Literal["1.0"] = "1.0"
    architecture: str
    num_classes: PositiveInt
    class_names: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    patch_size_pixels: PositiveInt
    spacing_um_px: PositiveFloat
    transform: tuple[_Step, ...]
    map_size: int = Field(default=1, ge=1, le=MAX_MAP_SIZE)
    """For a network that gives a dense map: how many of its values to keep along a tile's side."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.num_classes == len(self.class_names) == len(set(self.class_names)):
            raise ValueError("class_names must name each of the num_classes once")
        steps = " ".join(step.name for step in self.transform)
        if not re.fullmatch("(Resize )?ToTensor( Normalize)?", steps):
            raise ValueError("transform must be Resize, ToTensor and Normalize, in that order")
        return self

    @property
    def preprocessing(self) -> dict[str, Any]:
        given = {key: value for step in self.transform for key, value in (step.arguments or {}).items()}
        size = given.get("size", self.patch_size_pixels)
        is_square = isinstance(size, list) and size and size == size[:1] * len(size)
        return {
            "mpp": self.spacing_um_px,
            "instance_px": self.patch_size_pixels,
            "input_px": size[0] if is_square else size,
            "mean": given.get("mean", (0, 0, 0)),
            "std": given.get("std", (1, 1, 1)),
        }


@dataclass(frozen=True)
class PublishedFiles:
    """Where a model's weights are, what their hash must be, and whether TorchScript among them may run."""

    folder: Path
    sha256: str
    may_run_code: bool


def weight_files(folder: Path) -> list[Path]:
    return [folder / name for name in (SAFETENSORS_FILE, TORCHSCRIPT_FILE) if (folder / name).is_file()]


def is_published(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file() and bool(weight_files(folder))


@lru_cache(32)
def _digest_at(path: Path, _size: int, _changed_ns: int) -> str:
    """A window opens its recent models often, so a hash is kept for as long as its file stays the same."""
    return file_digest(path)


def weights_digest(folder: Path) -> str:
    """Return the SHA-256 of the weights' file or, of both, that of their SHA-256s."""
    digests = [_digest_at(path, path.stat().st_size, path.stat().st_ctime_ns) for path in weight_files(folder)]
    return digests[0] if len(digests) == 1 else digest(digests)


def read_config(folder: Path) -> Config:
    return parse_record(Config, read_document(folder / CONFIG_FILE), folder / CONFIG_FILE)


def plain(name: str) -> str:
    """Class names have changed their case and punctuation between a model's revisions."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _self_evident(classes: Sequence[str]) -> list[str]:
    """Return the class that is called tumour, if every other is plainly called something that is not."""
    rest = [name for name in classes if plain(name) not in _NOT_TUMOUR]
    return rest if len(rest) == 1 and plain(rest[0]) in _TUMOUR else []


def tumour_among(classes: Sequence[str], wanted: Sequence[str], source: object) -> tuple[str, ...]:
    """Return the classes that count as tumour, as the model spells them. Ask, rather than guess."""
    wanted = wanted or _self_evident(classes)
    remedy = f"Say which are tumour with --tumour-classes A,B. Its classes are {', '.join(classes)}."
    if not wanted:
        raise ModelError(source, "does not say which of its classes are tumour", remedy, Need.TUMOUR_CLASSES)
    chosen = set()
    for name in wanted:
        alike = [name] if name in classes else [own for own in classes if plain(own) == plain(name)]
        if len(alike) != 1:
            raise ModelError(source, f"has no class '{name}'", remedy)
        chosen.add(alike[0])
    if len(chosen) == len(classes) > 1:
        raise ModelError(source, "would show tumour everywhere if all its classes counted", remedy)
    return tuple(name for name in classes if name in chosen)


def published_spec(folder: Path, name: str, weights: EncoderReference, tumour: Sequence[str]) -> ModelSpec:
    """Describe a folder. It has no operating point, and so gives no verdict until it is calibrated."""
    config = read_config(folder)
    network = {
        "kind": "published",
        "name": config.architecture,
        "classes": config.class_names,
        "tumour": tumour_among(config.class_names, tumour, weights.source),
        "patches": config.map_size,
    }
    spec = config.preprocessing | {"name": name, "architecture": {"backbone": network}, "trunk": weights.model_dump()}
    return parse_record(
        ModelSpec, spec | {"format_version": ModelSpec.model_fields["format_version"].default}, folder / CONFIG_FILE
    )
