"""The Score widget: pick a slide and a model, press Score, and watch the heatmap fill."""

from collections.abc import Generator
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QComboBox, QProgressBar

from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.core.words import capitalised
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.plugin.parts.background import Loader, in_background, run_in_steps
from napari_softmoe.plugin.parts.controls import (
    CAUTION,
    CHOSEN,
    Notice,
    Text,
    button,
    column,
    equal_row,
    keeping_room,
    narrow,
    row,
    small_print,
)
from napari_softmoe.plugin.parts.panel import OnClose, Panel
from napari_softmoe.plugin.score.chooser import Chooser
from napari_softmoe.plugin.score.results import ResultsPanel, describe
from napari_softmoe.plugin.score.scope import Scope
from napari_softmoe.plugin.state.autosave import SavedHeatmap, autosave_of
from napari_softmoe.plugin.state.scoring_queue import Choices, ScoringQueue, Task
from napari_softmoe.plugin.state.slide_scoring import SlideScoring
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import fit_slide, visible_box
from napari_softmoe.plugin.view.layers import LayerData, find_layers, find_value, tag_of
from napari_softmoe.plugin.view.toolbar import toolbar_of

_REFRESH_MS = 500  # repaints, not the model, are what stalls the window
_FIRST_TILES_MS = 100
_EMPTY = "Drop a slide on the window, or press Open. File > Open Sample has a practice slide."
_NO_MPP = "This slide does not state its resolution. Type it above: about 0.25 µm per pixel at 40x, and 0.5 at 20x."


