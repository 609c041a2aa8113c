"""The training loop: AdamW with cosine annealing, validation, and checkpoints that a killed run resumes from."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_optimizer_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)

from napari_softmoe.errors import ModelError
from napari_softmoe.models.network import Network, malignancy
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.models.weights import save_weights
from napari_softmoe.storage import replacing_file
from napari_softmoe.training.bags import Bag, SlideBags, draw_pair
from napari_softmoe.training.camel2 import camel2_loss, choose_positives, positive_count
from napari_softmoe.training.feed import Feed, Fetched
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.start import Fading, final_names

_STANDARDISING_BAGS = 48
_WHOLE = StateDictOptions(full_state_dict=True, cpu_offload=True, strict=False)


@dataclass(frozen=True)
class CurvePoint:
    """One point of the learning curve. ``weights`` names the file, if this was the best point so far."""

    step: int
    train_loss: float
    validation_loss: float
    validation_auc: float
    weights: str = ""


class _Tail(nn.Module):
    """The trained part as a module's ``forward``, which is what DDP and FSDP wrap."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, hidden: Tensor) -> Tensor:
        return malignancy(self.network.tail(hidden))


class Trainer:
    """Trains a network, keeping its state in ``folder``.

    All that is random in a step follows from the seed, the step and the process, so a resumed run ends with the
    same weights as one that was never stopped.
    """

    def __init__(self, network: Network, feed: Feed, recipe: Recipe, accelerator: Accelerator, folder: Path) -> None:
        self.network, self.feed, self.recipe = network.to(accelerator.device), feed, recipe
        self.schedule, self.accelerator, self.folder = recipe.training, accelerator, folder
        self.curve: list[CurvePoint] = []
        network.checkpointing, network.dropout.p = recipe.hardware.checkpointing, recipe.training.dropout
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
        self.model, self.optimiser = accelerator.prepare(_Tail(network), optimiser)
        self._trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._average = [weight.detach().clone() for weight in self._trained] if self.schedule.average_steps else []

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.schedule.seed, *purpose])

    def _fetch_step(self, slides: Sequence[SlideBags], step: int) -> tuple[list[Fetched], np.random.Generator]:
        rng = self._rng(1, step, self.accelerator.process_index)
        candidates, benign = draw_pair(slides, self.schedule.candidate_bags, rng)
        return [self.feed.fetch(bag, rng) for bag in (*candidates, benign)], rng

    def _plain(self, bag: Bag) -> Tensor:
        return self.feed.tensor(self.feed.fetch(bag))

    @torch.no_grad()
    def _standardise(self, slides: Sequence[SlideBags]) -> None:
        rng = self._rng(0)
        self.network.eval()
        bags = [slides[index].draw(1, rng)[0] for index in rng.permutation(len(slides))[:_STANDARDISING_BAGS]]
        features = torch.cat([self.network.features(self._plain(bag)) for bag in bags])
        self.network.feature_mean.copy_(features.mean(0))
        self.network.feature_std.copy_(features.std(0, correction=0) + 1e-4)

    def _step(self, step: int, fetched: list[Fetched], rng: np.random.Generator) -> float:
        schedule = self.schedule
        torch.manual_seed(rng.integers(2**31))
        for group in self.optimiser.param_groups:
            group["lr"] = schedule.learning_rate * (1 + math.cos(math.pi * step / schedule.steps)) / 2
        for module in self._fading:
            module.share = min(1.0, (step + 1) / schedule.fade_steps)
        *candidates, benign = (self.feed.tensor(bag, rng) for bag in fetched)
        with self.feed.autocast():
            positives = choose_positives(self.model.eval(), candidates, schedule.positive_fraction)
            loss = camel2_loss(self.model.train(), positives, benign)
        if not loss.isfinite():
            raise ModelError("Training", f"diverged at step {step + 1}", "Lower learning_rate under [training].")
        self.optimiser.zero_grad()
        self.accelerator.backward(loss + sum(module.balance_loss for module in self._sparse))
        self.optimiser.step()
        for average, weight in zip(self._average, self._trained, strict=False):
            average.lerp_(weight.detach(), 1 / min(step + 1, schedule.average_steps))
        return loss.item()

    @torch.no_grad()
    def logits(self, bag: Bag) -> Tensor:
        """Score a plain bag with the present weights."""
        hidden = self._plain(bag)
        with self.feed.autocast():
            return self.model.eval()(hidden).cpu()  # type: ignore[no-any-return]

    def _validate(self, slides: Sequence[SlideBags]) -> tuple[float, float]:
        """Return the CAMEL2 loss, with both labels weighted alike, and the AUC of the slides' highest scores."""
        losses: dict[bool, list[float]] = {True: [], False: []}
        scores = []
        for slide in slides:
            bags = [self.logits(bag) for bag in slide.draw(self.schedule.validation_bags, self._rng(2))]
            logits = torch.cat(bags)
            scores.append(logits.topk(min(self.recipe.verdict.k, len(logits))).values.double().sigmoid().mean().item())
            if slide.entry.malignant:
                tops = (bag.topk(positive_count(len(bag), self.schedule.positive_fraction)).values for bag in bags)
                logits = -max(tops, key=lambda top: top.mean().item())
            losses[slide.entry.malignant].append(nn.functional.softplus(logits).mean().item())
        auc = roc_auc_score([slide.entry.malignant for slide in slides], scores)
        return float(np.mean([np.mean(part) for part in losses.values()])), float(auc)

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
        """The checkpoint with the highest validation AUC; of equals, the one with the lowest loss."""
        return next((point for point in reversed(self.curve) if point.weights), None)

    def _checkpoint(self, step: int, train_loss: float, validation: Sequence[SlideBags]) -> None:
        self._swap_average()
        loss, auc = self._validate(validation)
        earlier, main = self.best, self.accelerator.is_main_process
        beats = earlier is None or (auc, -loss) > (earlier.validation_auc, -earlier.validation_loss)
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

    def run(self, train: Sequence[SlideBags], validation: Sequence[SlideBags], on_step: Callable[[int], None]) -> Path:
        """Train to the last step, from the last checkpoint if there is one. Return the file of the best weights."""
        if (self.folder / "state.pt").exists():
            self._resume()
        elif self.network.architecture.tail.standardise:
            self._standardise(train)
        first, last = self.curve[-1].step if self.curve else 0, self.schedule.steps
        losses = []
        with ThreadPoolExecutor(1, "fetch") as ahead:
            upcoming = ahead.submit(self._fetch_step, train, first)
            for step in range(first, last):
                fetched, upcoming = upcoming.result(), ahead.submit(self._fetch_step, train, step + 1)
                losses.append(self._step(step, *fetched))
                if (step + 1) % self.schedule.validate_every == 0 or step + 1 == last:
                    self._checkpoint(step + 1, float(np.mean(losses)), validation)
                    losses.clear()
                on_step(step + 1)
        return self.folder / next(point.weights for point in reversed(self.curve) if point.weights)
