"""The training loop: AdamW with cosine annealing, validation, and checkpoints that a killed run resumes from."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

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

from napari_softmoe.errors import ModelError
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.models.weights import save_weights
from napari_softmoe.storage import replacing_file
from napari_softmoe.training.objective import Objective, generator
from napari_softmoe.training.recipe import Schedule
from napari_softmoe.training.start import Fading, final_names

_STEPPING = 1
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

    def __init__(
        self, network: Any, objective: Objective, schedule: Schedule, accelerator: Accelerator, folder: Path
    ) -> None:
        self.network = network
        self.objective = objective
        self.schedule = schedule
        self.accelerator = accelerator
        self.folder = folder
        self.curve: list[CurvePoint] = []
        for name, module in network.named_modules():
            if isinstance(module, nn.Dropout) and not name.startswith("backbone."):
                module.p = schedule.dropout
        self._fading = [module for module in network.modules() if isinstance(module, Fading)]
        self._sparse = [module for module in network.modules() if isinstance(module, SparseMoE)]
        self._saved = {f"network.{name}" for name in network.tail_state()}
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        matrices = {name for name, weight in trained.items() if weight.squeeze().ndim > 1}
        groups: list[dict[str, Any]] = [
            {"params": [w for name, w in trained.items() if name in matrices]},
            {"params": [w for name, w in trained.items() if name not in matrices], "weight_decay": 0.0},
        ]
        fused = accelerator.device.type != "mps"
        optimiser = torch.optim.AdamW(groups, weight_decay=self.schedule.weight_decay, fused=fused)
        self.model, self.optimiser = accelerator.prepare(objective.module, optimiser)
        self._trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._average = [weight.detach().clone() for weight in self._trained] if self.schedule.average_steps else []

    def _fetch(self, step: int) -> tuple[Any, np.random.Generator]:
        rng = generator(self.schedule.seed, _STEPPING, step, self.accelerator.process_index)
        return self.objective.fetch(rng), rng

    def _step(self, step: int, fetched: Any, rng: np.random.Generator) -> float:
        schedule = self.schedule
        torch.manual_seed(rng.integers(2**31))
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(schedule, step)
        for module in self._fading:
            module.share = min(1.0, (step + 1) / schedule.fade_steps)
        loss = self.objective.loss(self.model, fetched, step, rng)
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

    def _checkpoint(self, step: int, train_loss: float) -> None:
        self._swap_average()
        validation = self.objective.validate(self.model)
        loss = validation.loss
        auc = validation.auc
        earlier = self.best
        main = self.accelerator.is_main_process
        beats = True
        if earlier and not self.objective.keeps_last:
            beats = (auc, -loss) > (earlier.validation_auc, -earlier.validation_loss)
        # Every process must agree, because gathering sharded weights takes them all.
        votes = self.accelerator.gather(torch.tensor([beats], device=self.accelerator.device).int())
        name = f"best-{step}.safetensors" if votes[0] and step >= self.schedule.fade_steps else ""
        weights = self._weights() if name else {}
        if name and main:
            with replacing_file(self.folder / name) as scratch:
                save_weights(final_names({key.removeprefix("network."): w for key, w in weights.items()}), scratch)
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
            if name and earlier:
                (self.folder / earlier.weights).unlink(missing_ok=True)
        self.accelerator.wait_for_everyone()

    def _resume(self) -> None:
        state = torch.load(self.folder / "state.pt", map_location="cpu", weights_only=True)
        set_model_state_dict(self.model, state["weights"], options=_WHOLE)
        set_optimizer_state_dict(self.model, self.optimiser.optimizer, state["optimiser"], options=_WHOLE)
        for average, saved in zip(self._average, state["average"], strict=True):
            average.copy_(saved)
        self.curve = [CurvePoint(**point) for point in state["curve"]]

    def run(self, on_step: Callable[[int], None]) -> Path:
        """Train to the last step, from the last checkpoint if there is one. Return the file of the best weights."""
        if (self.folder / "state.pt").exists():
            self._resume()
        else:
            self.objective.prepare()
        first = self.curve[-1].step if self.curve else 0
        last = self.schedule.steps
        losses = []
        with ThreadPoolExecutor(1, "fetch") as ahead:
            upcoming = ahead.submit(self._fetch, first)
            for step in range(first, last):
                fetched, rng = upcoming.result()
                upcoming = ahead.submit(self._fetch, step + 1)
                losses.append(self._step(step, fetched, rng))
                if (step + 1) % self.schedule.validate_every == 0 or step + 1 == last:
                    self._checkpoint(step + 1, float(np.mean(losses)))
                    losses.clear()
                on_step(step + 1)
        return self.folder / next(point.weights for point in reversed(self.curve) if point.weights)
