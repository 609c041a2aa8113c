"""A timm backbone with its last MLPs replaced, cut into a frozen trunk and a trained tail."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import napari_softmoe.models.triton_clash  # noqa: F401

# isort: split
import timm
import torch
from timm.layers.mlp import GluMlp, Mlp
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from napari_softmoe.errors import ModelError
from napari_softmoe.model_spec import Architecture, Features, Pass, Preprocessing, ResNet, Tail, Vit
from napari_softmoe.models.patch_tail import tail_mlp


@dataclass(frozen=True)
class _Layer:
    """One step of the backbone, and the prefixes of its weights' names."""

    run: Callable[[Tensor], Tensor]
    names: tuple[str, ...]


def build_vit(shape: Vit, input_px: int) -> Any:
    """Return the dense timm ViT of that shape, without a head."""
    if input_px % shape.patch_px:
        raise ModelError(
            f"input_px = {input_px}",
            f"is no multiple of the {shape.patch_px} px patches, so part of each tile would be dropped",
            f"Use {16 * shape.patch_px}.",
        )
    return VisionTransformer(
        img_size=input_px,
        patch_size=shape.patch_px,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        mlp_ratio=(round(shape.mlp_ratio * shape.width) + 0.5) / shape.width,  # timm rounds the product down
        qkv_bias=shape.qkv_bias,
        qk_norm=shape.qk_norm,
        init_values=1.0 if shape.layer_scale else None,
        no_embed_class=not shape.class_position,
        reg_tokens=shape.registers,
        pre_norm=shape.pre_norm,
        norm_layer=partial(nn.LayerNorm, eps=shape.norm_eps),
        act_layer=shape.activation,
        mlp_layer=partial(GluMlp, gate_last=False) if shape.swiglu else Mlp,  # type: ignore[arg-type]
    )


def normalised(pixels: Tensor, preprocessing: Preprocessing, dtype: torch.dtype) -> Tensor:
    """Turn uint8 instances, as (b, rows, columns, 3), into a backbone's input."""
    mean = torch.tensor(preprocessing.mean, dtype=dtype, device=pixels.device)[:, None, None]
    std = torch.tensor(preprocessing.std, dtype=dtype, device=pixels.device)[:, None, None]
    return (pixels.permute(0, 3, 1, 2).to(dtype) / 255 - mean) / std


def _replacement(dense: Any, tail: Tail) -> nn.Module:
    if tail.mlp == "dense":
        return dense  # type: ignore[no-any-return]
    return tail_mlp(tail, dense.fc1.in_features, tail.hidden or dense.fc2.in_features)


def _vit_layers(vit: Any, pool: str) -> list[_Layer]:
    def embed(images: Tensor) -> Any:
        return vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))

    def attend(block: Any, tokens: Tensor) -> Any:
        return tokens + block.ls1(block.attn(block.norm1(tokens)))

    def feed_forward(block: Any, tokens: Tensor) -> Any:
        return tokens + block.ls2(block.mlp(block.norm2(tokens)))

    def summarise(tokens: Tensor) -> Any:
        if pool == "class":
            return vit.norm(tokens[:, 0])
        tokens = vit.norm(tokens)
        mean = tokens[:, vit.num_prefix_tokens :].mean(1)
        return mean if pool == "mean" else torch.cat([tokens[:, 0], mean], dim=1)

    layers = [_Layer(embed, ("patch_embed.", "cls_token", "reg_token", "pos_embed", "norm_pre."))]
    for index, block in enumerate(vit.blocks):
        for run, parts in ((attend, ("norm1", "attn", "ls1")), (feed_forward, ("norm2", "mlp", "ls2"))):
            layers.append(_Layer(partial(run, block), tuple(f"blocks.{index}.{part}." for part in parts)))
    return [*layers, _Layer(summarise, ("norm.",))]


def _resnet_layers(resnet: Any) -> list[_Layer]:
    stem = _Layer(nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool), ("conv1.", "bn1."))
    blocks = [
        _Layer(block, (f"layer{stage}.{index}.",))
        for stage in range(1, 5)
        for index, block in enumerate(getattr(resnet, f"layer{stage}"))
    ]
    return [stem, *blocks, _Layer(lambda maps: maps.mean((2, 3)), ())]


