"""The steps of adapting: tiles that the starting model chose, held near its map where labels say nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.models.predictor import WIDE_TILES, LookName
from napari_softmoe.training.adapting.lab_slides import LabSection
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.data.samplers import PatchSampler, Term
from napari_softmoe.training.data.tiles import PLAIN, Tile
from napari_softmoe.training.losses import held_loss, known_loss
from napari_softmoe.training.recipe import Recipe

_MALIGNANT_BAGS = 4
_LIKELIEST = {"close": 3, "wide": 1}
"""Each malignant bag holds one of so many first tiles of its slide."""
_FEW_DRAWINGS = 3
"""So many drawn slides get half of their source's weight. At full weight, one or two would be learnt by heart."""
_HELD_OUT_TILES = 24


class AdaptingSampler(PatchSampler):
    """Its examples have `LabSection`s. Every patient is drawn as often, and the first tiles of a slide most often."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, patches: int) -> None:
        super().__init__(examples, recipe, patches)
        if recipe.sources.starting_map:
            unmarked = [example for example in examples if example.source == "malignant_slides"]
            self.by_source |= {"malignant_slides": unmarked} if unmarked else {}

    def tiles_of(self, example: Example, look: LookName, view: int) -> list[Tile]:
        ranked = [
            (rank, Tile(section, look, index, view))
            for section in cast(Sequence[LabSection], example.labelled or example.sections)
            for rank, index in enumerate(section.choice.squares if look == "wide" else section.choice.close)
        ]
        return [tile for _, tile in sorted(ranked, key=lambda pair: pair[0])]

    def _bags(self, source: str, look: LookName, count: int, size: int, rng: np.random.Generator) -> list[list[Tile]]:
        examples = self.by_source[source]
        slides_of = Counter(example.entry.person for example in examples)
        chances = np.array([1 / slides_of[example.entry.person] for example in examples])
        bags = []
        for number in rng.choice(len(examples), count, p=chances / chances.sum()):
            pool = self._pool(examples[number], look)
            # Half evenly, and half by rank: a small lesion lies in the first few tiles.
            ranks = np.arange(len(pool)) % (len(pool) // self.recipe.augment.views)
            by_rank = 1 / (WIDE_TILES**2 + ranks)
            odds = 1 / len(pool) + by_rank / by_rank.sum()
            drawn = rng.choice(len(pool), min(size, len(pool)), False, odds / odds.sum())
            # A bag without its slide's lesion would have benign tissue taken for tumour.
            if source == "malignant_slides" and ranks[drawn].min() >= _LIKELIEST[look]:
                drawn[-1] = rng.choice(np.flatnonzero(ranks < _LIKELIEST[look]))
            bags.append([pool[at] for at in drawn])
        return bags

    def starting_shares(self, tiles: Sequence[Tile]) -> NDArray[np.float32]:
        """Return the starting model's probabilities for the patches of tiles."""
        side = self._patches * (WIDE_TILES if tiles[0].look == "wide" else 1)
        crops = ((cast(LabSection, tile.section), tile.crop(self.recipe.augment)) for tile in tiles)
        return np.stack([crop.turned(section.start.shares(crop.square, side)) for section, crop in crops])

    def _malignant(self, bags: list[list[Tile]], look: LookName) -> Term[Tile]:
        sources = self.recipe.sources
        weight = sources.malignant_slides + sources.starting_map
        shares = self.starting_shares([tile for bag in bags for tile in bag])
        fraction = self.recipe.training.positive_fraction
        loss = partial(held_loss, shares=shares, fraction=fraction, top_share=sources.malignant_slides / weight)
        return Term(bags, loss, look, weight)

    def _term(self, source: str, look: LookName, step: int, rng: np.random.Generator) -> Term[Tile]:
        if source == "malignant_slides":
            size = -(-self._tiles_per_step(look) // _MALIGNANT_BAGS)
            return self._malignant(self._bags(source, look, _MALIGNANT_BAGS, size, rng), look)
        term = super()._term(source, look, step, rng)
        drawn = len(self.by_source[source])
        return (
            term if source == "benign_slides" else replace(term, weight=term.weight * drawn / (drawn + _FEW_DRAWINGS))
        )

    def held_out(self, example: Example) -> Term[Tile]:
        tiles = self.tiles_of(example, "close", PLAIN)
        tiles = tiles[:: -(-len(tiles) // _HELD_OUT_TILES)]
        if example.source == "malignant_slides":
            return self._malignant([tiles], "close")
        return Term([tiles], partial(known_loss, shares=self.shares(tiles)))


class CopyingSampler(AdaptingSampler):
    """For a new head: it learns the starting model's map of every slide, and no label."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, patches: int) -> None:
        super().__init__(examples, recipe, patches)
        self.by_source = {"starting_map": list(examples)}

    def _term(self, source: str, look: LookName, step: int, rng: np.random.Generator) -> Term[Tile]:
        tiles = [tile for (tile,) in self._bags(source, look, 2 * self._tiles_per_step(look), 1, rng)]
        return Term([tiles], partial(known_loss, shares=self.starting_shares(tiles)), look)
