"""Learning from feature files: gated attention MIL (Ilse et al., 2018), or CAMEL2."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from napari_softmoe.features.files import read_features
from napari_softmoe.features.studies import FeatureSlide
from napari_softmoe.model_spec import Features
from napari_softmoe.training.camel2 import camel2_loss, choose_positives, positive_count, warming_fraction
from napari_softmoe.training.objective import Validation, generator
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.verdict import OperatingPoint

_STANDARDISING_SLIDES = 64
_STANDARDISING_TILES = 512
_KEPT_SLIDES = 32


class FeatureNetwork(nn.Module):
    """Maps a bag of features to a logit and an attention score for each tile. `features.head` is its NumPy twin."""

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, shape: Features) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(shape.width))
        self.register_buffer("feature_std", torch.ones(shape.width))
        self.dropout = nn.Dropout(0.0)
        self.narrow = nn.Linear(shape.width, shape.hidden)
        self.head = nn.Linear(shape.hidden, 1)
        self.attends = shape.attention
        if shape.attention:
            self.value = nn.Linear(shape.hidden, shape.hidden // 2 + 1)
            self.gate = nn.Linear(shape.hidden, shape.hidden // 2 + 1)
            self.attention = nn.Linear(shape.hidden // 2 + 1, 1)

    def tail_state(self) -> dict[str, Tensor]:
        return dict(self.state_dict())

    def forward(self, features: Tensor) -> Tensor:
        """Return each tile's logit or, with attention, the bag's: the attended mean of its tiles' logits."""
        standard = (features - self.feature_mean) / self.feature_std
        hidden = self.dropout(self.narrow(self.dropout(standard)).relu())
        logits: Tensor = self.head(hidden)[:, 0]
        if not self.attends:
            return logits
        attention = self.attention(self.value(hidden).tanh() * self.gate(hidden).sigmoid())[:, 0].softmax(0)
        return torch.sum(attention * logits, 0, keepdim=True)


class _Wrapped(nn.Module):
    def __init__(self, network: FeatureNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.network(features)
        return logits


class FeatureObjective:
    """Each step takes one malignant and one benign slide, each as one bag."""

    keeps_last = False

    def __init__(
        self, network: FeatureNetwork, recipe: Recipe, train: Sequence[FeatureSlide], validation: Sequence[FeatureSlide]
    ) -> None:
        self.module: nn.Module = _Wrapped(network)
        self._network = network
        self._recipe = recipe
        self._train = train
        self._validation = validation
        self._bag = lru_cache(_KEPT_SLIDES)(self._read)

    def _read(self, slide: FeatureSlide) -> Tensor:
        features = np.concatenate([read_features(scene.path) for scene in slide.scenes])
        return torch.from_numpy(features).to(self._network.feature_mean.device)

    @torch.no_grad()
    def prepare(self) -> None:
        rng = generator(self._recipe.training.seed, 0)
        bags = [self._bag(self._train[index]) for index in rng.permutation(len(self._train))[:_STANDARDISING_SLIDES]]
        features = torch.cat([bag[rng.permutation(len(bag))[:_STANDARDISING_TILES]] for bag in bags])
        self._network.feature_mean.copy_(features.mean(0))
        self._network.feature_std.copy_(features.std(0, correction=0) + 1e-4)

    def fetch(self, rng: np.random.Generator) -> list[Tensor]:
        pools = [[slide for slide in self._train if slide.entry.malignant == label] for label in (True, False)]
        return [self._bag(pool[rng.integers(len(pool))]) for pool in pools]

    def loss(self, model: nn.Module, fetched: list[Tensor], step: int, rng: np.random.Generator) -> Tensor:
        malignant, benign = fetched
        if self._network.attends:
            logits = torch.cat([model.train()(malignant), model(benign)])
            return binary_cross_entropy_with_logits(logits, torch.tensor([1.0, 0.0], device=logits.device))
        schedule = self._recipe.training
        fraction = warming_fraction(schedule.positive_fraction, step, schedule.steps)
        positives = choose_positives(model.eval(), [malignant], fraction)
        return camel2_loss(model.train(), positives, benign)

    @torch.no_grad()
    def validate(self, model: nn.Module) -> Validation:
        """Return the loss, with both labels weighted alike, and the AUC."""
        point = OperatingPoint(**self._recipe.verdict.model_dump(), cutoff=0.5, threshold=0, max_area_mm2=1)
        losses: dict[bool, list[float]] = {True: [], False: []}
        scores = []
        for slide in self._validation:
            logits = model.eval()(self._bag(slide)).cpu()
            scores.append(point.measure(logits.double().numpy(), cell_mm2=1))
            if slide.entry.malignant:
                logits = -logits.topk(positive_count(len(logits), self._recipe.training.positive_fraction)).values
            losses[slide.entry.malignant].append(softplus(logits).mean().item())
        auc = roc_auc_score([slide.entry.malignant for slide in self._validation], scores)
        return Validation(float(np.mean([np.mean(part) for part in losses.values()])), float(auc))
