"""The schema of model.json. Reading it needs no torch."""

from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from napari_softmoe.core.storage import Record
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.verdict import OperatingPoint, point_from_version_2
from napari_softmoe.models.predictor import WIDE_TILES, LookName, TileSpec
from napari_softmoe.models.seen import SeenPatients

Rgb = tuple[float, float, float]
IMAGENET_MEAN: Rgb = (0.485, 0.456, 0.406)
IMAGENET_STD: Rgb = (0.229, 0.224, 0.225)
_Side = Annotated[int, Field(ge=8, le=2048)]
_RESNET_TOKEN_PX = 8
Pass = Literal["wide", "close", "features", "wide tokens", "close tokens"]
"""What a network is run for: a look, the features of the close look's tiles, or a look's encoder alone."""
TOKENS: dict[LookName, Pass] = {"wide": "wide tokens", "close": "close tokens"}
Activation = Literal["gelu", "gelu_tanh", "quick_gelu", "silu"]


class Vit(Record):
    """The shape of a vision transformer. The defaults are the paper's."""

    kind: Literal["vit"] = "vit"
    patch_px: PositiveInt = 16
    width: PositiveInt = 1024
    depth: int = Field(default=24, ge=1, le=256)
    heads: PositiveInt = 16
    mlp_ratio: PositiveFloat = 4.0
    activation: Activation = "gelu"
    swiglu: bool = False
    qkv_bias: bool = False
    qk_norm: bool = False
    layer_scale: bool = False
    pre_norm: bool = False
    norm_eps: PositiveFloat = 1e-6
    registers: NonNegativeInt = 0
    class_position: bool = True
    """Whether the class and register tokens have a learned position."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self


class ResNet(Record):
    """A residual network, by its name in timm."""

    kind: Literal["resnet"] = "resnet"
    name: str = Field(default="resnet50", pattern=r"^resne\w+$")


class FeatureLayers(Record):
    """The small network that learns from feature files."""

    attention: bool = True
    """Gated attention MIL, which scores the slide itself. Without it each tile is scored alone, by CAMEL2."""
    hidden: PositiveInt = 256


class Features(FeatureLayers):
    """In place of a backbone: the features that some encoder has written to files."""

    kind: Literal["features"] = "features"
    width: PositiveInt
    encoder: str = ""


class Published(Record):
    """In place of a backbone: a whole network in WSInfer's layout, whose weights the model's ``trunk`` names."""

    kind: Literal["published"] = "published"
    name: str
    classes: tuple[str, ...]
    tumour: tuple[str, ...]
    """The classes whose probabilities add up to the heatmap."""
    patches: PositiveInt = 1


PixelBackbone = Vit | ResNet
Backbone = Annotated[PixelBackbone, Field(discriminator="kind")]


class HeadShape(Record):
    """What follows the backbone's first blocks, and how much of the network is trained. Defaults are the paper's."""

    blocks: NonNegativeInt = 3
    """How many of the last blocks have ``mlp`` in place of their own."""
    mlp: Literal["soft_moe", "sparse_moe", "dense"] = "soft_moe"
    experts: PositiveInt = 64
    slots: PositiveInt = 4
    hidden: PositiveInt | None = None
    """The hidden width of one expert; by default, that of the backbone's MLP."""
    experts_per_token: PositiveInt | None = None
    pool: Literal["class", "mean", "class_and_mean"] = "class"
    look_back: NonNegativeInt = 0
    """If not 0, the head also reads the class and mean patch token of a frozen block, this many before the last."""
    standardise: bool = False
    """Whether the head's input is scaled by its mean and deviation on the training slides."""
    trained: Literal["head", "last_layer", "blocks", "all"] = "all"
    """``last_layer`` is the last block's MLP (a ResNet's last block). All before the trained part is the trunk."""

    @model_validator(mode="after")
    def _new_layers_are_trained(self) -> Self:
        most = {"head": 0, "last_layer": 1}.get(self.trained, self.blocks)
        if self.blocks > most:
            raise ValueError(f"with trained = '{self.trained}', blocks can be at most {most}")
        if self.look_back and self.trained not in ("last_layer", "blocks"):
            raise ValueError("look_back needs trained = 'last_layer' or 'blocks'; otherwise set it to 0")
        if (self.experts_per_token or 1) > self.experts:
            raise ValueError("experts_per_token is more than experts")
        return self


