"""Runs one of our commands in a process of its own, with progress and cancel, or copies it for a server."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable

from qtpy.QtCore import QProcess, QProcessEnvironment
from qtpy.QtWidgets import QApplication, QCheckBox, QPlainTextEdit, QProgressBar, QVBoxLayout, QWidget

from napari_softmoe.core.progress import PROGRESS_LINES, PROGRESS_MARK
from napari_softmoe.plugin.parts.controls import Text, button, row
from napari_softmoe.plugin.parts.panel import OnClose

_PROGRESS = re.compile(rf"{PROGRESS_MARK}(\d+)/(\d+) (.*)")
OURSELVES = ["-m", "napari_softmoe"]


class CommandPanel(QWidget):  # type: ignore[misc]
    """One command at a time. Killing it loses nothing that it had saved, and the same command continues."""

    def __init__(self) -> None:
        super().__init__()
        self.process = QProcess(self)
        self.stage = Text()
        self.bar = QProgressBar()
        self.log = QPlainTextEdit(readOnly=True)
        self.copy_only = QCheckBox("Only copy the command, for a server")
        self.cancel_button = button("Cancel", self.process.kill, "Stop. The same button continues later.")
        self._done: Callable[[int], None] = lambda code: None
        self.log.setMaximumHeight(110)
        self.log.setPlaceholderText("What each step says appears here.")
        environment = QProcessEnvironment.systemEnvironment()
        environment.insert(PROGRESS_LINES, "1")
        environment.insert("PYTHONIOENCODING", "utf-8")
        self.process.setProcessEnvironment(environment)
        self.process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
        self.process.readyRead.connect(self._read)
        self.process.finished.connect(self._finished)
        self._running = row(self.bar, self.cancel_button)
        self._running.hide()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.copy_only, self.stage, self._running, self.log):
            layout.addWidget(part)
        OnClose(self, self.stop)

    @property
    def busy(self) -> bool:
        return bool(self.process.state() != QProcess.ProcessState.NotRunning)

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
            self.log.clear()
            self.stage.setText("Starting…")
            self.bar.setRange(0, 0)
            self._running.show()
            self.process.start(sys.executable, [*OURSELVES, *arguments])

    def stop(self) -> None:
        if self.busy:
            self.process.kill()
            self.process.waitForFinished()

    def _read(self) -> None:
        while self.process.canReadLine():
            line = bytes(self.process.readLine()).decode(errors="replace").rstrip()
            found = _PROGRESS.fullmatch(line)
            if found and found[2] != "1":
                self.bar.setRange(0, int(found[2]))
                self.bar.setValue(int(found[1]))
                self.stage.setText(found[3])
            else:
                self.log.appendPlainText(found[3] if found else line)

    def _finished(self, code: int, how: object) -> None:
        self._read()
        self._running.hide()
        if how != QProcess.ExitStatus.NormalExit:
            self.stage.setText("Stopped. Start it again to continue.")
        else:
            self.stage.setText("Please read the message below." if code else "Done.")
            self._done(code)
