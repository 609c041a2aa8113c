"""A backbone with its last MLPs replaced, which gives each tile one score: the paper's network."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from napari_softmoe.models.backbones import build_backbone
from napari_softmoe.models.network import Network, Weights, assign
from napari_softmoe.models.patch_head import new_mlp
from napari_softmoe.models.predictor import LookName
from napari_softmoe.models.spec import Architecture, Preprocessing, Vit


@dataclass(frozen=True)
class _Layer:
    """One step of the backbone, and the prefixes of its weights' names."""

    run: Callable[[Tensor], Tensor]
    names: tuple[str, ...]


class Fading(nn.Module):
    """A pretrained MLP that gives way to experts: exactly the old function at first, the experts alone at the end."""

    def __init__(self, dense: nn.Module, experts: nn.Module) -> None:
        super().__init__()
        self.dense = dense.requires_grad_(False)
        self.moe = experts
        self.share = 0.0

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = self.moe(tokens)
        return out if self.share >= 1 else torch.lerp(self.dense(tokens), out, self.share)


def without_faded(weights: Weights) -> Weights:
    """Return a training network's weights as the finished network has them."""
    return {name.replace(".mlp.moe.", ".mlp."): value for name, value in weights.items() if ".mlp.dense." not in name}


def _vit_layers(vit: Any, pool: str) -> list[_Layer]:
    """The encoder may end in the middle of a block, where timm offers no cut."""

    def embed(images: Tensor) -> Any:
        patches = vit.patch_embed(images)
        first = [one.expand(patches.shape[0], -1, -1) for one in (vit.cls_token, vit.reg_token) if one is not None]
        if vit.no_embed_class:
            return vit.norm_pre(torch.cat([*first, patches + vit.pos_embed], dim=1))
        return vit.norm_pre(torch.cat([*first, patches], dim=1) + vit.pos_embed)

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


class TileNetwork(Network):
    """Its last layer has two outputs, benign and malignant, as in the paper. Their difference is the logit."""

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__(architecture, preprocessing)
        shape = architecture.tail
        is_vit = isinstance(architecture.backbone, Vit)
        self.backbone = build_backbone(architecture.backbone, preprocessing.input_px)
        depth = len(self.backbone.blocks) if is_vit else 0
        self._with_experts = range(depth - shape.blocks, depth) if shape.mlp != "dense" else range(0)
        for index in self._with_experts:
            dense = self.backbone.blocks[index].mlp
            hidden = shape.hidden or dense.fc2.in_features
            self.backbone.blocks[index].mlp = new_mlp(shape, dense.fc1.in_features, hidden)
        self._layers = _vit_layers(self.backbone, shape.pool) if is_vit else _resnet_layers(self.backbone)
        per_block = 2 if is_vit else 1
        trained = {"head": 0, "last_layer": 2, "blocks": per_block * shape.blocks + 1, "all": len(self._layers)}
        self._cut = max(0, len(self._layers) - trained[shape.trained])
        self.has_encoder = self._cut > 0
        self._summary_rows = 2 if shape.look_back else 0
        """How many rows at the end of the encoder's output are no tokens, but the summary of an earlier block."""
        last_block_ends = len(self._layers) - 2
        self._summarised = max(0, min(last_block_ends - per_block * shape.look_back, self._cut - 1))
        pooled_rows = 2 if is_vit and shape.pool == "class_and_mean" else 1
        features = (pooled_rows + self._summary_rows) * self.backbone.num_features
        self.dropout = nn.Dropout(0.0)
        self.head = nn.Linear(features, 2)
        nn.init.zeros_(self.head.bias)
        nn.init.normal_(self.head.weight, std=1e-3)
        if shape.standardise:
            self.register_buffer("feature_mean", torch.zeros(features))
            self.register_buffer("feature_std", torch.ones(features))
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(not self.is_frozen(name))

    @property
    def encoder_settings(self) -> object:
        summary = self._summary_rows and self._summarised
        return self.architecture.backbone.model_dump(), self._cut, summary, self.architecture.tail.pool

    @property
    def routed_layer(self) -> tuple[Any, int] | None:
        return (self.backbone.blocks[-1].mlp, self.backbone.num_prefix_tokens) if self._with_experts else None

    def is_frozen(self, name: str) -> bool:
        return name.startswith(tuple(f"backbone.{n}" for layer in self._layers[: self._cut] for n in layer.names))

    def start_from(self, published: Weights, source: str, *, fading: bool) -> None:
        with torch.device("meta"):
            dense = build_backbone(self.architecture.backbone, self.preprocessing.input_px)
        assign(dense, published, source)
        replaced = tuple(f"blocks.{index}.mlp." for index in self._with_experts)
        own = self.backbone.state_dict()
        self.backbone.load_state_dict({name: (own if name.startswith(replaced) else published)[name] for name in own})
        for index in self._with_experts:
            block, mlp = self.backbone.blocks[index], dense.blocks[index].mlp
            if block.mlp.experts.w1.shape[1:] == mlp.fc1.weight.T.shape == mlp.fc2.weight.shape:
                block.mlp.experts.start_from(mlp.fc1, mlp.fc2)
            if fading:
                block.mlp = Fading(mlp, block.mlp)

    def encode(self, images: Tensor, look: LookName) -> Tensor:
        hidden = images
        summary = []
        for index, layer in enumerate(self._layers[: self._cut]):
            hidden = layer.run(hidden)
            if self._summary_rows and index == self._summarised:
                tokens = nn.functional.layer_norm(hidden, (self.backbone.num_features,))
                summary = [tokens[:, :1], tokens[:, self.backbone.num_prefix_tokens :].mean(1, keepdim=True)]
        return torch.cat([hidden, *summary], dim=1) if summary else hidden

    def features(self, tokens: Tensor) -> Tensor:
        summary = []
        if self._summary_rows:
            summary = [tokens[:, -self._summary_rows :].flatten(1)]
            tokens = tokens[:, : -self._summary_rows]
        if self.training and self.keep_tokens < 1 and tokens.ndim == 3:
            first = self.backbone.num_prefix_tokens
            patches = first + torch.randperm(tokens.shape[1] - first)
            kept = patches[: max(1, round(len(patches) * self.keep_tokens))]
            tokens = tokens[:, torch.cat([torch.arange(first), kept])]
        for layer in self._layers[self._cut :]:
            recompute = self.checkpointing and torch.is_grad_enabled()
            tokens = checkpoint(layer.run, tokens, use_reentrant=False) if recompute else layer.run(tokens)
        return torch.cat([tokens, *summary], dim=1)

    def forward(self, tokens: Tensor, look: LookName) -> Tensor:
        features = self.features(tokens)
        if self.architecture.tail.standardise:
            features = (features - self.feature_mean) / self.feature_std
        both: Tensor = self.head(self.dropout(features)).float()
        return (both[:, 1] - both[:, 0])[:, None, None]

    def standardise_on(self, batches: Iterable[Tensor], look: LookName) -> None:
        if self.architecture.tail.standardise:
            features = torch.cat([self.features(tokens) for tokens in batches])
            self.feature_mean.copy_(features.mean(0))
            self.feature_std.copy_(features.std(0, correction=0) + 1e-4)
