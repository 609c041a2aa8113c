"""Learning a fine map from all that a lab has: slide labels (CAMEL2 on patches), drawn regions and masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import softplus

from napari_softmoe.model_spec import LOOKS, LookName, patches_per_side
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.training.camel2 import positive_count, warming_fraction
from napari_softmoe.training.objective import Validation, generator
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.sampler import Group, Sampler, source_of
from napari_softmoe.training.slides import TrainingSlide
from napari_softmoe.training.tile_feed import FetchedTiles, TileFeed
from napari_softmoe.training.tiles import PLAIN
from napari_softmoe.training.truth import Truth
from napari_softmoe.verdict import OperatingPoint, mean_in_logits

_STANDARDISING = 0
_STANDARDISING_STEPS = 4


@dataclass(frozen=True)
class LookBatch:
    """One look's part of a step. ``fetched`` holds the groups' tiles one after another."""

    groups: list[Group]
    fetched: FetchedTiles


def known_loss(logits: Tensor, shares: Tensor) -> Tensor:
    """Return the cross-entropy over all that is known. ``shares`` ends in each patch's tumour and not tumour."""
    tumour, other = shares.unbind(-1)
    return (tumour * softplus(-logits) + other * softplus(logits)).sum() / shares.sum().clamp(min=1)


def top_loss(bags: Sequence[Tensor], fraction: float) -> Tensor:
    """Return CAMEL2's loss for malignant bags: their highest-scoring patches are tumour, and the rest stay out."""
    tops = [bag.flatten().topk(positive_count(bag.numel(), fraction)).values for bag in bags]
    return softplus(-torch.cat(tops)).mean()


class _Tails(nn.Module):
    """Both tails as one module's ``forward``, which is what DDP wraps."""

    def __init__(self, network: FineNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Mapping[LookName, Tensor]) -> dict[LookName, Tensor]:
        return {look: self.network.tail_of(look)(own) for look, own in tokens.items()}


class PatchObjective:
    """Each step takes tiles from every source, in both looks. Only ``train`` and its truths reach the weights."""

    keeps_last = True

    def __init__(
        self,
        network: FineNetwork,
        feed: TileFeed,
        recipe: Recipe,
        train: Sequence[TrainingSlide],
        validation: Sequence[TrainingSlide],
        truths: Mapping[str, Truth],
    ) -> None:
        self.module: nn.Module = _Tails(network)
        self._network = network
        self._feed = feed
        self._recipe = recipe
        self._validation = validation
        self._truths = truths
        self._sampler = Sampler(train, truths, recipe, patches_per_side(network.architecture, network.preprocessing))

    def _fetch_look(self, look: LookName, rng: np.random.Generator) -> LookBatch:
        groups = self._sampler.draw(look, rng)
        return LookBatch(groups, self._feed.fetch([tile for group in groups for tile in group.tiles]))

    @torch.no_grad()
    def prepare(self) -> None:
        self._network.eval()
        rng = generator(self._recipe.training.seed, _STANDARDISING)
        for look in LOOKS:
            batches = [self._fetch_look(look, rng) for _ in range(_STANDARDISING_STEPS)]
            tokens = torch.cat([self._feed.tensor(batch.fetched) for batch in batches]).flatten(0, 2)
            tail = self._network.tail_of(look)
            tail.token_mean.copy_(tokens.mean(0))
            tail.token_std.copy_(tokens.std(0, correction=0) + 1e-3)
            if look == "wide":
                standard = tail.standardise(tokens).cpu()
                weakest_first = torch.linalg.eigh(standard.T @ standard).eigenvectors
                self._network.compact.copy_(weakest_first.flip(1)[:, : self._network.compact.shape[1]])

    def fetch(self, rng: np.random.Generator) -> dict[LookName, LookBatch]:
        return {look: self._fetch_look(look, rng) for look in LOOKS}

    def _fraction(self, step: int) -> float:
        """More candidates make a bag larger, and leave the number of its positives as it is."""
        schedule = self._recipe.training
        fraction = schedule.positive_fraction / schedule.candidate_bags
        shown_tumour = {"masks", "regions"} & set(self._sampler.slides)
        return fraction if shown_tumour else warming_fraction(fraction, step, schedule.steps)

    def _group_loss(self, group: Group, logits: Tensor, step: int) -> Tensor:
        if group.shares is not None:
            return known_loss(logits, torch.from_numpy(group.shares).to(logits.device))
        return top_loss(logits.split([len(bag) for bag in group.bags]), self._fraction(step))

    def _weighted_loss(self, groups: Sequence[Group], logits: Tensor, step: int) -> Tensor:
        parts = logits.split([len(group.tiles) for group in groups])
        terms = [group.weight * self._group_loss(group, part, step) for group, part in zip(groups, parts, strict=True)]
        return torch.stack(terms).sum() / sum(group.weight for group in groups)

    def loss(self, model: nn.Module, fetched: dict[LookName, LookBatch], step: int, rng: np.random.Generator) -> Tensor:
        tokens = {look: self._feed.tensor(batch.fetched) for look, batch in fetched.items()}
        with self._feed.autocast():
            logits = model.train()(tokens)
        return torch.stack([self._weighted_loss(fetched[look].groups, logits[look], step) for look in fetched]).mean()

    @torch.no_grad()
    def validate(self, model: nn.Module) -> Validation:
        """Return the close look's loss, with all sources weighted alike, and its AUC under the recipe's rule."""
        point = OperatingPoint(**self._recipe.verdict.model_dump(), cutoff=0.5, threshold=0, max_area_mm2=1)
        losses: dict[str, list[float]] = {}
        scores = []
        for slide in self._validation:
            tiles = self._sampler.tiles_of(slide, "close", PLAIN)
            source = source_of(slide, self._truths)
            with self._feed.autocast():
                logits = model.eval()({"close": self._feed.tokens(tiles)})["close"]
            patches = logits.double().cpu().numpy()
            values = patches.max((1, 2)) if point.rule == "top_peaks" else mean_in_logits(patches, (1, 2))
            scores.append(point.measure(values, cell_mm2=1))
            known = source != "malignant_slides"
            shares = np.stack([self._sampler.shares(slide, tile) for tile in tiles]) if known else None
            loss = self._group_loss(Group(1, [tiles], shares), logits, self._recipe.training.steps)
            losses.setdefault(source, []).append(loss.item())
        auc = roc_auc_score([slide.entry.malignant for slide in self._validation], scores)
        return Validation(float(np.mean([np.mean(part) for part in losses.values()])), float(auc))