class ScoreWidget(Panel):
    """A view of a `ScoringQueue`, turned to the active slide."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.active = toolbar_of(napari_viewer).active
        self.queue = ScoringQueue()
        self.scoring: SlideScoring | None = None
        self._task: Task | None = None
        self._offered: list[SavedHeatmap] = []
        self._closed = False

        self.notice = Notice()
        self.caution = Notice(CAUTION)
        self.status = Text(_EMPTY)
        self.chooser = Chooser(self.viewer, self.notice)
        self.scope = Scope(self.viewer, self.queue, self.notice)
        tip = "Half the magnification, for a quarter of the work. You can have it look closely later."
        self.quick = QCheckBox("Quick look", toolTip=tip)
        tip = "Leave tiles with a quality flag out of the verdict. The heatmap records this."
        self.exclude_flagged = QCheckBox("Leave out flagged tiles", toolTip=tip)
        self.score_button = button("Score", self._score, "What is on screen is scored first.")
        self.cancel_button = button("Stop", self._stop, "What is scored is kept.")
        self.progress = keeping_room(QProgressBar(textVisible=False, maximumHeight=6))
        self.saved = narrow(QComboBox())
        self.saved_button = button("Show", self._show_saved)
        self.offer = column(
            Text("This slide has a saved heatmap:"), row(self.saved, self.saved_button, grows=self.saved)
        )
        self.score_button.setStyleSheet(f"QPushButton:enabled {{ {CHOSEN} }}")
        self.results = ResultsPanel(self.viewer, column(self.notice, self.offer, self.status, self.caution))
        self.fill(
            self.chooser,
            self.scope,
            row(self.quick, self.exclude_flagged),
            equal_row(self.score_button, self.cancel_button),
            self.progress,
            self.results,
            small_print(RESEARCH_USE),
            width=310,
            grows=self.results,
        )

        self._describer = Loader(self, self.notice.report)
        self._refreshing = QTimer(self, timeout=self._refresh)
        # Deferred, so that a reader has added all its layers by then.
        self._syncing = QTimer(self, interval=0, singleShot=True, timeout=self._sync)
        self.active.changed.connect(self._sync_soon)
        self.chooser.model_changed.connect(self._sync_soon)
        self.view_changed.connect(self._came_into_view)
        self.quick.clicked.connect(self._replan)
        self.exclude_flagged.clicked.connect(self._set_exclusion)
        self.viewer.layers.events.inserted.connect(self._sync_soon)
        self.viewer.layers.events.removed.connect(self._layer_removed)
        OnClose(self, self._close)
        self._show_state()
        self._sync_soon()

    @property
    def running(self) -> bool:
        """Whether the active slide is being scored, or waits for its turn."""
        return self.scoring in self.queue.running

    @property
    def _choices(self) -> Choices:
        return Choices(self.exclude_flagged.isChecked(), self.quick.isChecked())

    def _came_into_view(self) -> None:
        if self.in_view() and not self.queue.running:
            self.chooser.follow_recent()

    def _sync_soon(self) -> None:
        if not self._closed:
            self._syncing.start()

    def _layer_removed(self, event: Any) -> None:
        tag = tag_of(event.value)
        if tag and not find_layers(self.viewer, tag.role, tag.fingerprint):
            if tag.role == "slide":
                self.queue.forget(tag.fingerprint)
            elif tag.role == "probability":
                self.queue.stop(tag.fingerprint)

    def _sync(self) -> None:
        """Bring the scoring in line with the slide, its resolution and the model."""
        self.chooser.adopt_foreign_slides()
        self.chooser.follow()
        slide = self.active.slide
        task = Task(slide, self.chooser.model) if slide else None
        if task != self._task:
            self._task = task
            self.scoring = None
            self.scope.show_scoring(None)
            self.notice.tell()
            if task:
                self._begin(task)
        self._show_state()

    def _begin(self, task: Task) -> None:
        def prepare() -> Generator[SlideScoring]:
            scoring = self.queue.open(task)
            yield scoring
            self.queue.warm_up(scoring)
            yield scoring

        def prepared(scoring: SlideScoring) -> None:
            if self._task is task and self.scoring is not scoring and self.active.slide is task.slide:
                self.scoring = scoring
                self.scope.show_scoring(scoring)
                self._replan()
            self._show_state()

        def failed(error: Exception) -> None:
            if self._task is task:
                self.notice.report(error)
                self._show_state()

        self.queue.turn_to(task)
        self._list_saved(task.slide.fingerprint)
        if task.slide.mpp:
            in_background(self, prepare, result=prepared, errored=failed)

    def _list_saved(self, fingerprint: str) -> None:
        self._offered = autosave_of(fingerprint).offered()
        self.saved.clear()
        self.saved.addItems(list(map(str, self._offered)))

    def _replan(self) -> None:
        if self.scoring and not self.running:
            self.queue.plan(self.scoring, self._choices, self.active.heatmap, None)
        self._show_state()

    def _status_words(self) -> str:
        if self._task is None:
            return _EMPTY
        if self._task.slide.mpp is None:
            return _NO_MPP
        if self.scoring is None:
            return "" if self.notice.text() else "Finding tissue…"
        return self.scoring.summary()

    def _cautions(self) -> list[str]:
        if self._task is None:
            return []
        cautions = list(self._task.slide.warnings)
        if others := self.chooser.other_scenes():
            cautions.append(f"This file has {others + 1} scenes. Score each: they are in the list of slides above.")
        # Beside a heatmap, the verdict says it.
        if self.scoring and self.scoring.info.stain_warning and self.active.heatmap is None:
            cautions.append(capitalised(self.scoring.info.stain_warning))
        return cautions

    def _show_state(self) -> None:
        scoring = self.scoring
        running = self.running
        self.status.setText(f"{self._status_words()} {self.queue.elsewhere(scoring)}".strip())
        self.caution.tell("\n".join(self._cautions()))
        self.score_button.setEnabled(scoring is not None and not running)
        self.score_button.setText("Continue" if scoring and not running and scoring.can_continue else "Score")
        self.cancel_button.setEnabled(bool(self.queue.running))
        self.quick.setEnabled("wide" in self.chooser.model.spec.looks and not running)
        self.progress.setVisible(running)
        self.progress.setValue(scoring.percent if scoring else 0)
        self.offer.setVisible(bool(self._task and self._offered) and self.active.heatmap is None)
        self.scope.refresh()

    def _show_saved(self) -> None:
        with self.notice.catching():
            heatmap = open_heatmap(self._offered[self.saved.currentIndex()].path)
            self.scope.put_tissue_away()
            self.results.display(heatmap)
            fit_slide(self.viewer)

    def _set_exclusion(self, excluded: bool) -> None:
        if self.scoring:
            self.scoring.run.info = self.scoring.run.info.model_copy(update={"exclude_flagged": excluded})
        if heatmap := self.active.heatmap:
            self.results.display(heatmap.with_info(exclude_flagged=excluded))

    def _score(self) -> None:
        scoring = self.scoring
        if scoring is None or self.running or self.active.fingerprint != scoring.info.fingerprint:
            return
        with self.notice.catching():
            self.scope.save_tissue()
            self.queue.start(scoring, self._choices, self.active.heatmap, self.scope.drawn(scoring.info.mpp))
            self.scope.put_tissue_away()
            self._show_state()
            run_in_steps(self, self._start(scoring))

    def _start(self, scoring: SlideScoring) -> Generator[None]:
        for _ in canvas.heatmap_steps(self.viewer, describe(scoring.run.snapshot(), self.results.ticked)):
            yield
            if scoring.cancelled or self.active.fingerprint != scoring.info.fingerprint:
                break
        self._refresh()
        self._refreshing.start()
        job = partial(self.queue.carry_out, scoring)
        in_background(self, job, finished=partial(self._finished, scoring), errored=self.notice.report)

    def _refresh(self) -> None:
        scoring = self.scoring
        self._refreshing.setInterval(_FIRST_TILES_MS if scoring and self.running and not scoring.done else _REFRESH_MS)
        if scoring and self.running and not self._describer.busy:
            scoring.look_at(visible_box(self.viewer, scoring.info.mpp))
            ticked = self.results.ticked
            self._describer.request(
                lambda: describe(scoring.run.snapshot(), ticked), partial(self._show_so_far, scoring, ticked)
            )
        self._show_state()

    def _show_so_far(self, scoring: SlideScoring, ticked: frozenset[str], described: list[LayerData]) -> None:
        if scoring is self.scoring and self.running and ticked == self.results.ticked:
            self._update_layers(scoring, described)

    def _update_layers(self, scoring: SlideScoring, described: list[LayerData]) -> None:
        """Fill the layers that were made for this run. Any that were deleted or replaced since are left alone."""
        shown = find_value(self.viewer, "probability", scoring.info.fingerprint)
        if shown and shown.info.scoring_key == scoring.run.info.scoring_key:
            canvas.put_heatmap(self.viewer, described, create=False)

    def _finished(self, scoring: SlideScoring) -> None:
        self.queue.ended(scoring)
        if self._closed:
            return
        if not self.queue.running:
            self._refreshing.stop()
        ticked = self.results.ticked if scoring is self.scoring else frozenset()
        self._update_layers(scoring, describe(scoring.run.snapshot(), ticked))
        if self._task:
            self._list_saved(self._task.slide.fingerprint)
        self._show_state()

    def _stop(self) -> None:
        self.queue.stop(self.active.fingerprint if self.running else None)

    def _close(self) -> None:
        self._closed = True
        self.queue.stop()
        self.scope.show_scoring(None)
        self._describer.close()
        self._refreshing.stop()
        self._syncing.stop()
        self._task = None
        self.scoring = None
