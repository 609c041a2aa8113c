"""Grading a round, blind: one case after another."""

import gc
from dataclasses import dataclass
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox

from napari_softmoe.annotation.drawings import known_people
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.core.words import counted
from napari_softmoe.grading.rounds import Round
from napari_softmoe.grading.session import ConsensusSession, RoundSession
from napari_softmoe.grading.store import SHORT_REASONS
from napari_softmoe.grading.tally import round_raters
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.grade.form import GradeForm
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.case_list import CaseList, Move
from napari_softmoe.plugin.parts.controls import column, small_print
from napari_softmoe.plugin.parts.sign_in import SignIn
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import LayerData, described_tag, heatmap_layers, renamed, slide_layer
from napari_softmoe.plugin.view.overview import thumbnail
from napari_softmoe.study.names import distinct
from napari_softmoe.study.worklist import Worklist

_HOW = (
    "Look at the coloured areas on each slide, and press a number key. It is saved at once, and the next case "
    "appears. Drag to move, scroll to zoom. You can go back, and you can close the window and continue later."
)
_CONSENSUS = "Only the cases on which raters differ, or which one flagged. The first grades are shown, and kept."
_FINISHED = "All cases are graded. Thank you. You can close the window, or change any grade."
_WHY = "Saved: limited. Why? Press 4, 5 or 6, or 3 for no reason."
_LOOK_AHEAD_MS = 150


@dataclass(frozen=True)
class _Loaded:
    heatmap: Heatmap
    layers: list[LayerData]


def _load(session: RoundSession, index: int) -> _Loaded:
    """Do all that can be done for a case away from the window's thread. No layer carries the slide's name."""
    slide, heatmap = session.load(index)
    thumbnail(slide)
    overlays = heatmap_layers(heatmap, session.round.plan.colours, labels=False)
    nameless = [renamed(layer, described_tag(layer).role) for layer in overlays]
    return _Loaded(heatmap, [slide_layer(slide, f"case {index + 1}"), *nameless])


def _list_line(session: RoundSession, index: int) -> str:
    reason = session.grade_of(session.cases[index].alias).reason
    grade, comma, rest = session.status(index).partition(",")
    return f"{index + 1}.  {grade}{f' ({SHORT_REASONS[reason].lower()})' if reason else ''}{comma}{rest}"


class RoundWidget(GradeForm):
    """A view of a `RoundSession`."""

    session: RoundSession | None

    def __init__(self, viewer: Any, round_: Round) -> None:
        super().__init__(viewer, round_.plan.rubric)
        self.round = round_
        self._loader = Loader(self, self._failed)
        self._looking_ahead = QTimer(self, interval=_LOOK_AHEAD_MS, singleShot=True, timeout=self._look_ahead)
        self._undrawn = False
        self.toolbar.canvas_widget.frameSwapped.connect(self._drawn)
        known = distinct([*round_raters(round_), *known_people(round_.study)])
        self.sign_in = SignIn(f"Grade {counted(len(round_.plan.cases), 'heatmap')}", known, [_HOW], self._start)
        self.consensus = QCheckBox("Enter consensus grades", toolTip=_CONSENSUS)
        self.sign_in.layout().addWidget(column(self.consensus, small_print(_CONSENSUS)))
        self.cases = CaseList(self._move)
        self.work = column(self.head, self.controls, self.cases, grows=self.cases)
        self.work.hide()
        self.fill(self.sign_in, self.work, small_print(RESEARCH_USE), width=350, grows=self.work)

    @property
    def ready(self) -> bool:
        """Whether a key would now grade the case."""
        return self.session is not None and self.session.worklist.ready

    def _start(self, name: str) -> None:
        kind = ConsensusSession if self.consensus.isChecked() else RoundSession
        self.session = kind(self.round, name)
        self.who.setText(f"Grading as {self.session.book.rater}")
        self.work.show()
        self.setFocus()
        self._open(self.session)

    def _move(self, move: Move) -> None:
        self.comment.end()
        if self.session and self.remark() and move(self.session.worklist):
            self._open(self.session)
        self._show_progress()

    def _open(self, session: RoundSession) -> None:
        session.hide()
        self._undrawn = False
        self._looking_ahead.stop()
        self.notice.tell()
        self.show_saved()
        noun = "Consensus" if isinstance(session, ConsensusSession) else "Case"
        self.title.setText(f"{noun} {session.index + 1} of {len(session.cases)}")
        self._loader.request(partial(_load, session, session.index), partial(self._show, session), session.index)
        self._show_progress()

    def _show(self, session: RoundSession, loaded: _Loaded) -> None:
        with self.notice.catching():
            session.show(session.cases[session.index].alias, loaded.heatmap)
        if session.shown is None:
            canvas.remove(self.viewer)
            return
        outline_only = self.toolbar.outline_button.isChecked()
        canvas.swap(self.viewer, loaded.layers)
        self.toolbar.show_heatmap(outline_only)  # no case is graded with its heatmap never shown
        self.show_saved()
        self._show_progress()
        self._undrawn = True

    def _failed(self, error: Exception) -> None:
        canvas.remove(self.viewer)  # the last case must not stay on screen under this one's number
        self._show_progress()
        self.notice.report(error)

    def _drawn(self) -> None:
        if self._undrawn and self.session:
            self._undrawn = False
            self.session.worklist.drawn()
            self._looking_ahead.start()

    def _look_ahead(self) -> None:
        if session := self.session:
            gc.collect()  # an earlier slide's tile index lies in reference cycles, and dozens would pile up
            following = session.worklist.next_open(session.index)
            if following is not None and following != session.index:
                self._loader.prepare(following, partial(_load, session, following))

    def _show_progress(self) -> None:
        session = self.session
        if session is None:
            return
        self.cases.show_worklist(session.worklist, partial(_list_line, session))
        about = "Loading…" if self._loader.busy else session.caption(session.index)
        finished = session.graded == len(session.cases)
        self.caption.setText(f"{about}\n{_FINISHED}".strip() if finished else about)

    def remarked(self) -> None:
        self._show_progress()

    def graded(self) -> None:
        if self.session and self.session.awaits_reason:
            self.saved.setText(_WHY)
            self._show_progress()
        else:
            self._move(Worklist.advance)

    def undone(self) -> None:
        if self.session:
            self._open(self.session)

    def _close(self) -> None:
        super()._close()
        self._loader.close()
