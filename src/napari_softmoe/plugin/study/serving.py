"""The Study widget's page for raters who use a browser: their links, their folders and their progress."""

import re
from functools import partial
from pathlib import Path

from magicgui.widgets import CheckBox, ComboBox, LineEdit, SpinBox
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QListWidget

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.storage import file_name
from napari_softmoe.grading.rounds import open_round, open_rounds
from napari_softmoe.grading.tally import graded_counts, included_cases
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.command import CommandPanel, CommandProcess
from napari_softmoe.plugin.parts.controls import Notice, Text, button, row
from napari_softmoe.plugin.parts.panel import OnClose, Panel
from napari_softmoe.plugin.study.fields import form, options
from napari_softmoe.study.names import distinct, name_key
from napari_softmoe.study.study import Study
from napari_softmoe.web.address import EVERYWHERE, PORT
from napari_softmoe.web.links import Links

_LINK = re.compile(r"(.+): (https?://\S+)")
_PROGRESS = re.compile(r".+ has graded \d+ of \d+\.")
_PROGRESS_EVERY_MS = 3000


def _progress(study: Study, name: str) -> dict[str, str]:
    round_ = open_round(study, name)
    cases = len(included_cases(round_))
    return {rater: f"{graded} of {cases} graded" for rater, graded in graded_counts(round_).items()}


