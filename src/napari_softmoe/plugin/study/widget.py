"""The Study widget: create or open a study, train, score, list the slides, draw a round and make the report."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit, SpinBox
from qtpy.QtCore import QProcess, Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QTableWidget, QTableWidgetItem, QTabWidget

from napari_softmoe.models.folder import STARTER
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.command import OURSELVES, CommandPanel
from napari_softmoe.plugin.parts.controls import Notice, Text, button, column, narrow, row, without_wheel
from napari_softmoe.plugin.parts.panel import Panel
from napari_softmoe.plugin.study.form import StudyForm
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.looking import looking_at
from napari_softmoe.study.overview import SlideRow, slide_rows
from napari_softmoe.study.rounds import open_round
from napari_softmoe.study.standing import Checked, Standing
from napari_softmoe.study.study import Study, is_study, open_study
from napari_softmoe.training.recipe import shipped_recipes

_COLUMNS = ("Slide", "Label", "Score", "Verdict", "Error", "Split", "Remark")
_ANY = "any"


def _form(*fields: Any) -> Any:
    form = Container(widgets=fields)
    form.margins = (0, 0, 0, 0)
    for field in fields:
        if isinstance(field, ComboBox):
            narrow(field.native)
        elif isinstance(field, SpinBox):
            without_wheel(field.native)
    return form.native


def _page(*parts: Any, grows: Any = None) -> Panel:
    page = Panel()
    page.fill(*parts, grows=grows)
    return page


class StudyWidget(Panel):
    """Every step is a command, so what is done here can be repeated on a server."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.study: Study | None = None
        self.looking = looking_at(napari_viewer)
        self.summary = Text("No study is open.")
        self.notice = Notice(instead="Use the Create and Run tabs to put that right.")
        self.command = CommandPanel()
        self.form = StudyForm()
        self.create_button = button("Create the study", self._create)
        self._lister = Loader(self, self.notice.report)
        self.tabs = QTabWidget()
        self.tabs.addTab(_page(self.form, self.create_button), "Create")
        for page, name in ((self._run_page(), "Run"), (self._slides_page(), "Slides"), (self._round_page(), "Round")):
            self.tabs.setTabEnabled(self.tabs.addTab(page, name), False)
        top = row(self.summary, button("Open a study…", self._choose))
        self.fill(top, self.notice, self.tabs, self.command, width=380, grows=self.tabs)

    def _models(self, _: object) -> list[str]:
        return list(dict.fromkeys([*(self.study.model_names() if self.study else ()), STARTER]))

    def _scored(self, _: object) -> list[str]:
        return self.study.scored_models() if self.study else []

    def _organs(self, _: object) -> list[str]:
        return [_ANY, *sorted({entry.organ for entry in self.study.entries("test")} - {""} if self.study else ())]

    def _run_page(self) -> Panel:
        self.recipe = ComboBox(label="Recipe", choices=shipped_recipes(), value=STARTER)
        self.name = LineEdit(label="New model", value="model-1", tooltip="The name of the trained or calibrated model.")
        self.model = ComboBox(label="Model", choices=self._models)
        self.train_button = button(
            "Train", lambda: self._run("train", f"--recipe={self.recipe.value}", f"--name={self.name.value}")
        )
        self.score_button = button("Score the test slides", lambda: self._run("score", f"--model={self.model.value}"))
        calibrate = button(
            "Calibrate",
            lambda: self._run("calibrate", f"--model={self.model.value}", f"--name={self.name.value}"),
            "Copy this model under the new name, with a threshold fitted on this study's validation slides.",
        )
        self.report_button = button("Make the report", lambda: self._run("report", then=self._show_report))
        return _page(
            _form(self.recipe, self.name),
            self.train_button,
            _form(self.model),
            row(self.score_button, calibrate),
            self.report_button,
        )

    def _slides_page(self) -> Panel:
        self.listed = ComboBox(label="Model", choices=self._scored)
        self.listed.changed.connect(self._list)
        self.slides = QTableWidget(0, len(_COLUMNS))
        self.slides.setHorizontalHeaderLabels(_COLUMNS)
        self.slides.verticalHeader().hide()
        self.slides.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.slides.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.slides.cellDoubleClicked.connect(lambda line, _: self._open_slide(self.slides.item(line, 0).text()))
        hint = "Double-click a slide to open it. Error is how far a score lies on the wrong side of the threshold."
        return _page(_form(self.listed), self.slides, Text(hint), grows=self.slides)

    def _round_page(self) -> Panel:
        self.round_name = LineEdit(label="Name", value="round-1")
        self.first = ComboBox(label="Model", choices=self._scored)
        self.second = ComboBox(
            label="Mixed with", choices=self._scored, nullable=True, tooltip="A second model, shown blind."
        )
        self.cases = SpinBox(label="Slides", value=98, min=1, max=9999)
        self.round_seed = SpinBox(label="Seed", max=10**6)
        self.repeats = SpinBox(
            label="Repeats", max=9999, tooltip="Cases shown twice, to measure raters against themselves."
        )
        self.organ = ComboBox(label="Organ", choices=self._organs)
        self.label = ComboBox(label="Label", choices=[_ANY, "benign", "malignant"])
        self.diagnosis = CheckBox(text="Show the diagnosis")
        self.rank = CheckBox(text="Colour by rank")
        fields = (
            self.round_name,
            self.first,
            self.second,
            self.cases,
            self.repeats,
            self.organ,
            self.label,
            self.round_seed,
        )
        self.round_button = button("Draw the round", self._draw_round)
        launch = row(
            button("Grade…", lambda: self._launch("grade"), "The newest round."),
            button("Annotate…", lambda: self._launch("annotate")),
        )
        return _page(_form(*fields), row(self.diagnosis.native, self.rank.native), column(self.round_button, launch))

    def open(self, folder: Path) -> None:
        """Open a study, or read it again."""
        with self.notice.catching():
            fresh = self.study is None
            self.study = open_study(folder)
            self.summary.setText(f"{self.study.folder.name}: {len(self.study.entries())} slides")
            for index in range(self.tabs.count()):
                self.tabs.setTabEnabled(index, True)
            for box in (self.model, self.listed, self.first, self.second, self.organ):
                box.reset_choices()
            if fresh:
                self.tabs.setCurrentIndex(2 if self.listed.value else 1)
            self._list()

    def _choose(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a study's folder"):
            self.open(Path(folder))

    def _create(self) -> None:
        with self.notice.catching():
            arguments = self.form.arguments()
            folder = Path(arguments[1])
            self.command.run(arguments, lambda code: self.open(folder) if is_study(folder) else None)

    def _run(self, command: str, *options: str, then: Callable[[Study], None] = lambda study: None) -> None:
        def done(code: int) -> None:
            if self.study:
                before = set(self.model.choices)
                self.open(self.study.folder)
                self.model.value = next(iter(set(self.model.choices) - before), self.model.value)
                then(self.study)

        if self.study:
            self.command.run([command, str(self.study.folder), *options], done)

    def _show_report(self, study: Study) -> None:
        if (page := study.folder / "reports" / "report.html").exists():
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(page)))

    def _draw_round(self) -> None:
        given = {"name": self.round_name, "cases": self.cases, "seed": self.round_seed, "repeats": self.repeats}
        filters = {"organ": self.organ, "label": self.label}
        options = [f"--{name}={field.value}" for name, field in given.items()]
        options += [f"--{name}={box.value}" for name, box in filters.items() if box.value != _ANY]
        options += [f"--model={box.value}" for box in (self.first, self.second) if box.value]
        if self.diagnosis.value:
            options.append("--show-diagnosis")
        if self.rank.value:
            options.append("--colours=rank")
        self._run("round", *options)

    def _launch(self, command: str) -> None:
        with self.notice.catching():
            if self.study and (command != "grade" or open_round(self.study)):
                QProcess.startDetached(sys.executable, [*OURSELVES, command, str(self.study.folder)])

    def _list(self) -> None:
        """Checking each heatmap opens its slide, which takes a while in a large study."""
        self.slides.setRowCount(0)
        if self.study:
            self._lister.request(partial(slide_rows, self.study, self.listed.value), self._show_rows)

    def _show_rows(self, rows: list[SlideRow]) -> None:
        self.slides.setSortingEnabled(False)
        self.slides.setRowCount(len(rows))
        for line, one in enumerate(rows):
            values = (one.entry.slide, one.entry.label, one.score, one.verdict, one.error, one.entry.split, one.remark)
            for place, value in enumerate(values):
                item = QTableWidgetItem()
                item.setData(Qt.ItemDataRole.DisplayRole, round(value, 3) if isinstance(value, float) else value)
                self.slides.setItem(line, place, item)
        self.slides.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        self.slides.setSortingEnabled(True)
        self.slides.resizeColumnsToContents()
        self.slides.setColumnWidth(0, min(120, self.slides.columnWidth(0)))

    def _open_slide(self, name: str) -> None:
        if self.study is None:
            return
        with self.notice.catching():
            entry = self.study.entry(name)
            canvas.show_slide(self.viewer, self.study.open_slide(entry))
            if self.listed.value:
                self._show_heatmaps(self.study.heatmap(self.listed.value, entry))

    def _show_heatmaps(self, checked: Checked) -> None:
        """Show each scene's heatmap, the deciding one in front, and say what keeps them out of the report."""
        for heatmap in checked.scenes:
            canvas.show_heatmap(self.viewer, heatmap)
        if checked.heatmap:
            self.looking.stage.bring(checked.heatmap.info.fingerprint)
            canvas.fit_slide(self.viewer)
        if not checked.usable:
            shown = "is left out of the report" if checked.scenes else "is not shown"
            advice = checked.remedy if checked.standing is Standing.LEAKING else "Score it in the Run tab."
            self.notice.tell(
                f"The heatmap of {checked.entry.slide} by {checked.model} {shown}: {checked.cause}. {advice}"
            )
