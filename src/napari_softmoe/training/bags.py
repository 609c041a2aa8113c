"""Slides as bags of instances, read when they are drawn. No tile is written to disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_softmoe.errors import SlideError
from napari_softmoe.geometry import Cell, group_cells
from napari_softmoe.model_spec import Preprocessing
from napari_softmoe.scoring.instances import InstanceReader, instance_grid, require_mpp
from napari_softmoe.slides import tissue
from napari_softmoe.slides.source import RESCAN, Pixels
from napari_softmoe.storage import cache_folder, digest, replacing_file
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study

_OPEN_SLIDES = 32


@dataclass(frozen=True, eq=False)
class SlideBags:
    """The tissue of one slide, as one array of (row, column) per bag."""

    entry: Entry
    fingerprint: str
    bags: tuple[np.ndarray, ...]

    def draw(self, count: int, rng: np.random.Generator) -> list["Bag"]:
        """Draw up to ``count`` different bags, each in proportion to its tissue."""
        sizes = np.array([len(bag) for bag in self.bags])
        chosen = rng.choice(len(sizes), min(count, len(sizes)), replace=False, p=sizes / sizes.sum())
        return [Bag(self, index) for index in chosen.tolist()]


@dataclass(frozen=True)
class Bag:
    """Up to 8 x 8 instances of one slide; glass is left out."""

    slide: SlideBags
    index: int

    @property
    def cells(self) -> list[Cell]:
        return [(row, column) for row, column in self.slide.bags[self.index].tolist()]

    @property
    def key(self) -> str:
        """A name for the bag's content."""
        return digest(self.slide.fingerprint, self.slide.entry.mpp, self.cells)[:32]


def find_bags(study: Study, entry: Entry, preprocessing: Preprocessing) -> SlideBags:
    """Find a slide's tissue, or recall it from an earlier run."""
    with study.open_slide(entry) as slide:
        grid = instance_grid(slide, preprocessing)
        path = cache_folder("tissue") / f"{digest(slide.fingerprint, slide.mpp, grid, tissue.SETTINGS)[:32]}.npy"
        if not path.exists():
            with replacing_file(path) as scratch:
                np.save(scratch, tissue.find_tissue(slide, require_mpp(slide)).cells(grid))
        return SlideBags(entry, slide.fingerprint, tuple(np.array(bag, np.int32) for bag in group_cells(np.load(path))))


class BagReader:
    """Reads bags, keeping the slides that were last used open."""

    def __init__(self, study: Study, preprocessing: Preprocessing) -> None:
        self._reader = lru_cache(_OPEN_SLIDES)(lambda entry: InstanceReader(study.open_slide(entry), preprocessing))

    def __call__(self, bag: Bag) -> Pixels:
        reader, cells = self._reader(bag.slide.entry), bag.cells
        found = reader.read(cells)
        if len(found) < len(cells):
            remedy = f"{RESCAN} Or give a reason in its 'excluded' column of cohort.csv."
            raise SlideError(reader.slide.path, "has tissue that cannot be decoded", remedy)
        return np.stack([found[cell] for cell in cells])


def draw_pair(slides: Sequence[SlideBags], candidates: int, rng: np.random.Generator) -> tuple[list[Bag], Bag]:
    """Draw candidate bags from one malignant slide, and one bag from a benign slide."""
    malignant, benign = ([slide for slide in slides if slide.entry.malignant == label] for label in (True, False))
    positive, negative = malignant[rng.integers(len(malignant))], benign[rng.integers(len(benign))]
    return positive.draw(candidates, rng), negative.draw(1, rng)[0]
