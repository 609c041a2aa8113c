"""One annotator's way through a study's slides."""

from contextlib import ExitStack
from pathlib import Path

from napari_softmoe.annotation.drawings import (
    Scene,
    annotator_folder,
    annotators,
    folder_spellings,
    newest_file,
    placed_on,
    regions_path,
)
from napari_softmoe.annotation.editing import Drawing, changed_at, with_status
from napari_softmoe.core.errors import RegionsError, StudyError
from napari_softmoe.core.storage import locked, now, writing
from napari_softmoe.grading.rounds import open_rounds
from napari_softmoe.grading.store import cases_shown
from napari_softmoe.grading.tally import consensus_folder
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import DrawingStatus, Regions
from napari_softmoe.slides.address import list_scenes
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.names import checked_name
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import Validity
from napari_softmoe.study.worklist import Worklist

STATUS_WORDS = {None: "not annotated", "draft": "draft", "done": "done", "no_tumor": "no tumour"}
SETTLE_S = 0.5
"""Nobody rules out tumour sooner than this after a slide appears."""


class OpenDrawings:
    """The drawings that one window has opened. Each keeps its undo steps for as long as nobody else changes it."""

    def __init__(self) -> None:
        self._opened: dict[Path, Drawing] = {}

    def open(self, slide: Slide, path: Path) -> Drawing:
        kept = self._opened.get(path)
        same_slide = kept and (kept.regions.info.fingerprint, kept.regions.info.mpp) == (slide.fingerprint, slide.mpp)
        if kept and same_slide:
            kept.catch_up()
        else:
            self._opened[path] = Drawing(slide, path)
        return self._opened[path]


class AnnotationSession:
    """The queue of one annotator, who is the only writer of their folder until `close`.

    Each scene of a slide has a turn of its own.
    Slides that are in a grading round come first, because grades and overlap can be compared on those.
    """

    def __init__(self, study: Study, rater: str, splits: tuple[str, ...] = ("test",)) -> None:
        self.study = study
        self.rater = checked_name(rater, annotators(study))
        self._drawings = OpenDrawings()
        self._rounds = open_rounds(study)
        self._spellings = folder_spellings(study, self.rater)
        in_rounds = {case.slide for round_ in self._rounds for case in round_.plan.cases}
        entries = sorted(study.entries(*splits) if splits else (), key=lambda entry: entry.slide not in in_rounds)
        self.scenes = [Scene(entry, one.scene) for entry in entries for one in list_scenes(study.slide_path(entry))]
        with ExitStack() as stack:
            stack.enter_context(locked(annotator_folder(study, self.rater)))
            self.statuses = [self._status(scene) for scene in self.scenes]
            self.worklist = Worklist(len(self.scenes), self._is_open, SETTLE_S, self._last_drawn())
            self.close = stack.pop_all().close

    def path(self, scene: Scene) -> Path:
        existing = newest_file(self.study, self._spellings, scene.id)
        return existing or regions_path(self.study, self.rater, scene.id)

    def _status(self, scene: Scene) -> DrawingStatus | None:
        path = self.path(scene)
        try:
            return read_regions(path).info.status if path.exists() else None
        except RegionsError:
            return "draft"  # its turn will come, and with it the message

    def _is_open(self, index: int) -> bool:
        return self.statuses[index] in (None, "draft")

    def _last_drawn(self) -> list[int]:
        times = {index: changed_at(self.path(scene)) or 0 for index, scene in enumerate(self.scenes)}
        return sorted((index for index in times if times[index]), key=times.__getitem__)

    @property
    def scene(self) -> Scene:
        return self.scenes[self.worklist.index]

    def scene_count(self, entry: Entry) -> int:
        return sum(scene.entry is entry for scene in self.scenes)

    def _seen_in_a_round(self, entry: Entry) -> bool:
        for round_ in self._rounds:
            aliases = {case.alias for case in round_.plan.cases if case.slide == entry.slide}
            for folder in (round_.grades_folder, consensus_folder(round_)):
                if aliases and aliases.intersection(cases_shown(folder, self.rater)):
                    return True
        return False

    def _note_rounds(self, entry: Entry, drawing: Drawing) -> None:
        """A drawing that was finished before the round stays blind on disk, until it is changed."""
        if self._seen_in_a_round(entry):
            drawing.regions = drawing.regions.after_seeing_heatmap()

    def load(self, scene: Scene) -> tuple[Slide, Drawing]:
        """Open a scene and its drawing. Whoever was shown the slide in a round has seen its heatmap."""
        slide = self.study.open_slide(scene.entry, scene=scene.number)
        drawing = self._drawings.open(slide, self.path(scene))
        self._note_rounds(scene.entry, drawing)
        return slide, drawing

    def changed(self, drawing: Drawing) -> None:
        """Take note of the status of the slide that is open."""
        self.statuses[self.worklist.index] = drawing.status

    def finish(self, drawing: Drawing, status: DrawingStatus) -> bool:
        """Mark the open slide, unless the key was meant for the one before. Tell whether it counted."""
        if not self.worklist.accepts(status):
            return False
        self._note_rounds(self.scene.entry, drawing)  # a grading window may be open beside this one
        drawing.finish(status)
        self.worklist.answered(status)
        self.changed(drawing)
        return True

    def heatmap(self, scene: Scene) -> Heatmap:
        """Return the heatmap of the first model whose result on the slide is fit for figures, or say why none is."""
        unfit = []
        for model in self.study.scored_models():
            checked = self.study.heatmap(model, scene.entry)
            if checked.usable:
                return checked.scenes[scene.number - 1]
            if checked.standing != Validity.MISSING:
                unfit.append(f"that of {model} is left out, because {checked.cause}")
        cause = f"has no heatmap to compare with: {'; '.join(unfit)}" if unfit else "has no heatmap"
        raise StudyError("This slide", cause, "Ask whoever runs the study to score it.")

    def receive(self, scene: Scene, regions: Regions, status: DrawingStatus, *, heatmap_seen: bool) -> Path:
        """Take regions that were drawn elsewhere in place of the slide's own, which are kept under another name."""
        regions.require_mapped()
        with self.study.open_slide(scene.entry, scene=scene.number) as slide:
            drawing = Drawing(slide, self.path(scene))
            placed = placed_on(regions, slide)
        if heatmap_seen or drawing.regions.info.heatmap_seen or self._seen_in_a_round(scene.entry):
            placed = placed.after_seeing_heatmap()
        if drawing.regions.info.model_assisted:
            placed = placed.after_model_assistance()
        placed = with_status(placed, status)
        if drawing.regions.regions:
            earlier = drawing.path.parent / "replaced" / f"{scene.id} {now().replace(':', '')}.geojson"
            with writing(earlier):
                earlier.write_bytes(drawing.path.read_bytes())
        write_regions(placed, drawing.path)
        return drawing.path
