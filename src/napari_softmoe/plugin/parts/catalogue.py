"""The dialogs that choose a model: its folder, the catalogue, and which of its classes are tumour."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtWidgets import QDialog, QDialogButtonBox, QFileDialog, QTableWidget, QTableWidgetItem, QVBoxLayout, QWidget

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.models.folder import Model, load_model
from napari_softmoe.models.published.catalogue import CATALOGUE, Listed
from napari_softmoe.models.published.config import read_config
from napari_softmoe.plugin.parts.command import CommandPanel
from napari_softmoe.plugin.parts.controls import Notice, Text, button
from napari_softmoe.plugin.parts.lists import CheckList, read_only_table

_COLUMNS = ("Organ", "Finds", "Licence", "Size", "Here", "Name")
_ABOUT = (
    "Other groups' models, from WSInfer's zoo. Their training data is unknown, so they are not checked for leaks. "
    "They give no verdict until they are calibrated in a study."
)


class CatalogueDialog(QDialog):  # type: ignore[misc]
    """It is accepted once the `chosen` model is on this machine."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, windowTitle="Published models")
        self.table = read_only_table(_COLUMNS)
        self.table.setRowCount(len(CATALOGUE))
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        for line, one in enumerate(CATALOGUE):
            texts = one.organ, one.finds, one.licence, f"{one.size_mb} MB", "yes" if one.is_here else "no", one.name
            for place, text in enumerate(texts):
                self.table.setItem(line, place, QTableWidgetItem(text))
        self.table.resizeColumnsToContents()
        self.use_button = button("", self._use)
        self.notice = Notice()
        self.command = CommandPanel(self.notice)
        self.command.copy_only.hide()
        layout = QVBoxLayout(self)
        for part in (Text(_ABOUT), self.table, self.use_button, self.command, self.notice):
            layout.addWidget(part)
        layout.setStretchFactor(self.table, 3)
        self.table.currentCellChanged.connect(self._name_the_button)
        self.table.selectRow(0)
        self.finished.connect(self.command.process.stop)
        self.resize(self.table.horizontalHeader().length() + 40, 480)

    @property
    def chosen(self) -> Listed:
        listed: Listed = CATALOGUE[self.table.currentRow()]
        return listed

    def _name_the_button(self) -> None:
        one = self.chosen
        self.use_button.setText("Use it" if one.is_here else f"Download {one.size_mb} MB, and use it")

    def _use(self) -> None:
        if self.chosen.is_here:
            self.accept()
        else:
            self.command.run(["models", f"--fetch={self.chosen.source}"], self._fetched)

    def _fetched(self, code: int) -> None:
        if not code and self.chosen.is_here:
            self.accept()


class TumourClassesDialog(QDialog):  # type: ignore[misc]
    def __init__(self, parent: QWidget, classes: Sequence[str]) -> None:
        super().__init__(parent, windowTitle="Which classes are tumour?")
        self.classes = CheckList()
        for name in classes:
            self.classes.add(name)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        for part in (Text("Tick the classes that are tumour. The heatmap is their sum."), self.classes, buttons):
            layout.addWidget(part)


def _open_asking(parent: QWidget, folder: Path) -> Model | None:
    """Open a model's folder, and ask for its tumour classes if need be. Return None if the user does not say."""
    try:
        return load_model(folder)
    except ModelError as error:
        if error.need is not Need.TUMOUR_CLASSES:
            raise
        dialog = TumourClassesDialog(parent, read_config(folder).class_names)
        ticked = dialog.classes.ticked if dialog.exec() else []
        return load_model(folder, tumour_classes=ticked) if ticked else None


def choose_model_folder(parent: QWidget) -> Model | None:
    """Let the user pick a model's folder."""
    folder = QFileDialog.getExistingDirectory(parent, "Choose a model's folder")
    return _open_asking(parent, Path(folder)) if folder else None


def choose_published(parent: QWidget) -> Model | None:
    """Let the user pick a model of the catalogue."""
    dialog = CatalogueDialog(parent)
    return _open_asking(parent, dialog.chosen.folder) if dialog.exec() else None
