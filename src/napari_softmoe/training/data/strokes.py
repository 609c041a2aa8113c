"""What the strokes and drawings of a study say about its slides outside the test set."""

from dataclasses import dataclass, replace

import numpy as np

from napari_softmoe.annotation.session import drawn_files
from napari_softmoe.core.progress import Progress
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.regions.regions import Regions
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.study import Study
from napari_softmoe.teaching.corrector import HeatmapCorrector, Taught
from napari_softmoe.teaching.patches import gather_patches
from napari_softmoe.teaching.strokes import has_strokes, saved_strokes
from napari_softmoe.training.data.examples import Example, Section, gather_examples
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
from napari_softmoe.training.recipe import Sources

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

    @property
    def found(self) -> float:
        return self.tumour_outlined / max(1, self.tumour)

    @property
    def dark(self) -> float:
        return self.other_dark / max(1, self.other)


def tally(heatmap: Heatmap, truth: LabelMap | None) -> Tally:
    """Compare a heatmap with what is known. Without a truth, the slide is benign."""
    classes = classes_on(heatmap, truth, benign=truth is None)
    lit = heatmap.lit
    tumour = classes == TUMOUR
    other = classes == OTHER
    return Tally(int(tumour.sum()), int((tumour & lit).sum()), int(other.sum()), int((other & ~lit).sum()))


@dataclass(frozen=True, eq=False)
class TaughtSlide:
    """One slide twice: labelled with what a person ``marked``, and with what to learn: for strokes, all the heatmap."""

    marked: Example
    target: Example


def _sure_parts(answer: Taught) -> LabelMap:
    """Learning the rest of the heatmap too keeps the model from forgetting what it had right."""
    taught = answer.heatmap
    past_cutoff = log_odds(taught.finest) - log_odds(taught.cutoff)
    sure = [(past_cutoff >= _SURE_LOGITS) & ~answer.spared, past_cutoff <= -_SURE_LOGITS]
    rows, columns = past_cutoff.shape
    size = columns * taught.finest_px, rows * taught.finest_px
    return Raster(np.select(sure, [TUMOUR, OTHER], UNKNOWN), size, "regions")


def _with_strokes(study: Study, labels: StudyLabels, section: Section, scorer: Scorer) -> tuple[Section, Section]:
    with open_slide(section.address) as slide:
        drafts = (
            one for draft in labels.drawings(section.id, slide) for one in draft.regions if one.kind != "reviewed"
        )
        strokes = Regions((*saved_strokes(slide, study).regions, *drafts))
        if section.labels or not strokes.regions:
            return section, section
        untaught = scorer.whole(slide, quick=True)
        answer = HeatmapCorrector(untaught, gather_patches(untaught, slide, scorer)).taught(strokes)
    if answer.heatmap is untaught:
        return section, section
    marked = Polygons(strokes.union("tumor"), strokes.union("other"))
    return replace(section, labels=marked), replace(section, labels=_sure_parts(answer))


def gather_lessons(study: Study, scorer: Scorer, progress: Progress) -> list[TaughtSlide]:
    """Return the slides outside the test set that have a finished drawing, or else strokes.

    A drawing that is still a draft counts as strokes. A test patient's borderline slide is left out too.
    """
    test_patients = {entry.person for entry in study.cohort if entry.split == "test"}
    drawn = {file.scene.entry for file in drawn_files(study)}
    entries = [
        entry
        for entry in study.entries()
        if entry.person not in test_patients
        and (entry in drawn or any(has_strokes(scene.fingerprint(), study) for scene in study.scenes(entry)))
    ]
    sources = Sources(regions=1)
    labels = StudyLabels(study, sources)
    lessons = []
    for example in gather_examples(study, entries, scorer.predictor.tiles, sources, progress):
        marked, target = zip(*(_with_strokes(study, labels, one, scorer) for one in example.sections), strict=True)
        lessons.append(TaughtSlide(replace(example, sections=marked), replace(example, sections=target)))
    return [lesson for lesson in lessons if lesson.target.labelled]
