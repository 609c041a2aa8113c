"""The sparse MoE baseline, as in V-MoE (Riquelme et al., 2021), with capacity counted per tile.

Axes: ``b`` tile, ``m`` token, ``d`` width, ``n`` expert, ``k`` a token's choice, ``c`` place in an expert.
"""

import math

import torch
from torch import Tensor, nn

from napari_softmoe.models.experts import Experts

CAPACITY_RATIO = 1.05
BALANCE_WEIGHT = 0.005


def _imbalance(per_token: Tensor) -> Tensor:
    """Return the squared coefficient of variation of the experts' totals, averaged over tiles."""
    total = per_token.float().sum(1)
    return (total.var(-1, correction=0) / total.mean(-1) ** 2).mean()


class SparseMoE(nn.Module):
    """Sends each token to its ``choices`` best experts. After a training pass, `balance_loss` is to be minimised."""

    def __init__(self, width: int, hidden: int, experts: int, choices: int = 2) -> None:
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = Experts(experts, width, hidden)
        self.count = experts
        self.choices = min(choices, experts)
        self.balance_loss: Tensor | float = 0.0

    def expert_weights(self, tokens: Tensor) -> Tensor:
        """Return the router's probabilities, as (b, m, n)."""
        return self.router(tokens).softmax(-1)  # type: ignore[no-any-return]

    def _choose(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = noisy = self.router(tokens)
        if self.training:
            deviation = 1 / self.count
            noisy = logits + deviation * torch.randn_like(logits)
            chance_of_choice = torch.special.ndtr((logits - noisy.topk(self.choices).values[..., -1:]) / deviation)
            self.balance_loss = BALANCE_WEIGHT * (_imbalance(logits.softmax(-1)) + _imbalance(chance_of_choice))
        gate, expert = noisy.softmax(-1).topk(self.choices)
        # (b, k * m), so that all first choices queue before any second choice.
        return gate.transpose(1, 2).flatten(1), expert.transpose(1, 2).flatten(1)

    def forward(self, tokens: Tensor) -> Tensor:
        length = int(tokens.shape[1])
        width = int(tokens.shape[2])
        capacity = math.ceil(length * self.choices * CAPACITY_RATIO / self.count)
        gate, expert = self._choose(tokens)
        # Counted from a weight, because a trace would keep the device of an arange.
        numbers = torch.ones_like(self.router.weight[:, 0], dtype=torch.long).cumsum(0) - 1
        queue = (expert.unsqueeze(-1) == numbers).long()
        place = (queue.cumsum(1) * queue).sum(-1) - 1
        fits = place < capacity
        # Overflow goes to one spare row, which no expert reads.
        row = torch.where(fits, expert * capacity + place, self.count * capacity).unsqueeze(-1).expand(-1, -1, width)
        rows = tokens.new_zeros(tokens.shape[0], self.count * capacity + 1, width)
        rows = rows.scatter(1, row, tokens.repeat(1, self.choices, 1))
        out = self.experts(rows[:, :-1].unflatten(1, (self.count, capacity))).flatten(1, 2)
        out = nn.functional.pad(out, (0, 0, 0, 1)).gather(1, row) * gate.unsqueeze(-1)
        return out.unflatten(1, (self.choices, length)).sum(1)  # type: ignore[no-any-return]
