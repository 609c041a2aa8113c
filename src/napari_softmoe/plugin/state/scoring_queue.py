"""What the Score widget does, without the widget: several slides, each with its own work, of which none is lost."""

import threading
import time
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.core.storage import data_folder
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.models.folder import Model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.plugin.state.autosave import Autosave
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
        self._sessions: dict[tuple[object, ...], SlideScoring] = {}
        self._scorer: tuple[Model, Scorer] | None = None
        self._turn = threading.Lock()
        self._opening = threading.Lock()
        self._folder = data_folder("scored")

    def kept(self, fingerprint: str) -> Autosave:
        """Return what is saved of a slide. It is known by its content, so it may be moved or renamed."""
        return Autosave(self._folder / fingerprint)

    def open(self, task: Task) -> SlideScoring:
        """Return the task's session, as it was left."""
        with self._opening:
            if task.key not in self._sessions:
                if self._scorer is None or self._scorer[0] is not task.model:
                    self._scorer = task.model, Scorer(open_predictor(task.model))
                self._sessions[task.key] = SlideScoring(task.slide, self._scorer[1])
            return self._sessions[task.key]

    def warm_up(self, session: SlideScoring) -> None:
        """Load the model and time it, unless it is at work."""
        others = (one.per_second for one in list(self._sessions.values()) if one.scorer is session.scorer)
        session.per_second = session.per_second or next(filter(None, others), None)
        if session.per_second is None and not self.running:
            with self._turn:
                session.warm_up()

    def tissue(self, session: SlideScoring) -> Tissue:
        """Return the slide's tissue with the user's corrections."""
        return self.kept(session.info.fingerprint).tissue(session.tissue)

    def correct_tissue(self, session: SlideScoring, mask: NDArray[np.integer] | NDArray[np.bool_]) -> None:
        corrected = replace(session.tissue, mask=np.asarray(mask) > 0)
        self.kept(session.info.fingerprint).keep_tissue(session.tissue, corrected)

    def plan(
        self, session: SlideScoring, choices: Choices, shown: Heatmap | None, region: shapely.Geometry | None
    ) -> None:
        """Decide what is left to score, given the heatmap on screen and the saved ones."""
        saved = self.kept(session.info.fingerprint).by_model_of(session.info)
        session.plan(self.tissue(session).mask, region, *saved, shown, **vars(choices))

    def start(self, session: SlideScoring, choices: Choices, shown: Heatmap | None, drawn: shapely.Geometry) -> None:
        """Plan a run and queue it. ``drawn`` limits it only if the user chose so for this slide."""
        limited = self.only_region.get(session.info.fingerprint, False)
        self.plan(session, choices, shown, drawn if limited else None)
        self.running.append(session)

    def carry_out(self, session: SlideScoring) -> None:
        """Score when it is the session's turn, until it is done or stopped, and save the heatmap."""
        while not self._turn.acquire(timeout=0.05):
            if session.cancelled:
                return
        kept = self.kept(session.info.fingerprint)
        try:
            due = time.monotonic() + CHECKPOINT_S
            for _ in session.score():
                if time.monotonic() >= due:
                    kept.keep(session.run.snapshot())
                    due = time.monotonic() + CHECKPOINT_S
        finally:
            self._turn.release()
            if session.has_results:
                kept.keep(session.run.snapshot())

    def ended(self, session: SlideScoring) -> None:
        """Take a run off the queue. Once its region is scored, going on means the rest of the slide."""
        self.running.remove(session)
        if not session.cancelled:
            self.only_region.pop(session.info.fingerprint, None)

    def stop(self, fingerprint: str | None = None) -> None:
        """Stop the runs on one slide, or all. What they have scored is saved."""
        for session in self.running:
            if fingerprint in (None, session.info.fingerprint):
                session.cancel()

    def turn_to(self, task: Task) -> None:
        """Other slides go on being scored. This one has one heatmap, so another model's run on it stops."""
        own = self._sessions.get(task.key)
        for session in self.running:
            if session is not own and session.info.fingerprint == task.slide.fingerprint:
                session.cancel()

    def forget(self, fingerprint: str) -> None:
        """Let go of a slide that has been closed."""
        self.stop(fingerprint)
        for key in [key for key in list(self._sessions) if key[0] == fingerprint]:
            del self._sessions[key]

    def elsewhere(self, session: SlideScoring | None) -> str:
        """Say which other slides are being scored."""
        others = [one for one in self.running if one is not session and not one.cancelled]
        listed = ", ".join(f"{one.slide.id} ({one.percent}%)" for one in others)
        return f"Still scoring {listed}." if others else ""
