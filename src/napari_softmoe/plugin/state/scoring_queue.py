"""What the Score widget does, without the widget: several slides, each with its own work, of which none is lost."""

import threading
import time
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.models.folder import Model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.plugin.state.slide_scoring import SlideScoring
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import Tissue

CHECKPOINT_S = 20.0


@dataclass(frozen=True)
class Choices:
    """What the user has ticked, for whichever slide is scored next."""

    exclude_flagged: bool = False
    quick: bool = False


@dataclass(frozen=True)
class Task:
    """A slide, at its resolution, and a model."""

    slide: Slide
    model: Model

    @property
    def key(self) -> tuple[object, ...]:
        return self.slide.fingerprint, self.slide.mpp, self.model.key, self.model.spec.model_dump_json()


class ScoringQueue:
    """Slides are scored one at a time, in the background, and each result is saved as it grows.

    `open`, `warm_up` and `carry_out` take long, and are for another thread than the rest.
    """

    def __init__(self) -> None:
        self.running: list[SlideScoring] = []
        """In the order in which they were started."""
        self.only_region: dict[str, bool] = {}
        """By the slide's fingerprint: a region that was drawn on one slide means nothing on the next."""
        self._scorings: dict[tuple[object, ...], SlideScoring] = {}
        self._scorer: tuple[Model, Scorer] | None = None
        self._turn = threading.Lock()
        self._opening = threading.Lock()

    def open(self, task: Task) -> SlideScoring:
        """Return the task's scoring, as it was left."""
        with self._opening:
            if task.key not in self._scorings:
                if self._scorer is None or self._scorer[0] is not task.model:
                    self._scorer = task.model, Scorer(open_predictor(task.model))
                self._scorings[task.key] = SlideScoring(task.slide, self._scorer[1])
            return self._scorings[task.key]

    def warm_up(self, scoring: SlideScoring) -> None:
        """Load the model and time it, unless it is at work."""
        others = (one.per_second for one in list(self._scorings.values()) if one.scorer is scoring.scorer)
        scoring.per_second = scoring.per_second or next(filter(None, others), None)
        if scoring.per_second is None and not self.running:
            with self._turn:
                scoring.warm_up()

    def tissue(self, scoring: SlideScoring) -> Tissue:
        """Return the slide's tissue with the user's corrections."""
        return autosave_of(scoring.slide.fingerprint).tissue(scoring.tissue)

    def correct_tissue(self, scoring: SlideScoring, mask: NDArray[np.integer] | NDArray[np.bool_]) -> None:
        corrected = replace(scoring.tissue, mask=np.asarray(mask) > 0)
        autosave_of(scoring.slide.fingerprint).keep_tissue(scoring.tissue, corrected)

    def plan(
        self, scoring: SlideScoring, choices: Choices, shown: Heatmap | None, region: shapely.Geometry | None
    ) -> None:
        """Decide what is left to score, given the heatmap on screen and the saved ones."""
        saved = autosave_of(scoring.slide.fingerprint).by_model_of(scoring.info)
        scoring.plan(self.tissue(scoring).mask, region, *saved, shown, **vars(choices))

    def start(self, scoring: SlideScoring, choices: Choices, shown: Heatmap | None, drawn: shapely.Geometry) -> None:
        """Plan a run and queue it. ``drawn`` limits it only if the user chose so for this slide."""
        limited = self.only_region.get(scoring.info.fingerprint, False)
        self.plan(scoring, choices, shown, drawn if limited else None)
        self.running.append(scoring)

    def carry_out(self, scoring: SlideScoring) -> None:
        """Score when it is the scoring's turn, until it is done or stopped, and save the heatmap."""
        while not self._turn.acquire(timeout=0.05):
            if scoring.cancelled:
                return
        autosave = autosave_of(scoring.slide.fingerprint)
        try:
            due = time.monotonic() + CHECKPOINT_S
            for _ in scoring.score():
                if time.monotonic() >= due:
                    autosave.keep(scoring.run.snapshot())
                    due = time.monotonic() + CHECKPOINT_S
        finally:
            self._turn.release()
            if scoring.has_results:
                autosave.keep(scoring.run.snapshot())

    def ended(self, scoring: SlideScoring) -> None:
        """Take a run off the queue. Once its region is scored, going on means the rest of the slide."""
        self.running.remove(scoring)
        if not scoring.cancelled:
            self.only_region.pop(scoring.info.fingerprint, None)

    def stop(self, fingerprint: str | None = None) -> None:
        """Stop the runs on one slide, or all. What they have scored is saved."""
        for scoring in self.running:
            if fingerprint in (None, scoring.info.fingerprint):
                scoring.cancel()

    def turn_to(self, task: Task) -> None:
        """Other slides go on being scored. This one has one heatmap, so another model's run on it stops."""
        own = self._scorings.get(task.key)
        for scoring in self.running:
            if scoring is not own and scoring.info.fingerprint == task.slide.fingerprint:
                scoring.cancel()

    def forget(self, fingerprint: str) -> None:
        """Let go of a slide that has been closed."""
        self.stop(fingerprint)
        for key in [key for key in list(self._scorings) if key[0] == fingerprint]:
            del self._scorings[key]

    def elsewhere(self, scoring: SlideScoring | None) -> str:
        """Say which other slides are being scored."""
        others = [one for one in self.running if one is not scoring and not one.cancelled]
        listed = ", ".join(f"{one.slide.id} ({one.percent}%)" for one in others)
        return f"Still scoring {listed}." if others else ""
