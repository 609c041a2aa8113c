"""The Grade widget, which grades the heatmap that is open in napari."""

from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog

from napari_softmoe.core.storage import RESEARCH_USE, data_folder
from napari_softmoe.grading.session import UnblindedSession
from napari_softmoe.grading.store import RUBRIC, raters_in
from napari_softmoe.plugin.grade.form import GradeForm
from napari_softmoe.plugin.parts.controls import button, column, small_print
from napari_softmoe.plugin.parts.sign_in import SignIn


class GradeWidget(GradeForm):
    """Grades whichever heatmap is in view, unblinded and with no round."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, RUBRIC)
        self._folder = data_folder("grades")
        where = f"Grades are kept in {self._folder}. For blinded grading, draw a round in the Study widget."
        self.sign_in = SignIn("Grade the open heatmap", raters_in(self._folder), [where], self._start)
        self.work = column(self.head, self.controls, button("Export all grades…", self._export))
        self.work.hide()
        self.fill(self.sign_in, self.work, small_print(RESEARCH_USE), width=330)
        self.toolbar.active.changed.connect(self._follow)

    def _start(self, name: str) -> None:
        self.session = UnblindedSession(self._folder, name)
        self.who.setText(f"Grading as {self.session.book.rater}")
        self.work.show()
        self.setFocus()
        self._follow()

    def _follow(self) -> None:
        """Keep to the heatmap of the active slide, which the eye icons, scoring and other widgets change."""
        active = self.toolbar.active
        heatmap = active.heatmap if active.slide_in_view else None
        if self.session and heatmap is not self.heatmap:
            self.remark()
            self.session.hide()
            if heatmap:
                self.session.show(UnblindedSession.case_of(heatmap), heatmap)
            self.saved.setText("")
            self.show_saved()
        self.title.setText(heatmap.info.slide if heatmap else "No heatmap")
        self.caption.setText(f"Model: {heatmap.info.title}" if heatmap else "Score a slide, or open its heatmap.")

    def _export(self) -> None:
        path = QFileDialog.getSaveFileName(self, "Export", "grades.csv", "CSV (*.csv)")[0]
        with self.notice.catching():
            if path and isinstance(self.session, UnblindedSession):
                self.session.export(Path(path))
