"""The dialogs for a published model: the catalogue, and which of a model's classes are tumour."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QListWidget,
    QListWidgetItem,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.models.folder import Model, load_model
from napari_softmoe.models.published.catalogue import CATALOGUE, Listed
from napari_softmoe.models.published.config import read_config
from napari_softmoe.plugin.parts.command import CommandPanel
from napari_softmoe.plugin.parts.controls import Notice, Text, button

_COLUMNS = ("Organ", "Finds", "Licence", "Size", "Here", "Name")
_ABOUT = (
    "Other groups' models, from WSInfer's zoo. Their training data is unknown, so they are not checked for leaks. "
    "They give no verdict until they are calibrated in a study."
)


class CatalogueDialog(QDialog):  # type: ignore[misc]
    """It is accepted once the `chosen` model is on this machine."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, windowTitle="Published models")
        self.table = QTableWidget(len(CATALOGUE), len(_COLUMNS))
        self.table.setHorizontalHeaderLabels(_COLUMNS)
        self.table.verticalHeader().hide()
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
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
        self.finished.connect(self.command.stop)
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
        self.classes = QListWidget()
        for name in classes:
            QListWidgetItem(name, self.classes).setCheckState(Qt.CheckState.Unchecked)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        for part in (Text("Tick the classes that are tumour. The heatmap is their sum."), self.classes, buttons):
            layout.addWidget(part)

    @property
    def ticked(self) -> list[str]:
        lines = (self.classes.item(index) for index in range(self.classes.count()))
        return [line.text() for line in lines if line.checkState() == Qt.CheckState.Checked]


def open_asking(parent: QWidget, folder: Path) -> Model | None:
    """Open a model's folder, and ask for its tumour classes if need be. Return None if the user does not say."""
    try:
        return load_model(folder)
    except ModelError as error:
        if error.need is not Need.TUMOUR_CLASSES:
            raise
        dialog = TumourClassesDialog(parent, read_config(folder).class_names)
        return load_model(folder, tumour_classes=dialog.ticked) if dialog.exec() and dialog.ticked else None


def choose_published(parent: QWidget) -> Model | None:
    """Let the user pick a model of the catalogue."""
    dialog = CatalogueDialog(parent)
    return open_asking(parent, dialog.chosen.folder) if dialog.exec() else None