class Network(nn.Module):
    """Maps instances, as uint8 (b, rows, columns, 3), to two logits each: benign and malignant."""

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.architecture = architecture
        self.preprocessing = preprocessing
        shape = architecture.backbone
        tail = architecture.tail
        self.backbone: Any
        if isinstance(shape, Features):
            raise ValueError("a model that was trained on feature files has no backbone")
        if isinstance(shape, ResNet):
            self.backbone = timm.create_model(shape.name, num_classes=0)
            self._layers = _resnet_layers(self.backbone)
            per_block = 1
            features = self.backbone.num_features
        else:
            self.backbone = build_vit(shape, preprocessing.input_px)
            for block in self.tail_blocks:
                block.mlp = _replacement(block.mlp, tail)
            self._layers = _vit_layers(self.backbone, tail.pool)
            per_block = 2
            features = shape.width * (2 if tail.pool == "class_and_mean" else 1)
        trained = {"head": 0, "last_layer": 2, "blocks": per_block * tail.blocks + 1, "all": len(self._layers)}
        self._cut = max(0, len(self._layers) - trained[tail.trained])
        self.summary_rows = 2 if tail.look_back else 0
        """How many rows at the end of the trunk's output are no tokens, but the summary of an earlier block."""
        last_block_ends = len(self._layers) - 2
        self._summarised = max(0, min(last_block_ends - per_block * tail.look_back, self._cut - 1))
        features += self.summary_rows * self.backbone.num_features
        self.dropout = nn.Dropout(0.0)
        self.head = nn.Linear(features, 2)
        if tail.standardise:
            self.register_buffer("feature_mean", torch.zeros(features))
            self.register_buffer("feature_std", torch.ones(features))
        self.checkpointing = False
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(not self.in_trunk(name))

    @property
    def tail_blocks(self) -> list[Any]:
        """The ViT blocks whose MLP the tail replaces."""
        blocks = list(getattr(self.backbone, "blocks", ()))
        return blocks[len(blocks) - self.architecture.tail.blocks :]

    @property
    def has_trunk(self) -> bool:
        return self._cut > 0

    def in_trunk(self, name: str) -> bool:
        """Tell whether the weight of that name is frozen."""
        return name.startswith(tuple(f"backbone.{n}" for layer in self._layers[: self._cut] for n in layer.names))

    def tail_state(self) -> dict[str, Tensor]:
        """Return the weights that training changes."""
        return {name: value for name, value in self.state_dict().items() if not self.in_trunk(name)}

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        # Statistics of a batch would tell each instance the label of the bag that it came with.
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turn uint8 instances into the backbone's input."""
        return normalised(pixels, self.preprocessing, self.head.weight.dtype)

    def trunk(self, images: Tensor) -> Tensor:
        """Run the frozen layers on normalised images."""
        hidden = images
        summary = []
        for index, layer in enumerate(self._layers[: self._cut]):
            hidden = layer.run(hidden)
            if self.summary_rows and index == self._summarised:
                tokens = nn.functional.layer_norm(hidden, (self.backbone.num_features,))
                summary = [tokens[:, :1], tokens[:, self.backbone.num_prefix_tokens :].mean(1, keepdim=True)]
        return torch.cat([hidden, *summary], dim=1) if summary else hidden

    def features(self, hidden: Tensor) -> Tensor:
        """Run the trained layers before the head on the trunk's output."""
        summary = []
        if self.summary_rows:
            summary = [hidden[:, -self.summary_rows :].flatten(1)]
            hidden = hidden[:, : -self.summary_rows]
        for layer in self._layers[self._cut :]:
            recompute = self.checkpointing and torch.is_grad_enabled()
            hidden = checkpoint(layer.run, hidden, use_reentrant=False) if recompute else layer.run(hidden)
        return torch.cat([hidden, *summary], dim=1)

    def tail(self, hidden: Tensor) -> Tensor:
        """Turn the trunk's output into logits."""
        features = self.features(hidden)
        if self.architecture.tail.standardise:
            features = (features - self.feature_mean) / self.feature_std
        return self.head(self.dropout(features))  # type: ignore[no-any-return]

    def outputs(self, pixels: Tensor, look: Pass) -> tuple[Tensor, ...]:
        """Return one logit of malignancy for each instance, or the features that the head reads."""
        if look == "features":
            return (self.features(self.trunk(self.normalise(pixels))),)
        return (malignancy(self(pixels)),)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tail(self.trunk(self.normalise(pixels)))


def malignancy(logits: Tensor) -> Tensor:
    """Reduce two logits to one, whose sigmoid is the softmax's probability of malignancy."""
    return logits[:, 1].float() - logits[:, 0].float()
