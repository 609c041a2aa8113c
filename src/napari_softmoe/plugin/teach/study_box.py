"""The lower half of the Teach panel: from the strokes on a study's slides to a model for later ones."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QLineEdit, QWidget

from napari_softmoe.core.errors import UsageError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.parts.command import CommandPanel
from napari_softmoe.plugin.parts.controls import Line, Notice, button, row, stack
from napari_softmoe.plugin.state.recent_models import recent_models, remember_model
from napari_softmoe.plugin.state.teaching_session import model_of
from napari_softmoe.study.study import Study, open_study


class LabPanel(QWidget):  # type: ignore[misc]
    """``heatmap`` is the one being taught, whose model the new one starts from."""

    study_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.study: Study | None = None
        self.heatmap: Heatmap | None = None
        self.summary = Line("For the whole lab, choose a study.")
        self.notice = Notice()
        self.name = QLineEdit("taught-1", toolTip="The new model's name.")
        tip = "From the strokes and drawings on all of the study's slides outside its test set."
        self.model_button = button("Make a model", self._make_model, tip)
        self.command = CommandPanel(Notice())
        self.command.hide()
        self.command.copy_only.hide()
        top = row(self.summary, button("Study…", self._choose), grows=self.summary)
        stack(self, top, row(self.name, self.model_button), self.notice, self.command)

    def _choose(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a study's folder"):
            self.open(Path(folder))

    def open(self, folder: Path) -> None:
        with self.notice.catching():
            self.study = open_study(folder)
            self.summary.setText(f"Study: {self.study.folder.name}")
            self.study_changed.emit()

    def _make_model(self) -> None:
        with self.notice.catching():
            if self.study is None:
                raise UsageError("A new model", "is made from a study, and none is chosen", "Press 'Study…'.")
            model = model_of(self.heatmap, self.study) if self.heatmap else recent_models()[0]
            if model is None:
                raise UsageError("The model of this heatmap", "was not found", "Choose it in the Score widget.")
            name = self.name.text().strip()
            arguments = ["teach", str(self.study.folder), f"--name={name}", f"--model={model.folder}"]
            self.command.show()
            self.command.run(arguments, partial(self._made, self.study, name))

    def _made(self, study: Study, name: str, code: int) -> None:
        if not code:
            with self.notice.catching():
                remember_model(study.load_model(name))
                self.command.status.setText(f"Done. Score now starts from {name}.")
