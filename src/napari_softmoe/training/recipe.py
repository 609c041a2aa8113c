"""A recipe: how to train. Reading one needs no torch."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import tomli_w
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from napari_softmoe.core.errors import ModelError
from napari_softmoe.core.storage import Record, parse_record, read_document, upgraded
from napari_softmoe.heatmaps.verdict import Rule
from napari_softmoe.models.known_encoders import OFFERED, hub_id
from napari_softmoe.models.spec import Backbone, FeatureLayers, Fine, HeadShape, Input, Rgb

RECIPE_FILE = "recipe.toml"
ADAPTING = "adapt"
"""The recipe that trains a model further. ``train`` takes it unless it is told to start from `SCRATCH`."""
SCRATCH = "scratch"
_SHIPPED = Path(__file__).with_name("recipes")
_OF_PIXELS = {"trunk", "backbone", "input", "tail", "fine", "augment"}
_OF_THE_START = {"backbone", "tail", "fine"}
_FORMER_PARENTS = Path(__file__).with_name("former_parents.toml")


class Trunk(Record):
    """The pretrained backbone to start from."""

    source: str
    """A hub id, or a folder with config.json and weights."""
    depth: PositiveInt | None = None
    """How many of a ViT's blocks to use; by default all."""
    revision: str | None = None
    """A commit, tag or branch on the hub."""
    mean: Rgb | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    heads: PositiveInt | None = None
    """Like ``mean`` and ``std``, in place of what the trunk's own files say."""


class Augment(Record):
    """How training tiles are varied."""

    flips: bool = True
    """Mirror images and quarter turns."""
    stain: float = Field(default=0.15, ge=0, le=0.9)
    """The most by which the strength of each stain changes, as a fraction."""
    zoom: float = Field(default=0.0, ge=0, le=0.5)
    """The largest fraction of a tile's side that is cropped away before it is enlarged again."""
    views: PositiveInt = 2
    """With a frozen trunk: how many fixed versions of each tile there are. The first is not augmented."""
    keep_tokens: float = Field(default=1.0, gt=0, le=1)
    """With a frozen ViT trunk: the share of patch tokens that the tail sees in a training step."""
    colour: float = Field(default=0.0, ge=0, le=0.5)
    """How far the hue of the stains, the lamp, contrast and saturation vary, as between scanners."""
    blur: float = Field(default=0.0, ge=0, le=4)
    """The most blur, in pixels of the network's input. JPEG's losses come with it."""
    scale: float = Field(default=0.0, ge=0, le=1)
    """A tile is moved, and covers up to this fraction more or less of the slide."""
    frozen: float = Field(default=0.0, ge=0, le=1)
    """The share of varied tiles that get the dark, blue look of a frozen section."""


class Sources(Record):
    """What a model with a fine map learns from, each with its weight in the loss. A weight of 0 leaves it out."""

    malignant_slides: NonNegativeFloat = 1.0
    """CAMEL2: the highest-scoring patches of a malignant slide's bag are positives."""
    benign_slides: NonNegativeFloat = 1.0
    """Every patch of a benign slide is a negative."""
    starting_map: NonNegativeFloat = 0.0
    """With a ``start``: what that model shows on a malignant slide is taken to be right."""
    regions: NonNegativeFloat = 0.0
    """Finished drawings in the study. A slide that has one is learnt from it, and not from its label."""
    masks: NonNegativeFloat = 0.0
    """Likewise mask images, each named after its slide."""
    mask_folder: str = "masks"
    """Relative to the study."""
    tumour_values: tuple[int, ...] = ()
    other_values: tuple[int, ...] = ()
    """The values that mean tumour and not tumour in a mask. Any other is unknown."""
    tiles_per_slide: PositiveInt = 160
    """The most tiles of a slide in each view, which bounds the trunk's work. The wide look takes half."""
    tiles_per_step: PositiveInt = 24
    """How many tiles each source gives to a step. The wide look takes a third."""

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if not (self.regions or self.masks or (self.malignant_slides and self.benign_slides)):
            raise ValueError("without regions or masks, both malignant_slides and benign_slides need a weight")
        if self.masks and not (self.tumour_values and self.other_values):
            raise ValueError("masks need tumour_values and other_values, which say what their values mean")
        if set(self.tumour_values) & set(self.other_values):
            raise ValueError("a value is in both tumour_values and other_values")
        return self


class Schedule(Record):
    """The steps and their optimiser."""

    steps: PositiveInt = 2000
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.05
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """On the head's input; with a fine map, on the channels of the tail's input."""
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
    workers: NonNegativeInt | None = None
    """How many processes read tiles ahead. By default none on a CPU, which has no core to spare, and up to 4 else."""
    fsdp: bool = False
    """Under ``accelerate launch`` on GPUs: share out weights and optimiser state between them."""


class Aggregation(Record):
    """From tiles to a slide score."""

    rule: Rule = "top_k"
    k: PositiveInt = 3


def _from_version_1(settings: dict[str, Any]) -> dict[str, Any]:
    """In version 1, ``starter`` was the recipe of the first packaged model."""
    return settings | {"extends": "starter-1"} if settings.get("extends") == "starter" else settings


def _from_version_2(settings: dict[str, Any]) -> dict[str, Any]:
    parents = read_document(_FORMER_PARENTS)
    while str(settings.get("extends")) in parents:
        own = dict(settings)
        settings = _overlaid(parents[own.pop("extends")], own)
    return settings


