"""The slides of a split with their tissue, found once and recalled by later runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.errors import SlideError, StudyError
from napari_softmoe.geometry import Cell, Grid, highest_in_squares
from napari_softmoe.model_spec import WIDE_CELLS, LookName, Preprocessing
from napari_softmoe.progress import Progress
from napari_softmoe.scoring.instances import instance_grid
from napari_softmoe.slides.address import SlideAddress, scene_id
from napari_softmoe.slides.slide import READING_REVISION, open_slide
from napari_softmoe.slides.source import RESCAN
from napari_softmoe.slides.tissue import recalled_tissue
from napari_softmoe.storage import digest
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study


@dataclass(frozen=True, eq=False)
class Section:
    """The tissue of one scene of a slide, on the grid of the close look."""

    address: SlideAddress
    fingerprint: str
    pixels_key: str
    """A hash of all that decides which pixels are read."""
    grid: Grid
    tissue: NDArray[np.bool_]
    stain_warning: str = ""

    def grid_of(self, look: LookName) -> Grid:
        return self.grid if look == "close" else self.grid.coarser(WIDE_CELLS)

    def cells(self, look: LookName) -> list[Cell]:
        """Return the cells of a look that hold tissue."""
        cells = self.tissue if look == "close" else highest_in_squares(self.tissue, WIDE_CELLS)
        return [(row, column) for row, column in np.argwhere(cells).tolist()]


@dataclass(frozen=True, eq=False)
class TrainingSlide:
    """A slide of the cohort. Its label speaks for all its scenes together."""

    entry: Entry
    sections: tuple[Section, ...]

    @property
    def fingerprint(self) -> str:
        return self.sections[0].fingerprint

    @property
    def has_tissue(self) -> bool:
        return any(section.tissue.any() for section in self.sections)

    def id_of(self, section: Section) -> str:
        return scene_id(self.entry.slide, section.address.scene)


def undecodable(slide: object) -> SlideError:
    remedy = f"{RESCAN} Or give a reason in its 'excluded' column of cohort.csv."
    return SlideError(slide, "has tissue that is missing from the file, or cannot be decoded", remedy)


def find_section(address: SlideAddress, preprocessing: Preprocessing) -> Section:
    """Find one scene's tissue, or recall it from an earlier run."""
    with open_slide(address) as slide:
        grid = instance_grid(slide, preprocessing)
        mpp = slide.require_mpp()
        pixels_key = digest(slide.content_key, mpp, slide.reader, READING_REVISION)[:32]
        found = recalled_tissue(slide, mpp, grid)
        if found.lost.any():
            raise undecodable(address)
        return Section(address, slide.fingerprint, pixels_key, grid, found.cells, found.stain_warning)


def find_slide(study: Study, entry: Entry, preprocessing: Preprocessing) -> TrainingSlide:
    """Find the tissue of each scene of a slide."""
    return TrainingSlide(entry, tuple(find_section(scene, preprocessing) for scene in study.scenes(entry)))


def require_both_labels(study: Study, split: str, entries: Iterable[Entry]) -> None:
    """Refuse a split that lacks benign or malignant slides."""
    missing = {"benign", "malignant"} - {entry.label for entry in entries}
    if missing:
        cause = f"its {split} split has no {' and no '.join(sorted(missing))} slide with tissue"
        raise StudyError(study.folder, cause, "Add slides of more patients, or change the split.")


def gather_slides(study: Study, split: str, preprocessing: Preprocessing, progress: Progress) -> list[TrainingSlide]:
    """Find the tissue of a split's slides, in an order that does not depend on the table's."""
    entries = sorted(study.entries(split), key=lambda entry: entry.slide)
    slides = []
    for done, entry in enumerate(entries, 1):
        slide = find_slide(study, entry, preprocessing)
        if slide.has_tissue:
            slides.append(slide)
        else:
            progress(f"No tissue on slide {entry.slide}: left out", 1, 1)
        progress(f"Finding tissue on {split} slides", done, len(entries))
    require_both_labels(study, split, (slide.entry for slide in slides))
    return slides


class Identified(Protocol):
    @property
    def entry(self) -> Entry: ...

    @property
    def fingerprint(self) -> str: ...


def identities(slides: Iterable[Identified], salt: str) -> set[str]:
    """Return the hashes by which a model with that salt recognises these slides and their patients."""
    return {hashed for slide in slides for hashed in slide.entry.identities(slide.fingerprint, salt)}