class BrowserPage(Panel):
    """The server is a process of its own, so the study's other steps can go on beside it.

    Killing it loses nothing: what a rater was told is saved is on disk, and the page keeps the rest.
    """

    def __init__(self, command: CommandPanel) -> None:
        super().__init__()
        self._command = command
        self._study: Study | None = None
        self._listed: list[str] = []
        self.links: dict[str, str] = {}
        self.round = ComboBox(label="Round")
        self.names = LineEdit(label="Raters", tooltip="Put a semicolon between two names.")
        self.names.native.setPlaceholderText("First name; second name")
        self.port = SpinBox(label="Port", value=PORT, max=65535, tooltip="Keep it the same, and links go on working.")
        self.shared = CheckBox(text="Let other computers connect (encrypted)")
        self.serve_button = button("Start serving", self._start_or_stop)
        self.said = Text()
        self.notice = Notice()
        self.raters = QListWidget()
        self.raters.setFixedHeight(100)
        self.copy_button = button("Copy the link", self._copy, "The chosen rater's own link, to send to them.")
        self.revoke_button = button("Revoke", self._revoke, "End all links of the chosen rater. Their grades stay.")
        self.export_button = button("Export folders…", self._export, "A folder for each rater. It needs no server.")
        self.import_button = button("Take in grades…", self._import, "The files that raters saved from their folders.")
        self.fill(
            form(self.round, self.names, self.port),
            self.shared.native,
            self.serve_button,
            row(self.copy_button, self.revoke_button),
            row(self.export_button, self.import_button),
            self.raters,
            self.notice,
            self.said,
        )
        self.server = CommandProcess(self)
        self.server.readyRead.connect(self._read)
        self.server.finished.connect(self._stopped)
        self._counter = Loader(self, self.notice.report)
        self._counting = QTimer(self, interval=_PROGRESS_EVERY_MS, timeout=self._count)
        self._counting.start()
        self.round.changed.connect(self._count)
        self.view_changed.connect(self._count)
        OnClose(self, self._close)

    def show_study(self, study: Study) -> None:
        """List the rounds, and turn to one that is new. Another study ends the serving of this one."""
        if self._study and self._study.folder != study.folder:
            self.server.stop()
        self._study = study
        if not self.server.running:
            before = self.round.choices
            self.round.choices = [one.name for one in open_rounds(study)]
            for name in self.round.choices:
                if name not in before:
                    self.round.value = name
        self._count()

    def _typed_names(self) -> list[str]:
        return distinct(filter(None, map(str.strip, self.names.value.split(";"))))

    def _chosen_study(self) -> Study:
        if self._study is None or not self.round.value:
            raise UsageError("This study", "has no round", "Draw one in the Round tab.")
        return self._study

    def _chosen_rater(self) -> str:
        line: int = self.raters.currentRow()
        if line < 0:
            raise UsageError("No rater", "is chosen", "Click one in the list.")
        return self._listed[line]

    def _start_or_stop(self) -> None:
        if self.server.running:
            self.server.stop()
            return
        with self.notice.catching():
            study = self._chosen_study()
            round_ = open_round(study, self.round.value)
            if not (self._typed_names() or Links(round_).raters() or round_.plan.orders):
                raise UsageError("The round", "has no raters yet", "Type their names under Raters.")
            given = options(round=self.round.value, port=self.port.value, host=self.shared.value and EVERYWHERE)
            arguments = ["serve", str(study.folder), *given, *(f"--rater={name}" for name in self._typed_names())]
            if self._command.copy_only.isChecked():
                self._command.run(arguments, lambda code: None)
                return
            self.said.setText("")
            self._show_serving(True)
            self.server.run(arguments)

    def _show_serving(self, serving: bool) -> None:
        self.serve_button.setText("Stop serving" if serving else "Start serving")
        for field in (self.round, self.port, self.shared):
            field.enabled = not serving

    def _close(self) -> None:
        self._counting.stop()
        self._counter.close()
        self.server.stop()

    def _read(self) -> None:
        for line in self.server.lines():
            if link := _LINK.fullmatch(line):
                self.links[name_key(link[1])] = link[2]
                self._count()
            elif line.startswith(("Error: ", "Warning: ")):
                self.notice.tell(line)
            elif not _PROGRESS.fullmatch(line):
                self.said.setText(f"{self.said.text()} {line}".strip())

    def _stopped(self) -> None:
        self._read()
        self.links = {}
        self._show_serving(False)
        self.said.setText("Not serving. The links work again when you start.")

    def _count(self) -> None:
        if self._study and self.round.value and self.in_view() and not self._counter.busy:
            self._counter.request(partial(_progress, self._study, self.round.value), self._show_progress)

    def _show_progress(self, progress: dict[str, str]) -> None:
        if list(progress) != self._listed:
            self._listed = list(progress)
            self.raters.clear()
            self.raters.addItems(self._listed)
        for index, (rater, words) in enumerate(progress.items()):
            self.raters.item(index).setText(f"{rater}: {words}")

    def _copy(self) -> None:
        with self.notice.catching():
            rater = self._chosen_rater()
            if name_key(rater) not in self.links:
                raise UsageError(rater, "has no new link", "Type the name under Raters, and start serving again.")
            QApplication.clipboard().setText(self.links[name_key(rater)])
            self.said.setText(f"Copied the link of {rater}. Send it to no one else.")

    def _revoke(self) -> None:
        with self.notice.catching():
            rater = self._chosen_rater()
            Links(open_round(self._chosen_study(), self.round.value)).revoke([rater])
            self.links.pop(name_key(rater), None)
            self.said.setText(f"The links of {rater} no longer work.")

    def _export(self) -> None:
        with self.notice.catching():
            study = self._chosen_study()
            if not self._typed_names():
                raise UsageError("A folder", "is for one rater", "Type their names under Raters.")
            if parent := QFileDialog.getExistingDirectory(self, "Choose where the folders go"):
                self._export_next(study, self.round.value, Path(parent), self._typed_names())

    def _export_next(self, study: Study, round_name: str, parent: Path, raters: list[str], code: int = 0) -> None:
        if raters and not code:
            # The round's name could tell a rater the model's.
            out = parent / file_name(f"Grading {open_round(study, round_name).key[:4]} for {raters[0]}")
            arguments = ["export", "round", str(study.folder), *options(round=round_name, rater=raters[0], out=out)]
            self._command.run(arguments, partial(self._export_next, study, round_name, parent, raters[1:]))

    def _import(self) -> None:
        with self.notice.catching():
            study = self._chosen_study()
            if files := QFileDialog.getOpenFileNames(self, "Choose the raters' files", "", "Grades (*.json)")[0]:
                self._command.run(["grades", *files, f"--study={study.folder}"], lambda code: self._count())
