"""Training the starting model's heads further, once for each fold of patients."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import digest
from napari_softmoe.models.network import Network, Weights
from napari_softmoe.training.adapting.lab_slides import LabSlide
from napari_softmoe.training.adapting.sampler import AdaptingSampler, CopyingSampler
from napari_softmoe.training.data.steps import Steps
from napari_softmoe.training.data.tokens import TokenCache
from napari_softmoe.training.hardware import make_accelerator
from napari_softmoe.training.loop import CurvePoint, Trainer
from napari_softmoe.training.recipe import Recipe

_COPYING = {"steps": 300, "validate_every": 300, "learning_rate": 2e-3, "average_steps": 30}


def deal_patients(slides: Sequence[LabSlide], folds: int, seed: int) -> list[list[LabSlide]]:
    """Cut slides into folds that share no patient. Patients of each kind are dealt out in turn."""
    patients: dict[str, list[LabSlide]] = {}
    for slide in slides:
        patients.setdefault(slide.example.entry.person, []).append(slide)

    def place(person: str) -> tuple[list[str], str]:
        return sorted({slide.example.source for slide in patients[person]}), digest(seed, person)

    ordered = sorted(patients, key=place)
    return [[slide for person in ordered[fold::folds] for slide in patients[person]] for fold in range(folds)]


@dataclass(frozen=True)
class FoldRun:
    """One training, whose checkpoints lie in ``folder``."""

    seed: int
    number: int
    left_out: Sequence[LabSlide]
    folder: Path
    curve: Sequence[CurvePoint]

    def weights_at(self, step: int) -> Weights:
        return load_file(self.folder / next(point.weights for point in self.curve if point.step == step))


def mean_curve(runs: Sequence[FoldRun]) -> list[CurvePoint]:
    """Average the folds' learning curves. A fold with one label alone has no AUC."""
    means = []
    for points in zip(*(run.curve for run in runs), strict=True):
        values = np.ma.masked_invalid([(one.train_loss, one.validation_loss, one.validation_auc) for one in points])
        means.append(CurvePoint(points[0].step, *values.mean(0).filled(np.nan).tolist()))
    return means


def best_step(runs: Sequence[FoldRun]) -> int:
    """Return the step with the lowest loss on the left-out patients; without any, the last."""
    return min(mean_curve(runs), key=lambda point: (np.nan_to_num(point.validation_loss), -point.step)).step


def mean_weights(runs: Sequence[FoldRun], step: int) -> Weights:
    """All folds set out from one place and stay near it, so the mean of their weights acts as their ensemble does."""
    each = [run.weights_at(step) for run in runs]
    return {name: torch.stack([weights[name] for weights in each]).mean(0) for name in each[0]}


@dataclass(frozen=True)
class FurtherTraining:
    """``network`` is where every fold starts. Checkpoints go under ``work``, so that a stopped run resumes."""

    network: Network
    cache: TokenCache
    recipe: Recipe
    patches: int
    device: str
    work: Path
    progress: Progress

    def copy(self, weights: Mapping[str, torch.Tensor] | None = None) -> Network:
        """Return the network with heads of its own."""
        network = deepcopy(self.network, {id(self.network.backbone): self.network.backbone})
        network.load_state_dict(network.state_dict() | dict(weights or {}))
        return network

    def _train(self, sampler: AdaptingSampler, left_out: Sequence[LabSlide], stage: str) -> Trainer:
        recipe = sampler.recipe
        steps = Steps(sampler, self.cache)
        accelerator = make_accelerator(recipe, self.device)
        trainer = Trainer(self.copy(), steps, recipe, accelerator, self.work / digest(stage)[:8])
        validate = partial(steps.validate, examples=[slide.example for slide in left_out])
        trainer.run(
            validate if left_out else lambda _: (np.nan, np.nan),
            lambda step: self.progress(stage, step, recipe.training.steps),
        )
        accelerator.free_memory()
        return trainer

    def encode(self, slides: Sequence[LabSlide]) -> None:
        sampler = CopyingSampler([slide.example for slide in slides], self.recipe, self.patches)
        self.cache.fill(sampler.fixed_bags(), self.progress)

    def copy_the_start(self, slides: Sequence[LabSlide]) -> None:
        """Teach new heads the starting model's maps. That takes no label, so every patient may take part."""
        examples = [slide.example for slide in slides]
        sampler = CopyingSampler(examples, self.recipe.with_schedule(**_COPYING), self.patches)
        Steps(sampler, self.cache).standardise(self.network)
        trainer = self._train(sampler, (), "Teaching the new encoder the starting map")
        self.network.load_state_dict(self.network.state_dict() | load_file(trainer.folder / trainer.curve[-1].weights))

    def fold(
        self, slides: Sequence[LabSlide], left_out: Sequence[LabSlide], seed: int, number: int, folds: int
    ) -> FoldRun:
        """Train on all slides but those of the left-out patients."""
        absent = {slide.example.entry.person for slide in left_out}
        examples = [slide.example for slide in slides if slide.example.entry.person not in absent]
        sampler = AdaptingSampler(examples, self.recipe.with_schedule(seed=seed), self.patches)
        trainer = self._train(sampler, left_out, f"Training (fold {number} of {folds}, seed {seed})")
        return FoldRun(seed, number, left_out, trainer.folder, trainer.curve)
