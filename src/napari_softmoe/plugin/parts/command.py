"""Runs one of our commands in a process of its own, with progress and cancel, or copies it for a server."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator

from qtpy.QtCore import QProcess, QProcessEnvironment
from qtpy.QtWidgets import QApplication, QCheckBox, QPlainTextEdit, QProgressBar, QSizePolicy, QVBoxLayout, QWidget

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.progress import ERROR_MARK, PROGRESS_LINES, PROGRESS_MARK
from napari_softmoe.plugin.parts.controls import Line, Messages, Notice, button, equal_row, keeping_room, row
from napari_softmoe.plugin.parts.messages import in_words
from napari_softmoe.plugin.parts.panel import OnClose

_PROGRESS = re.compile(rf"{PROGRESS_MARK}(\d+)/(\d+) (.*)")
_OURSELVES = ["-m", "napari_softmoe"]
_MOST_ERRORS = 20
_MESSAGES_PX = 160


def launch(*arguments: str) -> None:
    """Start a command that opens a window of its own."""
    QProcess.startDetached(sys.executable, [*_OURSELVES, *arguments])


class CommandProcess(QProcess):  # type: ignore[misc]
    """One of our commands, with further ``variables`` in its environment."""

    def __init__(self, parent: QWidget, **variables: str) -> None:
        super().__init__(parent)
        environment = QProcessEnvironment.systemEnvironment()
        for name, value in {"PYTHONIOENCODING": "utf-8", **variables}.items():
            environment.insert(name, value)
        self.setProcessEnvironment(environment)
        self.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)

    @property
    def running(self) -> bool:
        return bool(self.state() != QProcess.ProcessState.NotRunning)

    def run(self, arguments: list[str]) -> None:
        self.start(sys.executable, [*_OURSELVES, *arguments])

    def stop(self) -> None:
        if self.running:
            self.kill()
            self.waitForFinished()

    def lines(self) -> Iterator[str]:
        """Yield the whole lines that it has printed since they were last asked for."""
        while self.canReadLine():
            yield bytes(self.readLine()).decode(errors="replace").rstrip()


class CommandPanel(QWidget):  # type: ignore[misc]
    """One command at a time. Killing it loses nothing that it had saved, and the same command continues.

    All that it prints goes to the log, and why it failed goes to the ``notice`` over it too. The owner's
    ``messages`` lie between the two.
    """

    def __init__(self, notice: Notice, *messages: QWidget) -> None:
        super().__init__()
        self._notice = notice
        self.process = CommandProcess(self, **{PROGRESS_LINES: "1"})
        self.status = Line()
        self.bar = QProgressBar()
        self.log = QPlainTextEdit(readOnly=True, minimumHeight=70)
        self.copy_only = QCheckBox("Only copy the command, for a server")
        self.cancel_button = button("Cancel", self.process.kill, "Stop. The same button continues later.")
        self._done: Callable[[int], None] = lambda code: None
        self._errors: list[str] = []
        self.log.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        shown = Messages(_MESSAGES_PX, notice, *messages, self.log, grows=self.log)
        self.log.setPlaceholderText("What each step says appears here.")
        self.process.readyRead.connect(self._read)
        self.process.finished.connect(self._finished)
        self._running = keeping_room(row(self.bar, self.cancel_button))
        self._running.hide()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.copy_only, equal_row(self.status, self._running), shown):
            layout.addWidget(part)
        OnClose(self, self.process.stop)

    @property
    def busy(self) -> bool:
        return self.process.running

    def run(self, arguments: list[str], done: Callable[[int], None]) -> None:
        """Start a command. ``done`` gets its exit status, unless it is cancelled."""
        line = (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["napari-softmoe", *arguments])
        if self.copy_only.isChecked():
            QApplication.clipboard().setText(line)
            self.log.setPlainText(f"Copied:\n{line}")
        elif self.busy:
            self.log.appendPlainText("Wait for this step to finish, or cancel it.")
        else:
            self._done = done
            self._errors.clear()
            self.log.clear()
            self._notice.tell()
            self.status.setText("Starting…")
            self.bar.setRange(0, 0)
            self._running.show()
            self.process.run(arguments)

    def _read(self) -> None:
        for line in self.process.lines():
            found = _PROGRESS.fullmatch(line)
            if line.startswith(ERROR_MARK):
                problem = json.loads(line.removeprefix(ERROR_MARK))
                self._errors.append(problem if isinstance(problem, str) else in_words(SoftMoEError(*problem)))
            elif found and found[2] != "1":
                self.bar.setRange(0, int(found[2]))
                self.bar.setValue(int(found[1]))
                self.status.setText(found[3])
            else:
                self.log.appendPlainText(found[3] if found else line)

    def _finished(self, code: int, how: object) -> None:
        self._read()
        self._running.hide()
        if how != QProcess.ExitStatus.NormalExit:
            self.status.setText("Stopped. Start it again to continue.")
        else:
            self.status.setText("That did not work in full." if code else "Done.")
            self._done(code)
            if code:
                last_words = self.log.toPlainText().splitlines()[-1:]
                self._notice.tell("\n\n".join(self._errors[:_MOST_ERRORS] or last_words))
