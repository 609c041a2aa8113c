"""What the training loop needs to know of a way to learn."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn


@dataclass(frozen=True)
class Validation:
    """How the present weights do on the validation slides."""

    loss: float
    auc: float


class Objective(Protocol):
    """A sampler and a loss. ``model`` is always `module` as Accelerate has wrapped it."""

    module: nn.Module
    """The trained part of the network. It holds the network as ``network``."""
    keeps_last: bool
    """Whether the last checkpoint is kept, and not the one that validates best."""

    def prepare(self) -> None:
        """Set whatever the network takes from the data before the first step."""

    def fetch(self, rng: np.random.Generator) -> Any:
        """Draw and read one step's instances. It runs ahead of the step, in another thread."""

    def loss(self, model: nn.Module, fetched: Any, step: int, rng: np.random.Generator) -> Tensor:
        """Return one step's loss."""

    def validate(self, model: nn.Module) -> Validation:
        """Measure the model on the validation slides."""


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """Return random numbers that follow from the recipe's seed and from what they are for."""
    return np.random.default_rng([seed, *purpose])
