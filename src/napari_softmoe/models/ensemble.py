"""Several trained networks of one shape, which share their frozen trunk."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from napari_softmoe.model_spec import Pass
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.models.network import Network, malignancy


class Ensemble(nn.Module):
    """The trunk runs once, and the members' logits are averaged."""

    def __init__(self, members: Sequence[Network | FineNetwork]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._listed = list(members)

    @property
    def first(self) -> Network | FineNetwork:
        return self._listed[0]

    def trunk(self, images: Tensor) -> Tensor:
        return self.first.trunk(images)

    def tail(self, hidden: Tensor) -> Tensor:
        return torch.stack([member.tail(hidden) for member in self._listed]).mean(0)

    def outputs(self, pixels: Tensor, look: Pass) -> tuple[Tensor, ...]:
        """Return what one member would, with the logits averaged. Embeddings and features are the first member's."""
        first = self.first
        if look == "features":
            return first.outputs(pixels, look)
        if not isinstance(first, FineNetwork):
            return (malignancy(self(pixels)),)
        tokens = first.trunk(first.normalise(pixels), look)
        tails = [member.tail_of(look) for member in self._listed if isinstance(member, FineNetwork)]
        logits = torch.stack([tail(tokens) for tail in tails]).mean(0)
        return (logits,) if look == "close" else (logits, first.embed(tokens))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tail(self.trunk(self.first.normalise(pixels)))
