"""What the strokes and drawings of a study say about its slides outside the test set."""

from dataclasses import dataclass

import numpy as np

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.progress import Progress
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.study.annotating import drawn_files
from napari_softmoe.study.study import Study
from napari_softmoe.teaching.lesson import Lesson
from napari_softmoe.teaching.patches import gather_patches
from napari_softmoe.teaching.strokes import latest_strokes_path, saved_strokes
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
    """``marked`` is what a person said. ``target`` is what to learn: for strokes, all of the heatmap that they gave."""

    slide: TrainingSlide
    marked: Truth
    target: Truth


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
    lit = heatmap.finest >= np.float64(heatmap.cutoff)
    tumour = classes == TUMOUR
    other = classes == OTHER
    return Tally(int(tumour.sum()), int((tumour & lit).sum()), int(other.sum()), int((other & ~lit).sum()))


def _heatmap_truth(taught: Heatmap) -> Truth:
    """Learning the rest of the heatmap too keeps the model from forgetting what it had right."""
    past_cutoff = log_odds(taught.finest) - log_odds(taught.cutoff)
    sure = [past_cutoff >= _SURE_LOGITS, past_cutoff <= -_SURE_LOGITS]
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
        regions += draft.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.header.bounds_xy).regions
    return Regions(tuple(regions))


def _from_strokes(slide: TrainingSlide, opened: Slide, strokes: Regions, scorer: Scorer) -> TaughtSlide | None:
    untaught = scorer.whole(opened, quick=True)
    taught = Lesson(untaught, gather_patches(untaught, opened, scorer)).taught(strokes)
    if taught is untaught:
        return None
    return TaughtSlide(slide, polygon_truth(strokes.union("tumor"), strokes.union("other")), _heatmap_truth(taught))


def gather_lessons(study: Study, scorer: Scorer, progress: Progress) -> list[TaughtSlide]:
    """Return the slides outside the test set that have a finished drawing, or else strokes.

    A drawing that is still a draft counts as strokes. A test patient's borderline slide is left out too.
    """
    test_patients = {entry.person for entry in study.cohort if entry.split == "test"}
    entries = [entry for entry in study.entries() if entry.person not in test_patients]
    drawings: dict[str, list[Regions]] = {entry.slide: [] for entry in entries}
    for _, entry, path in drawn_files(study):
        if entry.slide in drawings:
            drawings[entry.slide].append(read_regions(path))
    lessons = []
    for done, entry in enumerate(sorted(entries, key=lambda entry: entry.slide), 1):
        progress("Collecting strokes and drawings", done, len(entries))
        address = study.address(entry)
        if not drawings[entry.slide] and not latest_strokes_path(address.fingerprint(), study):
            continue
        slide = find_slide(study, entry, scorer.model.spec)
        if not slide.sections[0].tissue.any():
            continue
        finished = gather_truths(study, [slide], Sources(regions=1)).get(entry.slide)
        if finished:
            lessons.append(TaughtSlide(slide, finished, finished))
            continue
        with open_slide(address) as opened:
            strokes = _all_strokes(study, opened, drawings[entry.slide])
            lesson = _from_strokes(slide, opened, strokes, scorer) if strokes.regions else None
        if lesson:
            lessons.append(lesson)
    return lessons
