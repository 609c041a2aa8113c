"""What the viewer does, without the window: a list of slides, of which one is looked at while the next are scored."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.cases import CaseSummary, SlideSummary
from napari_softmoe.heatmaps.findings import in_mm
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.models.folder import Model
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.plugin.state.scoring_queue import Choices, ScoringQueue, Task
from napari_softmoe.plugin.state.slide_scoring import SlideScoring
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.slides.tissue import find_tissue


@dataclass(eq=False)
class ViewedSlide:
    """A line of the list. A heatmap that was scored here is kept as its file, so that a long list takes no memory."""

    address: SlideAddress
    heatmap: Heatmap | Path | None = None
    summary: SlideSummary | None = None
    """None until it has a finished heatmap."""
    problem: SoftMoEError | None = None

    def __post_init__(self) -> None:
        if isinstance(self.heatmap, Heatmap):
            self.heatmap.check_slide(self.address.fingerprint(), self.address)
            self.address = replace(self.address, mpp=self.heatmap.info.mpp)
            self.summarise(self.heatmap)

    def summarise(self, heatmap: Heatmap) -> None:
        if heatmap.finished:
            self.summary = SlideSummary.of(self.address.id, heatmap.verdict, [heatmap.measures])

    def load(self) -> tuple[Slide, Heatmap | None]:
        """Open the slide and its heatmap. It takes a while."""
        slide = open_slide(self.address)
        heatmap = open_heatmap(self.heatmap) if isinstance(self.heatmap, Path) else self.heatmap
        if heatmap:
            heatmap.check_slide(slide.fingerprint, slide.path)
            if heatmap.tissue is None:
                heatmap = self.heatmap = replace(heatmap, tissue=find_tissue(slide, heatmap.info.mpp))
            self.summarise(heatmap)
        return slide, heatmap


class ViewingSession:
    """``is_case`` says that the slides are one patient's. A folder's may be anyone's, so they get no joint verdict."""

    def __init__(self, slides: Sequence[ViewedSlide], model: Model, *, is_case: bool = False) -> None:
        self.slides = list(slides)
        self.model = model
        self.is_case = is_case and len(slides) > 1
        self.index = 0
        self.being_scored: ViewedSlide | None = None
        """The slide that is being scored."""
        self.scoring: SlideScoring | None = None
        self._wanted = False
        self._queue = ScoringQueue()

    @property
    def current(self) -> ViewedSlide:
        return self.slides[self.index]

    @property
    def case(self) -> CaseSummary:
        return CaseSummary([slide.summary or SlideSummary(slide.address.id) for slide in self.slides])

    def _next(self) -> ViewedSlide | None:
        """Return the slide on screen if it needs scoring, or else the first after it that does."""
        in_turn = [*self.slides[self.index :], *self.slides[: self.index]]
        return next((slide for slide in in_turn if not (slide.summary or slide.problem)), None)

    def turn_to(self, index: int) -> None:
        """Look at another slide. If it is not scored, the one being scored is stopped, and is continued later."""
        self.index = index
        if self._next() is self.current is not self.being_scored:
            self._queue.stop()

    def stop(self) -> None:
        self._wanted = False
        self._queue.stop()

    def score_all(self) -> Generator[ViewedSlide]:
        """Return the work for another thread: it yields each slide that it has finished, stopped or failed on."""
        self._wanted = True
        for slide in self.slides:
            slide.problem = None
        return self._steps()

    def _steps(self) -> Generator[ViewedSlide]:
        while self._wanted and (viewed := self._next()):
            self.being_scored = viewed
            try:
                self._score(viewed)
            except SoftMoEError as error:
                viewed.problem = error
            finally:
                self.being_scored = None
                self.scoring = None
            yield viewed

    def _score(self, viewed: ViewedSlide) -> None:
        queue = self._queue
        with open_slide(viewed.address) as slide:
            scoring = queue.open(Task(slide, self.model))
            queue.start(scoring, Choices(), None, shapely.MultiPolygon())
            try:
                if self._wanted and self._next() is viewed:  # the user may have moved on while the tissue was found
                    self.scoring = scoring
                    queue.carry_out(scoring)
            finally:
                queue.ended(scoring)
                queue.forget(slide.fingerprint)
        heatmap = scoring.run.snapshot()
        if scoring.has_results and self.scoring:
            viewed.heatmap = autosave_of(slide.fingerprint).heatmap_path(heatmap.info)
        elif heatmap.finished:
            viewed.heatmap = heatmap
        viewed.summarise(heatmap)

    def status(self, viewed: ViewedSlide) -> str:
        """Say in a few words what is known of a slide."""
        summary = viewed.summary
        scoring = self.scoring
        if viewed is self.being_scored:
            return f"scoring, {scoring.percent}%" if scoring else "finding tissue"
        if summary is None:
            return "could not be scored" if viewed.problem else "not scored"
        found = f"{counted(summary.lesions or 0, 'area')}, largest {in_mm(summary.largest_lesion_mm or 0)}"
        found = found if summary.lesions else "no area"
        return found if summary.verdict.label == "none" else f"{summary.verdict.label}; {found}"
