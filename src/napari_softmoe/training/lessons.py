"""What the strokes and drawings of a study say about its slides outside the test set."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.progress import Progress
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.study.annotating import drawn_files
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.teaching.lesson import Lesson, Taught
from napari_softmoe.teaching.patches import gather_patches
from napari_softmoe.teaching.strokes import has_strokes, saved_strokes
from napari_softmoe.training.recipe import Sources
from napari_softmoe.training.slides import TrainingSlide, find_slide
from napari_softmoe.training.truth import (
    OTHER,
    TUMOUR,
    UNKNOWN,
    Classes,
    Points,
    Truth,
    classes_on,
    gather_truths,
    polygon_truth,
)
from napari_softmoe.verdict import log_odds

_SURE_LOGITS = 1.0
"""How far from the cutoff a taught heatmap must be for a new model to learn from it."""


@dataclass(frozen=True, eq=False)
class TaughtSlide:
    """By scene id: ``marked`` is what a person said, and ``target`` what to learn: for strokes, all the heatmap."""

    slide: TrainingSlide
    marked: dict[str, Truth]
    target: dict[str, Truth]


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


def tally(heatmap: Heatmap, truth: Truth | None) -> Tally:
    """Compare a heatmap with what is known. Without a truth, the slide is benign."""
    classes = classes_on(heatmap, truth, benign=truth is None)
    lit = heatmap.lit
    tumour = classes == TUMOUR
    other = classes == OTHER
    return Tally(int(tumour.sum()), int((tumour & lit).sum()), int(other.sum()), int((other & ~lit).sum()))


def _heatmap_truth(answer: Taught) -> Truth:
    """Learning the rest of the heatmap too keeps the model from forgetting what it had right."""
    taught = answer.heatmap
    past_cutoff = log_odds(taught.finest) - log_odds(taught.cutoff)
    sure = [(past_cutoff >= _SURE_LOGITS) & ~answer.spared, past_cutoff <= -_SURE_LOGITS]
    classes = np.pad(np.select(sure, [TUMOUR, OTHER], UNKNOWN).astype(np.int8), (0, 1), constant_values=UNKNOWN)
    pixel_px = taught.finest_px

    def classes_at(x: Points, y: Points) -> Classes:
        rows = (y // pixel_px).astype(int).clip(0, classes.shape[0] - 1)
        columns = (x // pixel_px).astype(int).clip(0, classes.shape[1] - 1)
        return np.asarray(classes[rows, columns])

    return Truth("regions", taught.content_hash, classes_at)


def _all_strokes(study: Study, slide: Slide, drafts: list[Regions]) -> Regions:
    regions = list(saved_strokes(slide, study).regions)
    for draft in drafts:
        placed = draft.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.header.bounds_xy)
        regions += [region for region in placed.regions if region.kind != "reviewed"]
    return Regions(tuple(regions))


def _from_strokes(opened: Slide, strokes: Regions, scorer: Scorer) -> tuple[Truth, Truth] | None:
    untaught = scorer.whole(opened, quick=True)
    answer = Lesson(untaught, gather_patches(untaught, opened, scorer)).taught(strokes)
    if answer.heatmap is untaught:
        return None
    return polygon_truth(strokes.union("tumor"), strokes.union("other")), _heatmap_truth(answer)


def _lesson_of(
    study: Study, slide: TrainingSlide, drawings: Mapping[str, list[Regions]], scorer: Scorer
) -> TaughtSlide:
    finished = gather_truths(study, [slide], Sources(regions=1))
    lesson = TaughtSlide(slide, {}, {})
    for section in (section for section in slide.sections if section.tissue.any()):
        name = slide.id_of(section)
        if name in finished:
            lesson.marked[name] = lesson.target[name] = finished[name]
            continue
        with open_slide(section.address) as opened:
            strokes = _all_strokes(study, opened, drawings.get(name, []))
            truths = _from_strokes(opened, strokes, scorer) if strokes.regions else None
        if truths:
            lesson.marked[name], lesson.target[name] = truths
    return lesson


def gather_lessons(study: Study, scorer: Scorer, progress: Progress) -> list[TaughtSlide]:
    """Return the slides outside the test set that have a finished drawing, or else strokes.

    A drawing that is still a draft counts as strokes. A test patient's borderline slide is left out too.
    """
    test_patients = {entry.person for entry in study.cohort if entry.split == "test"}
    entries = [entry for entry in study.entries() if entry.person not in test_patients]
    drawings: dict[Entry, dict[str, list[Regions]]] = {entry: {} for entry in entries}
    for drawn in drawn_files(study):
        if drawn.scene.entry in drawings:
            drawings[drawn.scene.entry].setdefault(drawn.scene.id, []).append(read_regions(drawn.path))
    lessons = []
    for done, entry in enumerate(sorted(entries, key=lambda entry: entry.slide), 1):
        progress("Collecting strokes and drawings", done, len(entries))
        if drawings[entry] or any(has_strokes(scene.fingerprint(), study) for scene in study.scenes(entry)):
            lessons.append(_lesson_of(study, find_slide(study, entry, scorer.model.spec), drawings[entry], scorer))
    return [lesson for lesson in lessons if lesson.target]
