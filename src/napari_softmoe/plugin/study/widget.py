"""The Study widget: create or open a study, take its steps, and list its slides."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QTableWidgetItem, QTabWidget

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.words import counted
from napari_softmoe.grading.rounds import open_round
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.command import CommandPanel, launch
from napari_softmoe.plugin.parts.controls import CAUTION, Line, Notice, Text, button, column, open_file, row
from napari_softmoe.plugin.parts.lists import read_only_table
from napari_softmoe.plugin.parts.messages import remedy_in_words
from napari_softmoe.plugin.parts.panel import Panel
from napari_softmoe.plugin.state.slide_list import SlideRow, slide_rows
from napari_softmoe.plugin.study.fields import form
from napari_softmoe.plugin.study.form import StudyForm
from napari_softmoe.plugin.study.pages import ReportPage, RoundPage, ScorePage, TrainPage
from napari_softmoe.plugin.study.serving import BrowserPage
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import fit_slide
from napari_softmoe.plugin.view.toolbar import toolbar_of
from napari_softmoe.reports.strays import find_strays
from napari_softmoe.study.study import Study, is_study, open_study
from napari_softmoe.study.validity import HeatmapCheck

_COLUMNS = ("Slide", "Label", "Score", "Verdict", "Error", "Split", "Remark")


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
        self.toolbar = toolbar_of(napari_viewer)
        self.summary = Line("No study is open.")
        self.notice = Notice()
        self.strays = Notice(CAUTION)
        self.command = CommandPanel(self.notice, self.strays)
        self.form = StudyForm()
        self.create_button = button("Create the study", self._create)
        self._lister = Loader(self, self.notice.report)
        self.training = TrainPage(self._run)
        self.scoring = ScorePage(self._run, self._import)
        self.listing = self._slides_page()
        self.rounds = RoundPage(self._run, self._launch)
        self.browsers = BrowserPage(self.command)
        self.reporting = ReportPage(self._run)
        self.tabs = QTabWidget()
        creating = _page(self.form)
        creating.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # a table's columns make it long
        self.tabs.addTab(column(creating, self.create_button), "Create")
        pages = {
            "Train": self.training,
            "Score": self.scoring,
            "Slides": self.listing,
            "Round": self.rounds,
            "Web": self.browsers,
            "Report": self.reporting,
        }
        for name, page in pages.items():
            self.tabs.setTabEnabled(self.tabs.addTab(page, name), False)
        top = row(self.summary, button("Open a study…", self._choose))
        self.fill(top, self.tabs, self.command, width=400, grows=self.tabs)

    def _slides_page(self) -> Panel:
        self.listed = ComboBox(label="Model")
        self.listed.changed.connect(self._list)
        self.slides = read_only_table(_COLUMNS)
        self.slides.cellDoubleClicked.connect(lambda line, _: self._open_slide(self.slides.item(line, 0).text()))
        hint = "Double-click a slide to open it. Error is how far a score lies on the wrong side of the threshold."
        return _page(form(self.listed), self.slides, Text(hint), grows=self.slides)

    def open(self, folder: Path, *, stay: bool = False) -> None:
        """Open a study, or read it again. Another study shows its slides, unless the page is to ``stay``."""
        with self.notice.catching():
            fresh = not stay and (self.study is None or self.study.folder.resolve() != folder.resolve())
            self.study = open_study(folder)
            self.summary.setText(f"{self.study.folder.name}: {counted(len(self.study.entries()), 'slide')}")
            for index in range(self.tabs.count()):
                self.tabs.setTabEnabled(index, True)
            for page in (self.training, self.scoring, self.rounds, self.browsers, self.reporting):
                page.show_study(self.study)
            self.listed.choices = self.study.scored_models()
            if fresh:
                self.tabs.setCurrentWidget(self.listing)
            self._list()
            self.strays.tell("\n".join(find_strays(self.study)))

    def _choose(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a study's folder"):
            self.open(Path(folder))

    def _create(self) -> None:
        with self.notice.catching():
            arguments = self.form.arguments()
            folder = Path(arguments[1])
            self.command.run(arguments, lambda code: self.open(folder, stay=bool(code)) if is_study(folder) else None)

    def _run(self, command: str, options: list[str]) -> None:
        if self.study:
            arguments = [command, str(self.study.folder), *options]
            self.command.run(arguments, partial(self._ran, self.study, arguments))

    def _import(self, source: Path | None, options: list[str]) -> None:
        with self.notice.catching():
            if source is None or not any(option.startswith("--name=") for option in options):
                raise UsageError("Importing", "needs the tool's output and a name for it", "Fill in both.")
            if self.study:
                arguments = ["import", str(source.absolute()), f"--study={self.study.folder}", *options]
                self.command.run(arguments, partial(self._ran, self.study, arguments))

    def _ran(self, study: Study, arguments: list[str], code: int) -> None:
        """A report is shown even if it had to leave something out, but never an earlier one in place of it."""
        if self.study and self.study.folder == study.folder:
            self.open(study.folder)
        page = study.folder / ("reports-anonymous" if "--anonymous" in arguments else "reports") / "report.html"
        if arguments[0] == "report" and f"Wrote {page}" in self.command.log.toPlainText():
            open_file(page)

    def _launch(self, command: str, *options: str) -> None:
        with self.notice.catching():
            if self.study and (command != "grade" or open_round(self.study)):
                launch(command, str(self.study.folder), *options)

    def _list(self) -> None:
        """Checking each heatmap opens its slide, which takes a while in a large study."""
        self.slides.setRowCount(0)
        if self.study:
            self._lister.request(partial(slide_rows, self.study, self.listed.value), self._show_rows)

    def _show_rows(self, rows: list[SlideRow]) -> None:
        self.slides.setSortingEnabled(False)
        self.slides.setRowCount(len(rows))
        for line, one in enumerate(rows):
            remark = f"{one.remark}. {remedy_in_words(one.remedy, one.need)}" if one.remedy else one.remark
            values = (one.entry.slide, one.entry.label, one.score, one.verdict, one.error, one.entry.split, remark)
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

    def _show_heatmaps(self, checked: HeatmapCheck) -> None:
        """Show each scene's heatmap, the deciding one in front, and say what keeps them out of the report."""
        for heatmap in checked.scenes:
            canvas.show_heatmap(self.viewer, heatmap)
        if checked.heatmap:
            self.toolbar.active.bring(checked.heatmap.info.fingerprint)
            fit_slide(self.viewer)
        if not checked.usable:
            shown = "is left out of the report" if checked.scenes else "is not shown"
            advice = remedy_in_words(checked.remedy, checked.need)
            self.notice.tell(
                f"The heatmap of {checked.entry.slide} by {checked.model} {shown}: {checked.cause}. {advice}"
            )
