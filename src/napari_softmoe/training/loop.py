"""The training loop: AdamW with cosine annealing, validation, and checkpoints that a killed run resumes from."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_optimizer_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)

from napari_softmoe.core.errors import ModelError
from napari_softmoe.core.storage import replacing_file
from napari_softmoe.models.network import Network
from napari_softmoe.models.predictor import LookName
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.models.tile_network import Fading, without_faded
from napari_softmoe.models.weights import save_weights
from napari_softmoe.training.data.samplers import generator
from napari_softmoe.training.data.steps import Step, Steps
from napari_softmoe.training.losses import Score
from napari_softmoe.training.recipe import Recipe, Schedule

_DROPPING = 3
Validate = Callable[[Score], tuple[float, float]]
"""Measures what scores the close look, and returns its loss and its AUC."""
_WHOLE = StateDictOptions(full_state_dict=True, cpu_offload=True, strict=False)


@dataclass(frozen=True)
class CurvePoint:
    """One point of the learning curve. ``weights`` names the file, if this was the best point so far."""

    step: int
    train_loss: float
    validation_loss: float
    validation_auc: float
    weights: str = ""


def learning_rate(schedule: Schedule, step: int) -> float:
    """Return the rate of a step, counted from 0. It depends on nothing else, so a resumed run needs no scheduler."""
    return schedule.learning_rate * (1 + math.cos(math.pi * step / schedule.steps)) / 2


class Trainer:
    """Trains a network, keeping its state in ``folder``.

    All that is random in a step follows from the seed, the step and the process, so a resumed run ends with the
    same weights as one that was never stopped.
    """

    def __init__(self, network: Network, steps: Steps, recipe: Recipe, accelerator: Accelerator, folder: Path) -> None:
        # With a start, all folds together choose among their checkpoints afterwards.
        self._keeps_all = recipe.start is not None
        self.network = network
        self.steps = steps
        self.schedule = schedule = recipe.training
        # A fine map's validation on a sample of tiles says too little of its outline to choose by.
        self._keeps_last = recipe.has_fine_map
        self.accelerator = accelerator
        network.checkpointing = recipe.hardware.checkpointing
        network.keep_tokens = recipe.augment.keep_tokens
        self.folder = folder
        self.curve: list[CurvePoint] = []
        for name, module in network.named_modules():
            if isinstance(module, nn.Dropout) and not name.startswith("backbone."):
                module.p = schedule.dropout
        self._fading = [module for module in network.modules() if isinstance(module, Fading)]
        self._sparse = [module for module in network.modules() if isinstance(module, SparseMoE)]
        self._saved = set(network.head_state())
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        matrices = {name for name, weight in trained.items() if weight.squeeze().ndim > 1}
        groups: list[dict[str, Any]] = [
            {"params": [w for name, w in trained.items() if name in matrices]},
            {"params": [w for name, w in trained.items() if name not in matrices], "weight_decay": 0.0},
        ]
        fused = accelerator.device.type != "mps"
        optimiser = torch.optim.AdamW(groups, weight_decay=self.schedule.weight_decay, fused=fused)
        self.model, self.optimiser = accelerator.prepare(network, optimiser)
        self._trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._average = [weight.detach().clone() for weight in self._trained] if self.schedule.average_steps else []

    def _score(self, look: LookName, tokens: Tensor) -> Tensor:
        # A block for each call: autocast keeps the weights that it has cast, and those cast to rank have no gradient.
        with self.steps.cache.autocast():
            return cast(Tensor, self.model.train(torch.is_grad_enabled())(tokens, look))

    def _loss(self, terms: Step) -> Tensor:
        losses = []
        for term in terms:
            bags = [self.steps.cache.tensor(bag, term.look) for bag in term.bags]
            losses.append(term.weight * term.loss(partial(self._score, term.look), bags))
        return torch.stack(losses).sum() / sum(term.weight for term in terms)

    def _step(self, step: int, terms: Step) -> float:
        schedule = self.schedule
        torch.manual_seed(generator(schedule.seed, _DROPPING, step, self.accelerator.process_index).integers(2**31))
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(schedule, step)
        for module in self._fading:
            module.share = min(1.0, (step + 1) / schedule.fade_steps)
        loss = self._loss(terms)
        if not loss.isfinite():
            raise ModelError("Training", f"diverged at step {step + 1}", "Lower learning_rate under [training].")
        self.optimiser.zero_grad()
        self.accelerator.backward(loss + sum(module.balance_loss for module in self._sparse))
        self.optimiser.step()
        for average, weight in zip(self._average, self._trained, strict=False):
            average.lerp_(weight.detach(), 1 / min(step + 1, schedule.average_steps))
        return loss.item()

    @torch.no_grad()
    def _swap_average(self) -> None:
        for average, weight in zip(self._average, self._trained, strict=False):
            current = weight.clone()
            weight.copy_(average)
            average.copy_(current)

    def _weights(self) -> dict[str, Tensor]:
        state = get_model_state_dict(self.model, options=_WHOLE)
        return {name: value for name, value in state.items() if name in self._saved and isinstance(value, Tensor)}

    @property
    def best(self) -> CurvePoint | None:
        """The checkpoint to keep: the last, or that with the highest validation AUC and, of equals, the lowest loss."""
        return next((point for point in reversed(self.curve) if point.weights), None)

    def _checkpoint(self, step: int, train_loss: float, validate: Validate) -> None:
        self._swap_average()
        loss, auc = validate(partial(self._score, "close"))
        earlier = self.best
        main = self.accelerator.is_main_process
        beats = True
        if earlier and not self._keeps_last:
            beats = (auc, -loss) > (earlier.validation_auc, -earlier.validation_loss)
        # Every process must agree, because gathering sharded weights takes them all.
        votes = self.accelerator.gather(torch.tensor([beats], device=self.accelerator.device).int())
        name = f"best-{step}.safetensors" if votes[0] and step >= self.schedule.fade_steps else ""
        weights = self._weights() if name else {}
        if name and main:
            with replacing_file(self.folder / name) as scratch:
                save_weights(without_faded(weights), scratch)
        self._swap_average()
        self.curve.append(CurvePoint(step, train_loss, loss, auc, name))
        state = {
            "weights": self._weights(),
            "optimiser": get_optimizer_state_dict(self.model, self.optimiser.optimizer, options=_WHOLE),
            "average": self._average,
            "curve": [asdict(point) for point in self.curve],
        }
        if main:
            with replacing_file(self.folder / "state.pt") as scratch, scratch.open("wb") as stream:
                torch.save(state, stream)
            if name and earlier and not self._keeps_all:
                (self.folder / earlier.weights).unlink(missing_ok=True)
        self.accelerator.wait_for_everyone()

    def _resume(self) -> None:
        state = torch.load(self.folder / "state.pt", map_location="cpu", weights_only=True)
        set_model_state_dict(self.model, state["weights"], options=_WHOLE)
        set_optimizer_state_dict(self.model, self.optimiser.optimizer, state["optimiser"], options=_WHOLE)
        for average, saved in zip(self._average, state["average"], strict=True):
            average.copy_(saved)
        self.curve = [CurvePoint(**point) for point in state["curve"]]

    def run(self, validate: Validate, on_step: Callable[[int], None]) -> Path:
        """Train to the last step, from the last checkpoint if there is one. Return the file of the best weights."""
        if (self.folder / "state.pt").exists():
            self._resume()
        numbers = range(self.curve[-1].step if self.curve else 0, self.schedule.steps)
        losses = []
        for step, terms in zip(numbers, self.steps.loader(numbers, self.accelerator.device), strict=True):
            losses.append(self._step(step, terms))
            if (step + 1) % self.schedule.validate_every == 0 or step + 1 == numbers.stop:
                self._checkpoint(step + 1, float(np.mean(losses)), validate)
                losses.clear()
            on_step(step + 1)
        return self.folder / next(point.weights for point in reversed(self.curve) if point.weights)
