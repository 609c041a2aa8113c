"""A frozen backbone whose patches are scored, in a wide and a close look, each by a head of its own."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, layer_norm, normalize

from napari_softmoe.models.backbones import build_backbone
from napari_softmoe.models.network import Network
from napari_softmoe.models.patch_head import PatchHead
from napari_softmoe.models.predictor import LookName
from napari_softmoe.models.spec import Architecture, Fine, Preprocessing


class PatchNetwork(Network):
    """A patch covers the same tissue in both looks, so a tile of the wide look has four times as many."""

    compact: Tensor
    """The main directions of the wide look's tokens, along which they are kept for teaching."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing, fine: Fine) -> None:
        super().__init__(architecture, preprocessing)
        self.backbone = build_backbone(architecture.backbone, preprocessing.input_px).requires_grad_(False)
        widths = [stage["num_chs"] for stage in self.backbone.feature_info]
        self._tapped = sorted({max(0, len(widths) - 1 - back) for back in fine.taps})
        tiles = architecture.tiles(preprocessing)
        self._patches = {"close": tiles.patches, "wide": tiles.wide.patches}
        channels = sum(widths[stage] for stage in self._tapped)
        self.close = PatchHead(channels, fine.width, architecture.tail)
        self.wide = PatchHead(channels, fine.width, architecture.tail)
        self.register_buffer("compact", torch.eye(channels, min(channels, fine.embedding)))

    @property
    def encoder_settings(self) -> object:
        return self.architecture.backbone.model_dump(), self._tapped, self._patches

    @property
    def routed_layer(self) -> tuple[Any, int] | None:
        return (self.close.blocks[-1].mlp, 0) if self.close.blocks else None

    def encode(self, images: Tensor, look: LookName) -> Tensor:
        """Return one token for each of a look's patches, as (tiles, rows, columns, channels)."""
        maps = self.backbone.forward_intermediates(images, self._tapped, stop_early=True, intermediates_only=True)
        tokens = (layer_norm(one.permute(0, 2, 3, 1), (int(one.shape[1]),)) for one in maps)
        return torch.cat([_pooled(one, self._patches[look]) for one in tokens], dim=-1)

    def forward(self, tokens: Tensor, look: LookName) -> Tensor:
        return cast(Tensor, self.get_submodule(look)(tokens))

    def features(self, tokens: Tensor) -> Tensor:
        return tokens.mean((1, 2))

    def embed(self, tokens: Tensor) -> Tensor:
        return normalize(self.wide.standardise(tokens) @ self.compact, dim=-1)

    def standardise_on(self, batches: Iterable[Tensor], look: LookName) -> None:
        tokens = torch.cat(list(batches)).flatten(0, 2)
        head = self.close if look == "close" else self.wide
        head.token_mean.copy_(tokens.mean(0))
        head.token_std.copy_(tokens.std(0, correction=0) + 1e-3)
        if look == "wide":
            standard = head.standardise(tokens).cpu()
            weakest_first = torch.linalg.eigh(standard.T @ standard).eigenvectors
            self.compact.copy_(weakest_first.flip(1)[:, : self.compact.shape[1]])


def _pooled(tokens: Tensor, wanted: int) -> Tensor:
    side = int(tokens.shape[1])
    if side == wanted:
        return tokens
    if side % wanted:
        return adaptive_avg_pool2d(tokens.permute(0, 3, 1, 2), wanted).permute(0, 2, 3, 1)
    # The same, with no transposing for a runtime to pay for.
    narrower = torch.unflatten(tokens, 2, (wanted, -1)).mean(3)
    return torch.unflatten(narrower, 1, (wanted, -1)).mean(2)
