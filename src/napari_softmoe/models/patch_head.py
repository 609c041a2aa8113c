"""The trained part of a network with a fine map: from the trunk's tokens to one logit per patch.

Axes: ``b`` tile, ``y`` and ``x`` a patch's place in it, ``c`` channel.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from napari_softmoe.models.soft_moe import SoftMoE
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.models.spec import HeadShape


def new_mlp(tail: HeadShape, width: int, hidden: int) -> nn.Module:
    """Return a new MLP of the kind that a head's shape asks for."""
    if tail.mlp == "soft_moe":
        return SoftMoE(width, hidden, tail.experts, tail.slots, tail.experts_per_token)
    if tail.mlp == "sparse_moe":
        return SparseMoE(width, hidden, tail.experts, tail.experts_per_token or 2)
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class _Context(nn.Module):
    """Narrows each token, and tells it of its eight neighbours and of the whole tile."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, width)
        # Zero padding would make the edge of every tile look different from its middle.
        self.neighbours = nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate", groups=width)
        self.mix = nn.Linear(width, width)
        self.whole = nn.Linear(width, width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        own = gelu(self.narrow(tokens))
        near = self.neighbours(own.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return own + gelu(self.mix(near) + self.whole(own.mean((1, 2), keepdim=True)))


class _Block(nn.Module):
    def __init__(self, width: int, tail: HeadShape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = new_mlp(tail, width, tail.hidden or 2 * width)

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = self.mlp(self.norm(tokens).flatten(1, 2))
        return tokens + out.reshape(tokens.shape)


class PatchHead(nn.Module):
    """Maps tokens, as (b, y, x, c), to logits of malignancy, as (b, y, x). With a ``width`` of 0 it is linear."""

    token_mean: Tensor
    token_std: Tensor

    def __init__(self, channels: int, width: int, tail: HeadShape) -> None:
        super().__init__()
        self.register_buffer("token_mean", torch.zeros(channels))
        self.register_buffer("token_std", torch.ones(channels))
        self.dropout = nn.Dropout(0.0)
        self.context = _Context(channels, width) if width else nn.Identity()
        self.blocks = nn.Sequential(*(_Block(width or channels, tail) for _ in range(tail.blocks)))
        self.head = nn.Linear(width or channels, 1)

    def standardise(self, tokens: Tensor) -> Tensor:
        scale = 1 / self.token_std
        if self.training:
            # A channel is dropped from a whole tile, or its neighbours would give it away.
            scale = scale * self.dropout(torch.ones_like(tokens[:, :1, :1]))
        # One pass over the tokens, which are by far the largest thing in a step.
        return torch.addcmul(-self.token_mean * scale, tokens, scale)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.context(self.standardise(tokens))))
        return logits.squeeze(-1).float()
