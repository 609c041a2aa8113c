"""A frozen ViT whose patches are scored, in a wide and a close look, each by a tail of its own."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, layer_norm, logsigmoid, normalize

from napari_softmoe.model_spec import WIDE_CELLS, Architecture, LookName, Pass, Preprocessing, Vit, patches_per_side
from napari_softmoe.models.network import build_vit, normalised
from napari_softmoe.models.patch_tail import PatchTail


class FineNetwork(nn.Module):
    """A patch covers the same tissue in both looks, so an instance of the wide look has four times as many."""

    has_trunk = True
    compact: Tensor
    """The main directions of the wide look's tokens, along which they are kept for teaching."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.architecture = architecture
        self.preprocessing = preprocessing
        shape = architecture.backbone
        fine = architecture.fine
        if fine is None or not isinstance(shape, Vit):
            raise ValueError("a fine map needs a ViT, and the settings of its tail")
        self.backbone: Any = build_vit(shape, preprocessing.input_px).requires_grad_(False)
        self._tapped = sorted({max(0, shape.depth - 1 - back) for back in fine.taps})
        self._tokens_per_side = preprocessing.input_px // shape.patch_px
        self._width = shape.width
        patches = patches_per_side(architecture, preprocessing)
        self._patches: dict[LookName, int] = {"close": patches, "wide": WIDE_CELLS * patches}
        channels = len(self._tapped) * shape.width
        self.close = PatchTail(channels, fine.width, architecture.tail)
        self.wide = PatchTail(channels, fine.width, architecture.tail)
        self.register_buffer("compact", torch.eye(channels, min(channels, fine.embedding)))

    @property
    def tail_blocks(self) -> list[Any]:
        return list(self.close.blocks)

    @property
    def trunk_settings(self) -> dict[str, Any]:
        """All that decides the trunk's output, but its weights."""
        shape = self.architecture.backbone.model_dump()
        return {
            "shape": shape,
            "blocks": self._tapped,
            "patches": self._patches,
            "input": self.preprocessing.model_dump(),
        }

    def tail_of(self, look: LookName) -> PatchTail:
        return self.close if look == "close" else self.wide

    def in_trunk(self, name: str) -> bool:
        """Tell whether the weight of that name is frozen."""
        return name.startswith("backbone.")

    def tail_state(self) -> dict[str, Tensor]:
        """Return the weights that training changes."""
        return {name: value for name, value in self.state_dict().items() if not self.in_trunk(name)}

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turn uint8 instances into the backbone's input."""
        return normalised(pixels, self.preprocessing, self.compact.dtype)

    def trunk(self, images: Tensor, look: LookName = "close") -> Tensor:
        """Return one token for each of a look's patches, as (b, rows, columns, channels)."""
        vit = self.backbone
        taps = []
        hidden = vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))
        for number, block in enumerate(vit.blocks[: self._tapped[-1] + 1]):
            hidden = block(hidden)
            if number in self._tapped:
                taps.append(layer_norm(hidden[:, vit.num_prefix_tokens :], (self._width,)))
        tokens = torch.cat(taps, dim=-1).unflatten(1, (self._tokens_per_side, self._tokens_per_side))
        return _pooled(tokens, self._tokens_per_side, self._patches[look])

    def embed(self, tokens: Tensor) -> Tensor:
        """Shorten the wide look's tokens to vectors of unit length."""
        return normalize(self.wide.standardise(tokens) @ self.compact, dim=-1)

    def outputs(self, pixels: Tensor, look: Pass) -> tuple[Tensor, ...]:
        """Return the patches' logits and, in the wide look, their embeddings. Features are the trunk's mean token."""
        if look == "features":
            return (self.trunk(self.normalise(pixels)).mean((1, 2)),)
        tokens = self.trunk(self.normalise(pixels), look)
        if look == "close":
            return (self.close(tokens),)
        return self.wide(tokens), self.embed(tokens)

    def tail(self, tokens: Tensor) -> Tensor:
        """Return two logits for each instance of the close look. Their softmax is its patches' mean probability."""
        patches = self.close(tokens).flatten(1)
        both = torch.stack([logsigmoid(-patches), logsigmoid(patches)], dim=1)
        return both.logsumexp(-1) - 2 * math.log(self._patches["close"])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tail(self.trunk(self.normalise(pixels)))


def _pooled(tokens: Tensor, side: int, wanted: int) -> Tensor:
    if side == wanted:
        return tokens
    if side % wanted:
        return adaptive_avg_pool2d(tokens.permute(0, 3, 1, 2), wanted).permute(0, 2, 3, 1)
    # The same, with no transposing for a runtime to pay for.
    narrower = torch.unflatten(tokens, 2, (wanted, -1)).mean(3)
    return torch.unflatten(narrower, 1, (wanted, -1)).mean(2)
