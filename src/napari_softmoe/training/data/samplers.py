"""Which tiles make a training step, and under which loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.geometry import group_tiles
from napari_softmoe.models.predictor import WIDE_TILES, LookName, TileSpec
from napari_softmoe.training.data.examples import Example, Section
from napari_softmoe.training.data.tiles import PLAIN, Tile, sample_tiles
from napari_softmoe.training.losses import NO_TUMOUR, Loss, camel2_loss, known_loss, top_loss, warming_fraction
from napari_softmoe.training.recipe import Recipe

T = TypeVar("T")
_SLIDES_PER_STEP = 3
"""How many malignant slides give a bag of patches to a step."""
_WIDE_TILES_FEWER = 3
_WIDE_POOL_SMALLER = 2
_VALIDATING = 2


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """Return random numbers that follow from the recipe's seed and from what they are for."""
    return np.random.default_rng([seed, *purpose])


@dataclass(frozen=True)
class Term(Generic[T]):
    """One term of a step's loss: bags of tiles, or of what was fetched for them."""

    bags: list[list[T]]
    loss: Loss
    look: LookName = "close"
    weight: float = 1.0


class Sampler(ABC):
    """Only the examples that it is made with reach the weights."""

    standardising_steps = 24
    """The tiles of so many steps show how the head should scale its input."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe) -> None:
        self.recipe = recipe
        self.by_source: dict[str, list[Example]] = {}
        for example in examples:
            if getattr(recipe.sources, example.source):
                self.by_source.setdefault(example.source, []).append(example)

    @abstractmethod
    def draw(self, step: int, rng: np.random.Generator) -> list[Term[Tile]]:
        """Return the terms of one step."""

    @abstractmethod
    def held_out(self, example: Example) -> Term[Tile]:
        """Return a fixed sample of a validation slide's plain tiles."""

    def fixed_bags(self) -> list[list[Tile]]:
        """Return all tiles that can be drawn, if they are few enough to encode ahead."""
        return []

    def _one_of_each_label(self, rng: np.random.Generator) -> list[Example]:
        pools = self.by_source["malignant_slides"], self.by_source["benign_slides"]
        return [pool[rng.integers(len(pool))] for pool in pools]