class Recipe(Record):
    """Everything that decides a training run, but the study."""

    upgrades: ClassVar = {1: _from_version_1, 2: _from_version_2}

    format_version: int = 3
    description: str = ""
    start: str | None = None
    """A model to train further. The network is then its own, unless a ``trunk`` with its ``input`` is given."""
    trunk: Trunk | None = None
    backbone: Backbone | None = None
    """In place of ``trunk``: the shape of a backbone that starts from random weights."""
    features: FeatureLayers | None = None
    """In place of both, and of ``input`` and ``tail``: the network that learns from feature files."""
    input: Input = Input(mpp=0.5)
    tail: HeadShape = HeadShape()
    fine: Fine | None = None
    sources: Sources = Sources()
    augment: Augment = Augment()
    training: Schedule = Schedule()
    hardware: Hardware = Hardware()
    verdict: Aggregation = Aggregation()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_fields_set
        if self.features:
            if given & _OF_PIXELS or self.start:
                raise ValueError("[features] goes neither with a start nor with the tables that describe pixels")
            return self
        if self.start:
            if given & _OF_THE_START or ("input" in given and self.trunk is None):
                raise ValueError("a start brings its own network: [tail], [fine], [backbone] and [input] cannot change")
            return self
        if not given >= {"input", "tail"}:
            raise ValueError("give [input] and [tail], or extend a recipe that has them")
        if (self.trunk is None) == (self.backbone is None):
            raise ValueError("give either [trunk] (pretrained) or [backbone] (random weights)")
        if self.trunk is None and self.tail.trained != "all":
            raise ValueError("random weights cannot be frozen: give a [trunk], or set trained = 'all'")
        if self.training.fade_steps and (self.trunk is None or self.tail.mlp == "dense" or not self.tail.blocks):
            raise ValueError("fade_steps needs a pretrained [trunk] and experts to fade into")
        if self.training.fade_steps >= self.training.steps:
            raise ValueError("fade_steps must be fewer than steps")
        if self.hardware.fsdp and self.tail.trained != "all":
            raise ValueError(
                "fsdp shares out trained weights; with a frozen trunk there is no need, so set it to false"
            )
        if self.hardware.fsdp and self.training.average_steps:
            raise ValueError("average_steps needs whole weights in one process, so it cannot go with fsdp")
        return self

    @model_validator(mode="after")
    def _no_setting_is_ignored(self) -> Self:
        if self.sources.starting_map and not self.start:
            raise ValueError("starting_map needs a start")
        if not self.has_fine_map:
            if self.sources != Sources():
                raise ValueError("[sources] need a fine map: begin with format_version = 3 and extends = 'starter'")
        elif self.trunk is None and not self.start:
            raise ValueError("[fine] needs a pretrained [trunk]")
        elif self.augment.keep_tokens < 1 or self.training.fade_steps or self.hardware.fsdp:
            raise ValueError("keep_tokens, fade_steps and fsdp do not go with [fine]")
        return self

    @property
    def has_fine_map(self) -> bool:
        return bool(self.fine or self.start)

    def with_schedule(self, **changes: Any) -> "Recipe":
        return self.model_copy(update={"training": self.training.model_copy(update=changes)})

    def as_toml(self) -> str:
        """Return the text of a file that repeats this recipe."""
        unused = _OF_PIXELS if self.features else set()
        if self.start:
            unused = _OF_THE_START | ({"input"} - self.model_fields_set)
        return tomli_w.dumps(self.model_dump(exclude_none=True, exclude=unused))


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def _overlaid(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)}
    merged = base | changes | {key: base[key] | changes[key] for key in both}
    for given, other in (("trunk", "backbone"), ("backbone", "trunk")):
        if given in changes and other not in changes:
            merged.pop(other, None)
    return merged


def _with_named_encoder(settings: dict[str, Any]) -> dict[str, Any]:
    """An encoder's short name brings its hub id, all its blocks and its own tiles, unless those are set."""
    trunk = settings.get("trunk")
    offered = OFFERED.get(str(trunk.get("source")).casefold()) if isinstance(trunk, dict) else None
    if not (offered and trunk):
        return settings
    own = {"trunk": {"depth": None}, "input": offered.input.model_dump()}
    return _overlaid(own, settings | {"trunk": trunk | {"source": offered.hub_id}})


def _settings(path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = _with_named_encoder(upgraded(Recipe, read_document(path), path))
    if (base := settings.pop("extends", None)) is None:
        return settings
    if base not in shipped_recipes():
        raise ModelError(path, f"extends '{base}', which is not shipped", f"Use {', '.join(shipped_recipes())}.")
    # The parent's description is of the parent.
    return _overlaid(_settings(_SHIPPED / f"{base}.toml") | {"description": ""}, settings)


def load_recipe(name_or_file: str, changes: dict[str, Any] | None = None) -> Recipe:
    """Read a shipped recipe or a TOML file, with ``changes`` laid over it table by table."""
    path = _SHIPPED / f"{name_or_file}.toml" if name_or_file in shipped_recipes() else Path(name_or_file)
    if path.suffix.lower() != ".toml" or not path.is_file():
        raise ModelError(name_or_file, "is no recipe", f"Give a .toml file, or one of {', '.join(shipped_recipes())}.")
    recipe = parse_record(Recipe, _overlaid(_settings(path), _with_named_encoder(changes or {})), path)
    if recipe.trunk is None:
        return recipe
    folders = (base / Path(recipe.trunk.source).expanduser() for base in (path.parent, Path()))
    source = next((str(folder.resolve()) for folder in folders if folder.is_dir()), hub_id(recipe.trunk.source))
    return recipe.model_copy(update={"trunk": recipe.trunk.model_copy(update={"source": source})})
