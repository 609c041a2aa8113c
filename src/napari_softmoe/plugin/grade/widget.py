"""The Grade widget: the grades, their keys, and the ways of looking at a heatmap. Alone, it grades the open slide."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog, QLineEdit

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.plugin.parts.controls import (
    Notice,
    OnClose,
    Panel,
    Text,
    button,
    column,
    heading,
    keyed_button,
    row,
)
from napari_softmoe.plugin.parts.sign_in import SignIn
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import cutoff_layer, find_layers, find_value
from napari_softmoe.storage import RESEARCH_USE, data_folder
from napari_softmoe.study.grades import REASONS, RUBRIC, Grade, Reason, grade_files
from napari_softmoe.study.grading import Desk, LooseDesk, Opinion

GRADE_KEYS: dict[str, tuple[Grade, Reason]] = {
    "1": ("high", ""),
    "2": ("moderate", ""),
    "3": ("limited", ""),
    **{str(key): ("limited", reason) for key, reason in enumerate(REASONS, 4)},
    "0": ("cannot_assess", ""),
}


def grade_words(grade: str) -> str:
    return grade.replace("_", " ").capitalize()


class GradeForm(Panel):
    """What grading in a round and outside one have in common. It is a view of a `Desk`."""

    def __init__(self, viewer: Any, rubric: dict[str, str]) -> None:
        super().__init__()
        self.viewer = canvas.watch(viewer)
        self.desk: Desk | None = None
        self.ready = False
        self._hotspot = -1
        self.rubric = [f"{grade_words(grade)}: {text}" for grade, text in rubric.items()]
        self.title, self.caption, self.saved, self.notice = heading(""), Text(), Text(), Notice()
        self.grades = {}
        for key, (grade, reason) in GRADE_KEYS.items():
            words = f"      {key}  Limited: {REASONS[reason]}" if reason else f"{key}  {grade_words(grade)}"
            self.grades[key] = keyed_button(
                words, key, partial(self._grade, grade, reason), rubric.get(grade, ""), checkable=True
            )
            self.grades[key].setStyleSheet(
                f"{self.grades[key].styleSheet()} QPushButton {{ text-align: left; padding-left: 8px }}"
            )
        self.comment = QLineEdit(placeholderText="Comment, then Enter", maxLength=2000)
        self.comment.editingFinished.connect(self._remark)
        self.comment.returnPressed.connect(self.setFocus)
        self.flag = keyed_button("Flag (Q)", "Q", self._remark, "Mark this case for discussion.", checkable=True)
        self.heatmap_button = keyed_button("Heatmap (H)", "H", self.restyle, "Show or hide it.", checkable=True)
        self.outline_button = keyed_button(
            "Outline (O)", "O", self.restyle, "An outline in place of the fill.", checkable=True
        )
        self.heatmap_button.setChecked(True)
        self.controls = column(
            row(self.heatmap_button, self.outline_button),
            row(
                keyed_button("Next hotspot (S)", "S", self._next_hotspot),
                keyed_button("Fit slide (F)", "F", self.viewer.fit_to_view),
            ),
            row(self.comment, self.flag),
            *self.grades.values(),
        )
        OnClose(self, self._close)

    @property
    def heatmap(self) -> Heatmap | None:
        return self.desk.shown[1] if self.desk and self.desk.shown else None

    def present(self, case: str, heatmap: Heatmap) -> None:
        """Make a heatmap that is on the canvas the one that gets graded."""
        if self.desk:
            self.desk.show(case, heatmap)
            opinion, self._hotspot = self.desk.opinion(case), -1
            self.comment.setText(opinion.comment)
            self.flag.setChecked(opinion.flagged)
            self._show_saved_grade()

    def _saved_opinion(self) -> Opinion:
        return self.desk.opinion(self.desk.shown[0]) if self.desk and self.desk.shown else Opinion(None)

    def _show_saved_grade(self) -> None:
        opinion = self._saved_opinion()
        for key, meaning in GRADE_KEYS.items():
            self.grades[key].setChecked(meaning == (opinion.grade, opinion.reason))

    def restyle(self) -> None:
        """Show the heatmap as the two toggles say."""
        if heatmap := self.heatmap:
            on, outline = self.heatmap_button.isChecked(), self.outline_button.isChecked()
            if outline:
                canvas.put(self.viewer, cutoff_layer(heatmap))
            for role, visible in (("probability", on and not outline), ("outline", on and outline)):
                for layer in find_layers(self.viewer, role, heatmap.info.fingerprint):
                    layer.visible = visible

    def _next_hotspot(self) -> None:
        if (heatmap := self.heatmap) and (hotspots := find_hotspots(heatmap)):
            self._hotspot = (self._hotspot + 1) % len(hotspots)
            canvas.fly_to(self.viewer, hotspots[self._hotspot].xy, heatmap.info.mpp, heatmap.info.cell_px)

    def _save(self, opinion: Opinion) -> bool:
        if self.desk and (heatmap := self.heatmap):
            with self.notice.catching():
                remarked = replace(opinion, comment=self.comment.text().strip(), flagged=self.flag.isChecked())
                self.desk.save(remarked, canvas.display_settings(self.viewer, heatmap))
                return True
        return False

    def _remark(self) -> bool:
        """Save the comment and the flag, if they have changed. Tell whether all is saved."""
        last = self._saved_opinion()
        unchanged = (self.comment.text().strip(), self.flag.isChecked()) == (last.comment, last.flagged)
        return unchanged or self.heatmap is None or self._save(last)

    def _grade(self, grade: Grade, reason: Reason) -> None:
        saved = self.ready and self._save(Opinion(grade, reason))
        self._show_saved_grade()
        if saved:
            self.saved.setText(f"Saved: {self.title.text()}, {grade_words(grade)}.")
            self.graded()

    def graded(self) -> None:
        """Act on a grade that has been saved."""

    def _close(self) -> None:
        if self.desk:
            self._remark()
            self.desk.book.close()
        self.desk, self.ready = None, False


class GradeWidget(GradeForm):
    """Grades whichever heatmap is open in napari, unblinded and with no round."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, RUBRIC)
        self._folder = data_folder("grades")
        where = f"Grades are kept in {self._folder}. For blinded grading, draw a round in the Study widget."
        self.sign_in = SignIn(
            "Grade the open heatmap", list(grade_files(self._folder)), [*self.rubric, where], self._start
        )
        self.work = column(
            self.title, self.caption, self.controls, self.saved, self.notice, button("Export all grades…", self._export)
        )
        self.work.hide()
        self.fill(self.sign_in, self.work, Text(RESEARCH_USE, "font-size: 11px"))
        self.every(300, self._follow)

    def _start(self, name: str) -> None:
        self.desk, self.ready = LooseDesk(self._folder, name), True
        self.work.show()
        self.setFocus()
        self._follow()

    def _follow(self) -> None:
        """Keep to the heatmap of the slide that is on top, which scoring and other widgets may replace."""
        slide = find_value(self.viewer, "slide")
        heatmap = find_value(self.viewer, "probability", slide and slide.fingerprint)
        if self.desk and heatmap is not self.heatmap:
            self._remark()
            self.desk.shown = None
            if heatmap:
                self.present(LooseDesk.case_of(heatmap), heatmap)
        self.title.setText(heatmap.info.slide if heatmap else "No heatmap")
        self.caption.setText(f"Model: {heatmap.info.model}" if heatmap else "Score a slide, or open its heatmap.")

    def _grade(self, grade: Grade, reason: Reason) -> None:
        self._follow()
        super()._grade(grade, reason)

    def _export(self) -> None:
        path = QFileDialog.getSaveFileName(self, "Export", "grades.csv", "CSV (*.csv)")[0]
        with self.notice.catching():
            if path and isinstance(self.desk, LooseDesk):
                self.desk.export(Path(path))
