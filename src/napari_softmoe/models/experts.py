"""Many MLPs in one set of batched weights."""

import torch
from torch import Tensor, nn


class Experts(nn.Module):
    """``count`` two-layer GELU MLPs. Maps (batch, expert, slot, width) to the same shape."""

    def __init__(self, count: int, width: int, hidden: int) -> None:
        super().__init__()
        self.w1 = nn.Parameter(torch.empty(count, width, hidden).normal_(std=width**-0.5))
        self.b1 = nn.Parameter(torch.zeros(count, 1, hidden))
        self.w2 = nn.Parameter(torch.empty(count, hidden, width).normal_(std=0.02))
        self.b2 = nn.Parameter(torch.zeros(count, 1, width))

    def forward(self, slots: Tensor) -> Tensor:
        # With the expert as the leading axis, each weight matrix is read once for the whole batch.
        rows = slots.transpose(0, 1).flatten(1, 2)
        out = nn.functional.gelu(rows @ self.w1 + self.b1) @ self.w2 + self.b2
        return out.reshape(slots.shape[1], -1, slots.shape[2], slots.shape[3]).transpose(0, 1)

    @torch.no_grad()
    def start_from(self, fc1: nn.Linear, fc2: nn.Linear) -> None:
        """Copy one dense MLP into every expert."""
        for own, dense in ((self.w1, fc1.weight.T), (self.b1, fc1.bias), (self.w2, fc2.weight.T), (self.b2, fc2.bias)):
            own.copy_(dense)
