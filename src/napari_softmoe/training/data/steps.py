"""A training run's steps, as a dataset for torch's loader."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, Dataset

from napari_softmoe.heatmaps.info import UNFITTED
from napari_softmoe.heatmaps.verdict import mean_in_logits
from napari_softmoe.models.network import Network
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.data.samplers import Sampler, Term, generator
from napari_softmoe.training.data.tokens import Fetched, TokenCache
from napari_softmoe.training.losses import Score

Step = list[Term[Fetched]]
_STANDARDISING = 0
_STEPPING = 1
_MOST_WORKERS = 4


def _as_it_is(step: Any) -> Any:
    return step


class Steps(Dataset[Step]):
    """Each follows from the seed, its number and the process alone, so that a run can be resumed anywhere."""

    def __init__(self, sampler: Sampler, cache: TokenCache, process: int = 0) -> None:
        self.sampler = sampler
        self.cache = cache
        self._process = process

    def __getitem__(self, step: int) -> Step:
        rng = generator(self.sampler.recipe.training.seed, _STEPPING, step, self._process)
        return [
            Term([list(map(self.cache.fetch, bag)) for bag in term.bags], term.loss, term.look, term.weight)
            for term in self.sampler.draw(step, rng)
        ]

    def loader(self, steps: range, device: torch.device) -> Iterable[Step]:
        workers = self.sampler.recipe.hardware.workers
        if workers is None:
            workers = 0 if device.type == "cpu" else min(_MOST_WORKERS, (os.cpu_count() or 1) // 2)
        # A forked worker would inherit the locks of threads that it does not have.
        context = "spawn" if workers else None
        return DataLoader(
            self, None, sampler=steps, num_workers=workers, collate_fn=_as_it_is, multiprocessing_context=context
        )

    @torch.no_grad()
    def standardise(self, network: Network) -> None:
        """Show a new network some tiles of each look, the same in every process."""
        rng = generator(self.sampler.recipe.training.seed, _STANDARDISING)
        terms = [term for _ in range(self.sampler.standardising_steps) for term in self.sampler.draw(0, rng)]
        for look in dict.fromkeys(term.look for term in terms):
            bags = (bag for term in terms if term.look == look for bag in term.bags)
            network.eval().standardise_on(map(self.cache.tokens, bags), look)

    @torch.no_grad()
    def validate(self, score: Score, examples: Sequence[Example]) -> tuple[float, float]:
        """Return the close look's loss, with all sources weighted alike, and its AUC under the recipe's rule."""
        # No cutoff is fitted yet, so the rules that select tiles take those that are likelier tumour than not.
        point = UNFITTED.model_copy(update=self.sampler.recipe.verdict.model_dump())
        losses: dict[str, list[float]] = {}
        measures = []
        for example in examples:
            term = self.sampler.held_out(example)
            logits = [score(self.cache.tokens(bag)).cpu() for bag in term.bags]
            losses.setdefault(example.source, []).append(term.loss(_as_it_is, logits).item())
            patches = torch.cat(logits).double().numpy()
            tiles = patches.max((1, 2)) if point.rule == "top_peaks" else mean_in_logits(patches, (1, 2))
            measures.append(point.measure(tiles, tile_mm2=1))
        labels = [example.entry.malignant for example in examples]
        auc = roc_auc_score(labels, measures) if len(set(labels)) == 2 else np.nan
        return float(np.mean([np.mean(part) for part in losses.values()])), float(auc)
