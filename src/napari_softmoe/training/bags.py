"""Slides as bags of instances, read when they are drawn. No tile is written to disk."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_softmoe.geometry import Cell, group_cells
from napari_softmoe.storage import digest
from napari_softmoe.training.slides import Section, TrainingSlide


@dataclass(frozen=True, eq=False)
class Bag:
    """Up to 8 x 8 instances of one scene, as rows of (row, column); glass is left out."""

    section: Section
    places: np.ndarray

    @property
    def cells(self) -> list[Cell]:
        return [(row, column) for row, column in self.places.tolist()]

    @property
    def key(self) -> str:
        """Which bag this is. Its views are drawn from this, so it must stay as it is for stopped runs to resume."""
        return digest(self.section.fingerprint, self.section.address.mpp, self.cells)[:32]


class SlideBags:
    """The bags of all scenes of one slide."""

    def __init__(self, slide: TrainingSlide) -> None:
        self.entry = slide.entry
        self.bags = [
            Bag(section, np.array(cells, np.int32))
            for section in slide.sections
            for cells in group_cells(section.tissue)
        ]

    def draw(self, count: int, rng: np.random.Generator) -> list[Bag]:
        """Draw up to ``count`` different bags, each in proportion to its tissue."""
        sizes = np.array([len(bag.places) for bag in self.bags])
        chosen = rng.choice(len(sizes), min(count, len(sizes)), replace=False, p=sizes / sizes.sum())
        return [self.bags[index] for index in chosen]


def draw_pair(slides: Sequence[SlideBags], candidates: int, rng: np.random.Generator) -> tuple[list[Bag], Bag]:
    """Draw candidate bags from one malignant slide, and one bag from a benign slide."""
    malignant = [slide for slide in slides if slide.entry.malignant]
    benign = [slide for slide in slides if not slide.entry.malignant]
    positive = malignant[rng.integers(len(malignant))]
    negative = benign[rng.integers(len(benign))]
    return positive.draw(candidates, rng), negative.draw(1, rng)[0]