class Fine(Record):
    """Makes a network score its patches, in a wide and a close look.

    The whole backbone is then frozen. Each look has a narrow tail of its own, whose blocks `HeadShape` describes.
    """

    taps: tuple[NonNegativeInt, ...] = Field(default=(4, 2, 0), min_length=1, max_length=8)
    """The blocks whose patch tokens the tail reads, each counted back from the last."""
    patches: PositiveInt = 8
    """How many scores lie along a tile's side in the close look; at most half of the backbone's patches."""
    width: NonNegativeInt = 96
    """The width of the tail. With 0, a linear head reads the trunk's tokens."""
    embedding: PositiveInt = 96
    """How many numbers are kept of each patch of the wide look, for teaching."""


class Architecture(Record):
    """A whole network."""

    backbone: Annotated[PixelBackbone | Features | Published, Field(discriminator="kind")] = Vit()
    tail: HeadShape = HeadShape()
    fine: Fine | None = None
    members: int = Field(default=1, ge=1, le=1000)
    """How many trained networks of this shape are averaged."""

    @model_validator(mode="after")
    def _tail_fits(self) -> Self:
        if isinstance(self.backbone, Features | Published):
            return self
        if self.fine:
            if self.tail.trained != "blocks" or self.tail.look_back or self.tail.pool != "class":
                raise ValueError("with [fine], the tail has trained = 'blocks', and neither look_back nor pool")
            if self.tail.blocks and not self.fine.width:
                raise ValueError("the tail's blocks need a width under [fine]")
        elif isinstance(self.backbone, ResNet):
            if self.tail.look_back or (self.tail.blocks and self.tail.mlp != "dense"):
                raise ValueError("a ResNet has no MLPs for experts to replace, and no tokens to look back at")
        elif isinstance(self.backbone, Vit) and self.tail.blocks > self.backbone.depth:
            raise ValueError(f"the tail has {self.tail.blocks} blocks, but the backbone only {self.backbone.depth}")
        return self

    def tiles(self, cut: "Input") -> TileSpec:
        """Return the tiles that a network of this shape takes. A patch of the wide look is at least one token."""
        if isinstance(self.backbone, Published):
            return TileSpec(cut.mpp, cut.instance_px, cut.input_px, self.backbone.patches, whole_pixels=True)
        token_px = self.backbone.patch_px if isinstance(self.backbone, Vit) else _RESNET_TOKEN_PX
        patches = max(1, min(self.fine.patches, cut.input_px // token_px // WIDE_TILES)) if self.fine else 1
        return TileSpec(cut.mpp, cut.instance_px, cut.input_px, patches, cut.interpolation)


class Input(Record):
    """What a tile is, and the size at which the network sees it."""

    mpp: float = Field(ge=0.05, le=20)
    instance_px: _Side = 256
    input_px: _Side = 224
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


class Preprocessing(Input):
    """How a slide's pixels become the network's input. ICC profiles are never applied."""

    input_px: _Side = 256
    """A model.json without one has the paper's size."""
    mean: Rgb = IMAGENET_MEAN
    std: Rgb = IMAGENET_STD


class EncoderReference(Record):
    """A frozen pretrained trunk, which a model names instead of copying."""

    source: str
    """A hub id, or a folder."""
    sha256: str
    revision: str | None = Field(default=None, repr=False)
    """The hub's commit. It only says where to find these weights, so it is in no key."""


def _from_version_2(spec: dict[str, Any]) -> dict[str, Any]:
    return spec | {"operating_point": point_from_version_2(spec.get("operating_point"))}


class ModelSpec(Preprocessing):
    """Everything about a model but its weights."""

    upgrades: ClassVar = {2: _from_version_2}

    format_version: int = 3
    name: str
    architecture: Architecture
    trunk: EncoderReference | None = None
    operating_point: OperatingPoint | None = None
    quick_point: OperatingPoint | None = None
    """The operating point of the wide look alone."""
    features_folder: str = ""
    """Of a model that was trained on feature files: where those were, from its study."""
    salt: str = ""
    """Mixed into each hashed id, so that two shared models cannot be matched patient by patient. Old ones have none."""
    trained_on: tuple[str, ...] = ()
    """`hashed_id` of each patient, and of each slide's fingerprint, that the weights have seen."""
    calibrated_on: tuple[str, ...] = ()

    @property
    def tiles(self) -> TileSpec:
        return self.architecture.tiles(self)

    @property
    def looks(self) -> tuple[LookName, ...]:
        """The looks that it takes at a slide, in order."""
        return ("wide", "close") if self.architecture.fine else ("close",)

    @property
    def tumour_classes(self) -> tuple[str, ...]:
        """Of a model with named classes: those that count as tumour."""
        return getattr(self.architecture.backbone, "tumour", ())

    @property
    def training_is_known(self) -> bool:
        """Whether ``trained_on`` is complete. If not, no heatmap of it can be checked for leaks."""
        return not isinstance(self.architecture.backbone, Published)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was doubtful when the operating point was fitted."""
        return self.operating_point.warnings if self.operating_point else ()

    @property
    def seen(self) -> set[str]:
        return {*self.trained_on, *self.calibrated_on}

    @property
    def seen_patients(self) -> SeenPatients:
        return SeenPatients(salt=self.salt, trained_on=self.trained_on, calibrated_on=self.calibrated_on)

    @property
    def tile_mm2(self) -> float:
        return (self.tiles.tile_um / 1000) ** 2

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.model_dump(include=set(Preprocessing.model_fields)))


def _experts(tail: HeadShape) -> str:
    if tail.mlp == "soft_moe":
        return f"a Soft MoE of {tail.experts} experts with {counted(tail.slots, 'slot')} each"
    if tail.mlp == "sparse_moe":
        return f"a sparse MoE that sends each token to {tail.experts_per_token or 2} of {tail.experts} experts"
    return "a dense MLP"


def _network_words(spec: ModelSpec) -> str:
    shape = spec.architecture.backbone
    tail = spec.architecture.tail
    if isinstance(shape, Published):
        commit = f" at commit {spec.trunk.revision[:12]}" if spec.trunk and spec.trunk.revision else ""
        return f"a published {shape.name}{commit}, whose heatmap is the probability of {' or '.join(shape.tumour)}"
    if isinstance(shape, Features):
        kind = "gated attention MIL" if shape.attention else "one hidden layer"
        return f"{kind} on {shape.width} features a tile, from {shape.encoder or 'an unnamed encoder'}"
    words = f"a ViT of {counted(shape.depth, 'block')}" if isinstance(shape, Vit) else f"a {shape.name}"
    if spec.trunk:
        # A folder's path says where someone keeps their files.
        source = PurePath(spec.trunk.source)
        words += f" from {source.name if source.is_absolute() else spec.trunk.source}"
    if spec.architecture.fine:
        head = f"a head with {_experts(tail)}" if tail.blocks else "a head without experts"
        return f"{words}, frozen, under {head}, which scores each patch"
    if isinstance(shape, Vit) and tail.blocks:
        words += f", with {_experts(tail)} in the last {counted(tail.blocks, 'block')}"
    trained = {
        "head": "frozen under one linear layer",
        "last_layer": "frozen but for its last layer",
        "blocks": f"frozen but for its last {counted(tail.blocks, 'block')}",
        "all": "trained end to end",
    }
    return f"{words}, {trained[tail.trained]}"


def network_sentence(spec: ModelSpec) -> str:
    """Say what a model is, from what was built. A recipe's own description may be that of the one that it extends."""
    members = spec.architecture.members
    opening = f"It is the average of {members} networks, each" if members > 1 else "The network is"
    return f"{opening} {_network_words(spec)}."
