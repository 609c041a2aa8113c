"""What the strokes on a scene say, and how much of that a heatmap has right."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.annotation.drawings import drawn_files
from napari_softmoe.core.geometry import enlarged
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.regions.regions import Regions
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.teaching.corrector import HeatmapCorrector, Taught
from napari_softmoe.teaching.patches import gather_patches
from napari_softmoe.teaching.strokes import has_strokes, saved_strokes
from napari_softmoe.training.data.examples import Section
from napari_softmoe.training.data.labels import (
    OTHER,
    TUMOUR,
    UNKNOWN,
    LabelMap,
    Polygons,
    Raster,
    StudyLabels,
    classes_on,
)

_SURE_LOGITS = 1.0
"""How far from the cutoff a taught heatmap must be for a new model to learn from it."""


@dataclass(frozen=True)
class Tally:
    """Pixels of fine maps whose class is known, and how many of them a model has right."""

    tumour: int = 0
    tumour_outlined: int = 0
    other: int = 0
    other_dark: int = 0

    def __add__(self, more: "Tally") -> "Tally":
        return Tally(*(count + getattr(more, name) for name, count in vars(self).items()))


def tally(heatmap: Heatmap, truth: LabelMap, cutoff: float, tiles: NDArray[np.bool_]) -> Tally:
    """Compare some tiles of a heatmap with what is known."""
    classes = np.where(enlarged(tiles, heatmap.info.patches), classes_on(heatmap, truth, benign=False), UNKNOWN)
    lit = heatmap.finest >= cutoff
    tumour = classes == TUMOUR
    other = classes == OTHER
    return Tally(int(tumour.sum()), int((tumour & lit).sum()), int(other.sum()), int((other & ~lit).sum()))


@dataclass(frozen=True, eq=False)
class Stroked:
    """What a person ``marked``, and the heatmap as those strokes have ``corrected`` it."""

    marked: LabelMap
    corrected: LabelMap


def _sure_parts(answer: Taught) -> LabelMap:
    """Learning the rest of the heatmap too keeps the model from forgetting what it had right."""
    taught = answer.heatmap
    past_cutoff = log_odds(taught.finest) - log_odds(taught.cutoff)
    sure = [(past_cutoff >= _SURE_LOGITS) & ~answer.spared, past_cutoff <= -_SURE_LOGITS]
    rows, columns = past_cutoff.shape
    size = columns * taught.finest_px, rows * taught.finest_px
    return Raster(np.select(sure, [TUMOUR, OTHER], UNKNOWN), size, "regions")


def read_stroked(study: Study, labels: StudyLabels, section: Section, scorer: Scorer) -> Stroked | None:
    """Return what a scene's strokes teach. A drawing that is still a draft counts as strokes."""
    with open_slide(section.address) as slide:
        drafts = (
            one for draft in labels.drawings(section.id, slide) for one in draft.regions if one.kind != "reviewed"
        )
        strokes = Regions((*saved_strokes(slide, study).regions, *drafts))
        if not strokes.regions:
            return None
        untaught = scorer.whole(slide, quick=True)
        answer = HeatmapCorrector(untaught, gather_patches(untaught, slide, scorer)).taught(strokes)
    if answer.heatmap is untaught:
        return None
    return Stroked(Polygons(strokes.union("tumor"), strokes.union("other")), _sure_parts(answer))


def marked_gray_zone(study: Study) -> list[Entry]:
    """Return the borderline slides that have strokes or a drawing, unless they are a test patient's."""
    test_patients = {entry.person for entry in study.cohort if entry.split == "test"}
    drawn = {file.scene.entry for file in drawn_files(study)}
    return [
        entry
        for entry in study.entries("gray_zone")
        if entry.person not in test_patients
        and (entry in drawn or any(has_strokes(scene.fingerprint(), study) for scene in study.scenes(entry)))
    ]
