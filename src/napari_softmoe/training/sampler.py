"""Which tiles each source gives to a step of a network with a fine map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.model_spec import WIDE_CELLS, LookName
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.slides import TrainingSlide
from napari_softmoe.training.tiles import Tile, sample_tiles
from napari_softmoe.training.truth import Truth, known_sections

_SLIDES_PER_STEP = 3
"""How many malignant slides give a bag to a step."""
_WIDE_TILES_FEWER = 3
_WIDE_POOL_SMALLER = 2


@dataclass(frozen=True)
class Group:
    """Tiles whose patches make one term of the loss.

    ``shares`` holds, for each patch, how much of it is tumour and how much is not. A malignant slide's bags have
    none: all that is known is that their highest-scoring patches should be tumour.
    """

    weight: float
    bags: list[list[Tile]]
    shares: NDArray[np.float32] | None

    @property
    def tiles(self) -> list[Tile]:
        return [tile for bag in self.bags for tile in bag]


def source_of(slide: TrainingSlide, truths: Mapping[str, Truth]) -> str:
    """Name the source of `Sources` that a slide belongs to."""
    for truth in known_sections(slide, truths).values():
        return truth.source
    return "malignant_slides" if slide.entry.malignant else "benign_slides"


class Sampler:
    """Draws slides in proportion to their tissue, up to the limit of tiles, and then tiles from all their views."""

    def __init__(
        self, slides: Sequence[TrainingSlide], truths: Mapping[str, Truth], recipe: Recipe, patches: int
    ) -> None:
        self._truths = truths
        self._recipe = recipe
        self._patches = patches
        self.slides: dict[str, list[TrainingSlide]] = {}
        for slide in slides:
            if getattr(recipe.sources, source_of(slide, truths)):
                self.slides.setdefault(source_of(slide, truths), []).append(slide)
        self._pool = cache(self._sample_pool)
        self._chances = cache(self._find_chances)

    def _most(self, look: LookName) -> int:
        return max(1, self._recipe.sources.tiles_per_slide // (_WIDE_POOL_SMALLER if look == "wide" else 1))

    def tiles_of(self, slide: TrainingSlide, look: LookName, view: int) -> list[Tile]:
        """Return a slide's fixed sample in one view. Of a slide with drawings, only the drawn scenes count."""
        sections = list(known_sections(slide, self._truths)) or slide.sections
        tiles = [tile for section in sections for tile in sample_tiles(section, look, view, self._most(look))]
        return sorted(tiles, key=lambda tile: tile.seed)[: self._most(look)]

    def _sample_pool(self, slide: TrainingSlide, look: LookName) -> list[Tile]:
        return [tile for view in range(self._recipe.augment.views) for tile in self.tiles_of(slide, look, view)]

    def _find_chances(self, source: str, look: LookName) -> NDArray[np.float64]:
        sizes = np.array([len(self._pool(slide, look)) for slide in self.slides[source]])
        return np.asarray(sizes / sizes.sum())

    def shares(self, slide: TrainingSlide, tile: Tile) -> NDArray[np.float32]:
        """Return what is known of the patches of a tile that is not from a malignant slide's bag."""
        side = self._patches * (WIDE_CELLS if tile.look == "wide" else 1)
        truth = self._truths.get(slide.id_of(tile.section))
        if truth is None:
            return np.broadcast_to(np.array([0, 1], np.float32), (side, side, 2))

        crop = tile.crop(self._recipe.augment)
        return crop.turned(truth.shares(crop.square, side))

    def _draw_slides(self, source: str, look: LookName, count: int, rng: np.random.Generator) -> list[TrainingSlide]:
        slides = self.slides[source]
        return [slides[index] for index in rng.choice(len(slides), count, p=self._chances(source, look))]

    def _draw_tiles(self, slide: TrainingSlide, look: LookName, count: int, rng: np.random.Generator) -> list[Tile]:
        pool = self._pool(slide, look)
        return [pool[index] for index in rng.permutation(len(pool))[:count]]

    def _group(self, source: str, look: LookName, rng: np.random.Generator) -> Group:
        weight: float = getattr(self._recipe.sources, source)
        count = max(1, self._recipe.sources.tiles_per_step // (_WIDE_TILES_FEWER if look == "wide" else 1))
        if source == "malignant_slides":
            size = -(-count // _SLIDES_PER_STEP) * self._recipe.training.candidate_bags
            slides = self._draw_slides(source, look, _SLIDES_PER_STEP, rng)
            return Group(weight, [self._draw_tiles(slide, look, size, rng) for slide in slides], None)
        slides = self._draw_slides(source, look, count, rng)
        tiles = [self._draw_tiles(slide, look, 1, rng)[0] for slide in slides]
        shares = [self.shares(slide, tile) for slide, tile in zip(slides, tiles, strict=True)]
        return Group(weight, [tiles], np.stack(shares))

    def draw(self, look: LookName, rng: np.random.Generator) -> list[Group]:
        """Return one group for each source that has slides and a weight."""
        return [self._group(source, look, rng) for source in sorted(self.slides)]
