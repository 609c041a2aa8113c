"""A recipe: how to train. Reading one needs no torch."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from napari_softmoe.errors import ModelError
from napari_softmoe.model_spec import Backbone, Tail
from napari_softmoe.storage import FORMAT_VERSION, Record, parse_record, read_document
from napari_softmoe.verdict import Rule

_SHIPPED = Path(__file__).with_name("recipes")


class Trunk(Record):
    """The pretrained backbone to start from."""

    source: str
    """A hub id, or a folder with config.json and weights."""
    depth: PositiveInt | None = None
    """How many of a ViT's blocks to use; by default all."""


class Input(Record):
    """What an instance is."""

    mpp: float = Field(ge=0.05, le=20)
    instance_px: int = Field(default=256, ge=8, le=2048)
    input_px: int = Field(default=224, ge=8, le=2048)
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


class Augment(Record):
    """How training instances are varied."""

    flips: bool = True
    """Mirror images and quarter turns."""
    stain: float = Field(default=0.15, ge=0, le=0.9)
    """The most by which the strength of each stain changes, as a fraction."""
    zoom: float = Field(default=0.0, ge=0, le=0.5)
    """The largest fraction of an instance's side that is cropped away before it is enlarged again."""
    views: PositiveInt = 2
    """With a frozen trunk: how many fixed versions of each bag there are. The first is not augmented."""
    keep_tokens: float = Field(default=1.0, gt=0, le=1)
    """With a frozen ViT trunk: the share of patch tokens that the tail sees in a training step."""


class Schedule(Record):
    """CAMEL2 and its optimiser."""

    steps: PositiveInt = 2000
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.05
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """On the head's input."""
    positive_fraction: float = Field(default=0.1, gt=0, le=1)
    candidate_bags: PositiveInt = 1
    """How many bags of the malignant slide are ranked in a step. The highest-scoring one is used."""
    fade_steps: NonNegativeInt = 0
    """Over how many steps the pretrained MLPs give way to the experts."""
    average_steps: NonNegativeInt = 0
    """The horizon of a running average of the weights, which is what gets validated and kept."""
    validate_every: PositiveInt = 200
    validation_bags: PositiveInt = 16
    """How many bags of each validation slide choose the checkpoint. The operating point uses them all."""
    seed: NonNegativeInt = 0


class Hardware(Record):
    """Trade-offs between time, memory and disk."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """``auto`` is bfloat16 mixed precision on a CUDA GPU that has it, else float32."""
    checkpointing: bool = False
    cache_gb: NonNegativeFloat = 20.0
    fsdp: bool = False
    """Under ``accelerate launch`` on GPUs: share out weights and optimiser state between them."""


class Aggregation(Record):
    """From instances to a slide score."""

    rule: Rule = "top_k"
    k: PositiveInt = 3


class Recipe(Record):
    """Everything that decides a training run, but the study."""

    format_version: int = FORMAT_VERSION
    description: str = ""
    trunk: Trunk | None = None
    backbone: Backbone | None = None
    """In place of ``trunk``: the shape of a backbone that starts from random weights."""
    input: Input
    tail: Tail
    augment: Augment = Augment()
    training: Schedule = Schedule()
    hardware: Hardware = Hardware()
    verdict: Aggregation = Aggregation()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.trunk is None) == (self.backbone is None):
            raise ValueError("give either [trunk] (pretrained) or [backbone] (random weights)")
        if self.trunk is None and self.tail.trained != "all":
            raise ValueError("random weights cannot be frozen: give a [trunk], or set trained = 'all'")
        if self.training.fade_steps and (self.trunk is None or self.tail.mlp == "dense" or not self.tail.blocks):
            raise ValueError("fade_steps needs a pretrained [trunk] and experts to fade into")
        if self.training.fade_steps >= self.training.steps:
            raise ValueError("fade_steps must be fewer than steps")
        if self.hardware.fsdp and self.training.average_steps:
            raise ValueError("average_steps needs whole weights in one process, so it cannot go with fsdp")
        return self


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def _overlaid(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    merged = base | changes | {key: base[key] | changes[key] for key in both}
    for given, other in (("trunk", "backbone"), ("backbone", "trunk")):
        if given in changes and other not in changes:
            merged.pop(other, None)
    return merged


def _settings(path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = read_document(path)
    if (base := settings.pop("extends", None)) is None:
        return settings
    if base not in shipped_recipes():
        raise ModelError(path, f"extends '{base}', which is not shipped", f"Use {', '.join(shipped_recipes())}.")
    return _overlaid(_settings(_SHIPPED / f"{base}.toml"), settings)


def load_recipe(name_or_file: str, changes: dict[str, Any] | None = None) -> Recipe:
    """Read a shipped recipe or a TOML file, with ``changes`` laid over it table by table."""
    path = _SHIPPED / f"{name_or_file}.toml" if name_or_file in shipped_recipes() else Path(name_or_file)
    if path.suffix.lower() != ".toml" or not path.is_file():
        raise ModelError(name_or_file, "is no recipe", f"Give a .toml file, or one of {', '.join(shipped_recipes())}.")
    recipe = parse_record(Recipe, _overlaid(_settings(path), changes or {}), path)
    for base in (path.parent, Path()) if recipe.trunk else ():
        if recipe.trunk and (folder := base / Path(recipe.trunk.source).expanduser()).is_dir():
            trunk = recipe.trunk.model_copy(update={"source": str(folder.resolve())})
            return recipe.model_copy(update={"trunk": trunk})
    return recipe