class BagSampler(Sampler):
    """The paper's: a bag of up to 8 x 8 tiles from a malignant slide, and one from a benign slide."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe) -> None:
        super().__init__(examples, recipe)
        self._bags: dict[Example, list[tuple[Section, NDArray[np.int32]]]] = {}

    def _some(self, example: Example, count: int, rng: np.random.Generator, views: int) -> list[list[Tile]]:
        """Draw up to ``count`` different bags, each in proportion to its tissue, and a view of each."""
        if example not in self._bags:
            groups = ((section, bag) for section in example.sections for bag in group_tiles(section.tissue))
            self._bags[example] = [(section, np.array(bag, np.int32)) for section, bag in groups]
        bags = self._bags[example]
        sizes = np.array([len(places) for _, places in bags])
        chosen = rng.choice(len(bags), min(count, len(bags)), replace=False, p=sizes / sizes.sum())
        return [
            [Tile(bags[number][0], "close", (row, column), view) for row, column in bags[number][1].tolist()]
            for number, view in zip(chosen, rng.integers(views, size=len(chosen)).tolist(), strict=True)
        ]

    def draw(self, step: int, rng: np.random.Generator) -> list[Term[Tile]]:
        schedule = self.recipe.training
        # Where no encoder's output is cached, every view can be a new one.
        views = 2**62 if self.recipe.tail.trained == "all" else self.recipe.augment.views
        malignant, benign = self._one_of_each_label(rng)
        bags = self._some(malignant, schedule.candidate_bags, rng, views)
        if self.recipe.hardware.fsdp:
            # Each pass gathers weights from all processes, so all must make as many, though a slide may lack bags.
            bags += bags[:1] * (schedule.candidate_bags - len(bags))
        bags += self._some(benign, 1, rng, views)
        return [Term(bags, partial(camel2_loss, fraction=schedule.positive_fraction))]

    def held_out(self, example: Example) -> Term[Tile]:
        schedule = self.recipe.training
        bags = self._some(example, schedule.validation_bags, generator(schedule.seed, _VALIDATING), views=1)
        if example.entry.malignant:
            return Term(bags, partial(camel2_loss, fraction=schedule.positive_fraction, benign_bags=0))
        return Term(bags, partial(known_loss, shares=NO_TUMOUR))


class FeatureSampler(Sampler):
    """A malignant and a benign slide, each as one bag of all its features."""

    def draw(self, step: int, rng: np.random.Generator) -> list[Term[Tile]]:
        schedule = self.recipe.training
        terms = [self.held_out(example) for example in self._one_of_each_label(rng)]
        if self.recipe.features and self.recipe.features.attention:
            return terms
        fraction = warming_fraction(schedule.positive_fraction, step, schedule.steps)
        return [Term([term.bags[0] for term in terms], partial(camel2_loss, fraction=fraction))]

    def held_out(self, example: Example) -> Term[Tile]:
        bags = [[Tile(section, "close", (0, 0)) for section in example.sections]]
        if example.entry.malignant:
            return Term(bags, partial(top_loss, fraction=self.recipe.training.positive_fraction))
        return Term(bags, partial(known_loss, shares=NO_TUMOUR))


class PatchSampler(Sampler):
    """For a fine map: tiles from every source, in both looks. Slides are drawn in proportion to their pool of tiles."""

    standardising_steps = 4

    def __init__(self, examples: Sequence[Example], recipe: Recipe, patches: int) -> None:
        super().__init__(examples, recipe)
        self._patches = patches
        self._pools: dict[tuple[Example, LookName], list[Tile]] = {}

    def tiles_of(self, example: Example, look: LookName, view: int) -> list[Tile]:
        """Return a slide's fixed sample in one view. Of a slide with drawings, only the drawn scenes count."""
        most = max(1, self.recipe.sources.tiles_per_slide // (_WIDE_POOL_SMALLER if look == "wide" else 1))
        sections = example.labelled or example.sections
        tiles = [tile for section in sections for tile in sample_tiles(section, look, view, most)]
        return sorted(tiles, key=lambda tile: tile.seed)[:most]

    def _pool(self, example: Example, look: LookName) -> list[Tile]:
        if (example, look) not in self._pools:
            views = range(self.recipe.augment.views)
            self._pools[example, look] = [tile for view in views for tile in self.tiles_of(example, look, view)]
        return self._pools[example, look]

    def fixed_bags(self) -> list[list[Tile]]:
        examples = [example for own in self.by_source.values() for example in own]
        return [self._pool(example, look) for example in examples for look in get_args(LookName)]

    def shares(self, tiles: Sequence[Tile]) -> NDArray[np.float32]:
        """Return what is known of the patches of tiles that are drawn on, or benign."""
        side = self._patches * (WIDE_TILES if tiles[0].look == "wide" else 1)
        shares = np.tile(NO_TUMOUR, (len(tiles), side, side, 1))
        for number, tile in enumerate(tiles):
            if tile.section.labels:
                crop = tile.crop(self.recipe.augment)
                shares[number] = crop.turned(tile.section.labels.shares(crop.square, side))
        return shares

    def _fraction(self, step: int) -> float:
        """More candidates make a bag larger, and leave the number of its positives as it is."""
        schedule = self.recipe.training
        fraction = schedule.positive_fraction / schedule.candidate_bags
        shown_tumour = {"masks", "regions"} & set(self.by_source)
        return fraction if shown_tumour else warming_fraction(fraction, step, schedule.steps)

    def _bags(self, source: str, look: LookName, count: int, size: int, rng: np.random.Generator) -> list[list[Tile]]:
        pools = [self._pool(example, look) for example in self.by_source[source]]
        sizes = np.array([len(pool) for pool in pools])
        chosen = [pools[number] for number in rng.choice(len(pools), count, p=sizes / sizes.sum())]
        return [[pool[number] for number in rng.permutation(len(pool))[:size]] for pool in chosen]

    def _tiles_per_step(self, look: LookName) -> int:
        return max(1, self.recipe.sources.tiles_per_step // (_WIDE_TILES_FEWER if look == "wide" else 1))

    def _term(self, source: str, look: LookName, step: int, rng: np.random.Generator) -> Term[Tile]:
        weight: float = getattr(self.recipe.sources, source)
        count = self._tiles_per_step(look)
        if source == "malignant_slides":
            size = -(-count // _SLIDES_PER_STEP) * self.recipe.training.candidate_bags
            bags = self._bags(source, look, _SLIDES_PER_STEP, size, rng)
            return Term(bags, partial(top_loss, fraction=self._fraction(step)), look, weight)
        tiles = [tile for (tile,) in self._bags(source, look, count, 1, rng)]
        return Term([tiles], partial(known_loss, shares=self.shares(tiles)), look, weight)

    def draw(self, step: int, rng: np.random.Generator) -> list[Term[Tile]]:
        return [self._term(source, look, step, rng) for look in get_args(LookName) for source in sorted(self.by_source)]

    def held_out(self, example: Example) -> Term[Tile]:
        tiles = self.tiles_of(example, "close", PLAIN)
        if example.source == "malignant_slides":
            return Term([tiles], partial(top_loss, fraction=self._fraction(self.recipe.training.steps)))
        return Term([tiles], partial(known_loss, shares=self.shares(tiles)))


def sampler_for(examples: Sequence[Example], recipe: Recipe, tiles: TileSpec) -> Sampler:
    """Return the way to learn that a recipe asks for."""
    if recipe.fine:
        return PatchSampler(examples, recipe, tiles.patches)
    return FeatureSampler(examples, recipe) if recipe.features else BagSampler(examples, recipe)
