"""The Soft MoE layer (Puigcerver et al., 2023).

Axes: ``b`` tile, ``m`` token, ``d`` width, ``n`` expert, ``p`` slot of an expert. No sum runs over ``b``, so a
score never depends on its batch.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from napari_softmoe.models.experts import Experts

# At scale 1 the routing is almost uniform, and every token gets the same output.
INITIAL_SCALE = 30.0


class SoftMoE(nn.Module):
    """Mixes tokens into slots, runs each expert on its slots, and mixes the results back into tokens.

    With ``experts_per_token``, each token is combined only from its heaviest experts.
    """

    def __init__(self, width: int, hidden: int, experts: int, slots: int, experts_per_token: int | None = None) -> None:
        super().__init__()
        self.phi = nn.Parameter(torch.empty(width, experts, slots).normal_(std=width**-0.5))
        self.scale = nn.Parameter(torch.full((1,), INITIAL_SCALE))
        self.experts = Experts(experts, width, hidden)
        self.experts_per_token = experts_per_token

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the dispatch and combine weights, each (b, m, n, p)."""
        cosine = normalize(tokens, dim=-1) @ normalize(self.phi, dim=0).flatten(1)
        logits = self.scale * cosine
        dispatch = logits.softmax(dim=1).unflatten(2, self.phi.shape[1:])
        combine = logits.softmax(dim=2).unflatten(2, self.phi.shape[1:])
        if self.experts_per_token:
            load = combine.sum(-1)
            kept = torch.zeros_like(load).scatter(-1, load.topk(self.experts_per_token).indices, 1.0)
            combine = combine * kept.unsqueeze(-1)
            combine = combine / combine.sum((2, 3), keepdim=True)
        return dispatch, combine

    def expert_weights(self, tokens: Tensor) -> Tensor:
        """Return each expert's share of each token's output, as (b, m, n)."""
        return self.route(tokens)[1].sum(-1)

    def forward(self, tokens: Tensor) -> Tensor:
        dispatch, combine = self.route(tokens)
        slots = torch.einsum("bmnp,bmd->bnpd", dispatch, tokens)
        return torch.einsum("bmnp,bnpd->bmd", combine, self.experts(slots))
