"""What grading in a round and outside one have in common."""

from typing import Any

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.grading.session import GradingSession
from napari_softmoe.grading.store import REASONS, GradeName, Reason, grade_words
from napari_softmoe.grading.submission import Grade
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.plugin.grade.rubric import GradeButtons
from napari_softmoe.plugin.parts.controls import Line, Messages, Notice, Text, column, heading, row
from napari_softmoe.plugin.parts.keys import CommentBox, keyed_button
from napari_softmoe.plugin.parts.panel import OnClose, Panel
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import fly_to
from napari_softmoe.plugin.view.toolbar import toolbar_of

_MESSAGES_PX = 110
_TILE_UM = 200.0
"""Hotspots are shown as if tiles were this wide. A model's own tile size would tell a blind rater which it is."""


class GradeForm(Panel):
    """A view of a `GradingSession`."""

    def __init__(self, viewer: Any, rubric: dict[str, str]) -> None:
        super().__init__()
        self.viewer = canvas.watch(viewer)
        self.toolbar = toolbar_of(viewer)
        self.session: GradingSession | None = None
        self._hotspot = -1
        self.title = heading("")
        self.caption = Text()
        self.who = Line()
        self.saved = Text()
        self.notice = Notice()
        self.buttons = GradeButtons(rubric, self._grade)
        self.comment = CommentBox()
        self.comment.ended.connect(self.remark)
        self.flag = keyed_button("Flag (Q)", "Q", self.remark, "Mark this case for discussion.", checkable=True)
        self.undo_button = keyed_button("Undo", "Ctrl+Z", self._undo, "Take back your last grade (Ctrl+Z).")
        self.hotspot_button = keyed_button("Next hotspot (S)", "S", self._next_hotspot)
        self.head = column(row(self.title, self.hotspot_button), self.who)
        self.messages = Messages(_MESSAGES_PX, self.notice, self.caption, self.saved)
        self.controls = column(self.buttons, row(self.comment, self.flag, self.undo_button), self.messages)
        OnClose(self, self._close)

    @property
    def heatmap(self) -> Heatmap | None:
        return self.session.shown.heatmap if self.session and self.session.shown else None

    def show_saved(self) -> None:
        """Show what is on disk about the heatmap that is on screen."""
        saved = self.session.saved if self.session else Grade(None)
        self._hotspot = -1
        self.comment.setText(saved.comment)
        self.flag.setChecked(saved.flagged)
        self.buttons.show_saved(saved)
        self.flag.setEnabled(self.heatmap is not None)
        self.undo_button.setEnabled(bool(self.session and self.session.can_undo))

    def _next_hotspot(self) -> None:
        heatmap = self.heatmap
        hotspots = find_hotspots(heatmap) if heatmap else []
        if heatmap and not hotspots:
            self.saved.setText("This heatmap has no hotspot.")
        elif heatmap:
            self._hotspot = (self._hotspot + 1) % len(hotspots)
            fly_to(self.viewer, hotspots[self._hotspot].xy, heatmap.info.mpp, _TILE_UM / heatmap.info.mpp)

    def _display(self) -> dict[str, object]:
        return canvas.display_settings(self.viewer, self.heatmap) if self.heatmap else {}

    def remark(self) -> bool:
        """Save the comment and the flag. Tell whether all is saved."""
        if self.session is None or self.heatmap is None:
            return True
        with self.notice.catching():
            self.session.remark(self.comment.text().strip(), self.flag.isChecked(), self._display())
            self.remarked()
            return True
        return False

    def _grade(self, grade: GradeName, reason: Reason) -> None:
        self.comment.end()
        if self.session is None:
            return
        counted = False
        given = Grade(grade, reason, self.comment.text().strip(), self.flag.isChecked())
        try:
            counted = self.session.answer(given, self._display())
        except SoftMoEError as error:
            self.saved.setText("")
            self.notice.tell(error)
        self.buttons.show_saved(self.session.saved)
        self.undo_button.setEnabled(self.session.can_undo)
        if counted:
            self.notice.tell()
            because = f": {REASONS[reason]}" if reason else ""
            self.saved.setText(f"Saved: {self.title.text()}, {grade_words(grade).lower()}{because}.")
            self.graded()

    def _undo(self) -> None:
        self.comment.end()
        if self.session and self.session.can_undo and self.remark():
            with self.notice.catching():
                restored = self.session.grade_of(self.session.undo()).grade
                self.undone()
                self.saved.setText(f"Undone. The case is {grade_words(restored or 'not graded').lower()} again.")

    def undone(self) -> None:
        """Act on a grade that has been taken back."""
        self.show_saved()

    def remarked(self) -> None:
        """Act on a comment or a flag that has been saved."""

    def graded(self) -> None:
        """Act on a grade that has been saved."""

    def _close(self) -> None:
        if self.session:
            self.remark()
        self.session = None
