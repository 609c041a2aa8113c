"""The dataset. Its row is a slide with its label, its patient, its tissue, and whatever is known of where tumour is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.caches import content_digest
from napari_softmoe.core.errors import SlideError, StudyError
from napari_softmoe.core.geometry import Grid, TileIndex, highest_in_squares
from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import digest
from napari_softmoe.interop.features import FeatureScene, feature_scenes
from napari_softmoe.models.predictor import WIDE_TILES, LookName, TileSpec
from napari_softmoe.scoring.tiles import tile_grid
from napari_softmoe.slides.address import SlideAddress, scene_id
from napari_softmoe.slides.slide import READING_REVISION, Slide, open_slide
from napari_softmoe.slides.source import RESCAN
from napari_softmoe.slides.tissue import cached_tissue
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.data.labels import LabelMap, StudyLabels
from napari_softmoe.training.recipe import Sources


@dataclass(frozen=True, eq=False)
class Section:
    """The tissue of one scene of a slide, on the grid of the close look."""

    id: str
    address: SlideAddress
    fingerprint: str
    content_key: str
    """A hash of all that decides which pixels, or features, are read."""
    grid: Grid
    tissue: NDArray[np.bool_]
    labels: LabelMap | None = None
    features: FeatureScene | None = None
    """The file that stands in for its pixels."""

    def grid_of(self, look: LookName) -> Grid:
        return self.grid if look == "close" else self.grid.coarser(WIDE_TILES)

    def tiles(self, look: LookName) -> list[TileIndex]:
        """Return the tiles of a look that hold tissue."""
        tiles = self.tissue if look == "close" else highest_in_squares(self.tissue, WIDE_TILES)
        return [(row, column) for row, column in np.argwhere(tiles).tolist()]


@dataclass(frozen=True, eq=False)
class Example:
    """A slide of the cohort, with its scenes that hold tissue. Its label speaks for them all together."""

    entry: Entry
    fingerprint: str
    sections: tuple[Section, ...]

    @property
    def labelled(self) -> list[Section]:
        return [section for section in self.sections if section.labels]

    @property
    def source(self) -> str:
        """Name the one of a recipe's `Sources` that it belongs to."""
        by_label = "malignant_slides" if self.entry.malignant else "benign_slides"
        return next((section.labels.source for section in self.sections if section.labels), by_label)

    @property
    def key(self) -> tuple[object, ...]:
        """All that can be learnt from it."""
        scenes = [(section.content_key, section.labels and section.labels.key) for section in self.sections]
        return self.entry.slide, self.entry.person, self.entry.label, self.entry.split, scenes


def undecodable(slide: object) -> SlideError:
    remedy = f"{RESCAN} Or give a reason in its 'excluded' column of cohort.csv."
    return SlideError(slide, "has tissue that is missing from the file, or cannot be decoded", remedy)


def section_of(slide: Slide, name: str, tiles: TileSpec) -> Section:
    """Find one scene's tissue, or recall it from an earlier run."""
    grid = tile_grid(slide, tiles)
    mpp = slide.require_mpp()
    found = cached_tissue(slide, mpp, grid)
    if found.lost.any():
        raise undecodable(slide.address)
    content_key = digest(slide.content_key, mpp, slide.reader, READING_REVISION)[:32]
    return Section(name, slide.address, slide.fingerprint, content_key, grid, found.tiles)


def _from_pixels(study: Study, entry: Entry, tiles: TileSpec, labels: StudyLabels) -> Example:
    sections = []
    for address in study.scenes(entry):
        name = scene_id(entry.slide, address.scene)
        with open_slide(address) as slide:
            sections.append(replace(section_of(slide, name, tiles), labels=labels.of(name, slide)))
    return Example(entry, sections[0].fingerprint, tuple(section for section in sections if section.tissue.any()))


def _from_features(study: Study, entry: Entry, folder: Path) -> Example:
    """A file is read whole, so it counts as a single tile."""
    sections = []
    for scene in feature_scenes(study, entry, folder):
        key = digest(content_digest([scene.path]), entry.mpp)
        place = study.address(entry), scene.info.fingerprint, key, scene.info.grid
        sections.append(Section(scene.path.stem, *place, np.ones((1, 1), bool), features=scene))
    return Example(entry, sections[0].fingerprint, tuple(sections))


def gather_examples(
    study: Study, entries: Iterable[Entry], inputs: TileSpec | Path, sources: Sources, progress: Progress
) -> list[Example]:
    """Return slides as examples, in an order that does not depend on the table's. A path holds their features."""
    ordered = sorted(entries, key=lambda entry: entry.slide)
    if isinstance(inputs, Path):
        return [_from_features(study, entry, inputs) for entry in ordered]
    labels = StudyLabels(study, sources)
    examples = []
    for done, entry in enumerate(ordered, 1):
        examples.append(_from_pixels(study, entry, inputs, labels))
        if not examples[-1].sections:
            progress(f"No tissue on slide {entry.slide}: left out", 1, 1)
        progress("Finding tissue", done, len(ordered))
    return [example for example in examples if example.sections]


def require_both_labels(study: Study, split: str, entries: Iterable[Entry]) -> None:
    """Refuse a split that lacks benign or malignant slides."""
    missing = {"benign", "malignant"} - {entry.label for entry in entries}
    if missing:
        cause = f"its {split} split has no {' and no '.join(sorted(missing))} slide with tissue"
        raise StudyError(study.folder, cause, "Add slides of more patients, or change the split.")


def require_every_source(study: Study, train: Iterable[Example], sources: Sources) -> None:
    """Refuse a weight that would silently do nothing."""
    found = {example.source for example in train}
    if sources.masks and "masks" not in found:
        remedy = "Name each mask after its slide, as in 013.png or 013_mask.tif."
        raise StudyError(study.folder / sources.mask_folder, "has no mask of a training slide", remedy)
    if sources.regions and "regions" not in found:
        remedy = "Draw on some with 'napari-softmoe annotate --split train', and press Done."
        raise StudyError(study.folder, "has no finished drawing of a training slide", remedy)
