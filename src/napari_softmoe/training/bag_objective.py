"""CAMEL2 on bags, as in the paper: for networks that give each instance one score."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from napari_softmoe.models.network import Network, malignancy
from napari_softmoe.training.bags import Bag, SlideBags, draw_pair
from napari_softmoe.training.camel2 import camel2_loss, choose_positives, positive_count
from napari_softmoe.training.feed import Feed, Fetched
from napari_softmoe.training.objective import Validation, generator
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.slides import TrainingSlide
from napari_softmoe.verdict import OperatingPoint

_STANDARDISING_BAGS = 48
_STANDARDISING = 0
_VALIDATING = 2


class _Tail(nn.Module):
    """The trained part as a module's ``forward``, which is what DDP and FSDP wrap."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, hidden: Tensor) -> Tensor:
        return malignancy(self.network.tail(hidden))


class BagObjective:
    """Each step takes a bag from a malignant slide and one from a benign slide."""

    keeps_last = False

    def __init__(
        self,
        network: Network,
        feed: Feed,
        recipe: Recipe,
        train: Sequence[TrainingSlide],
        validation: Sequence[TrainingSlide],
    ) -> None:
        self.module: nn.Module = _Tail(network)
        self._network = network
        self._feed = feed
        self._schedule = recipe.training
        self._train = [SlideBags(slide) for slide in train]
        self._validation = [SlideBags(slide) for slide in validation]
        # No cutoff is fitted yet, so the rules that select instances take those that are likelier tumour than not.
        self._point = OperatingPoint(**recipe.verdict.model_dump(), cutoff=0.5, threshold=0, max_area_mm2=1)
        self._sharded = recipe.hardware.fsdp
        network.checkpointing = recipe.hardware.checkpointing

    def _plain(self, bag: Bag) -> Tensor:
        return self._feed.tensor(self._feed.fetch(bag))

    @torch.no_grad()
    def prepare(self) -> None:
        network = self._network.eval()
        if not network.architecture.tail.standardise:
            return
        rng = generator(self._schedule.seed, _STANDARDISING)
        chosen = rng.permutation(len(self._train))[:_STANDARDISING_BAGS]
        bags = [self._train[index].draw(1, rng)[0] for index in chosen]
        features = torch.cat([network.features(self._plain(bag)) for bag in bags])
        network.feature_mean.copy_(features.mean(0))
        network.feature_std.copy_(features.std(0, correction=0) + 1e-4)

    def fetch(self, rng: np.random.Generator) -> list[Fetched]:
        candidates, benign = draw_pair(self._train, self._schedule.candidate_bags, rng)
        return [self._feed.fetch(bag, rng) for bag in (*candidates, benign)]

    def loss(self, model: nn.Module, fetched: list[Fetched], step: int, rng: np.random.Generator) -> Tensor:
        *candidates, benign = (self._feed.tensor(bag, rng) for bag in fetched)
        if self._sharded:
            # Each pass gathers weights from all processes, so all must make as many, though a slide may lack bags.
            candidates += candidates[:1] * (self._schedule.candidate_bags - len(candidates))
        # Two blocks: autocast keeps the weights that it has cast, and those cast for ranking have no gradient.
        with self._feed.autocast():
            positives = choose_positives(model.eval(), candidates, self._schedule.positive_fraction)
        with self._feed.autocast():
            return camel2_loss(model.train(), positives, benign)

    @torch.no_grad()
    def logits(self, model: nn.Module, bag: Bag) -> Tensor:
        """Score a plain bag with the present weights."""
        hidden = self._plain(bag)
        with self._feed.autocast():
            logits: Tensor = model.eval()(hidden)
        return logits.cpu()

    def _wrongness(self, bags: list[Tensor], malignant: bool) -> Tensor:
        """Return the logits that CAMEL2 would put in its loss, signed so that higher is worse."""
        if not malignant:
            return torch.cat(bags)
        tops = (bag.topk(positive_count(len(bag), self._schedule.positive_fraction)).values for bag in bags)
        return -max(tops, key=lambda top: top.mean().item())

    def validate(self, model: nn.Module) -> Validation:
        """Return the CAMEL2 loss, with both labels weighted alike, and the AUC under the recipe's rule."""
        losses: dict[bool, list[float]] = {True: [], False: []}
        scores = []
        for slide in self._validation:
            drawn = slide.draw(self._schedule.validation_bags, generator(self._schedule.seed, _VALIDATING))
            bags = [self.logits(model, bag) for bag in drawn]
            scores.append(self._point.measure(torch.cat(bags).double().numpy(), cell_mm2=1))
            wrongness = self._wrongness(bags, slide.entry.malignant)
            losses[slide.entry.malignant].append(nn.functional.softplus(wrongness).mean().item())
        auc = roc_auc_score([slide.entry.malignant for slide in self._validation], scores)
        return Validation(float(np.mean([np.mean(part) for part in losses.values()])), float(auc))
