"""Lists and tables."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QTableWidget

from napari_softmoe.plugin.parts.controls import CHOSEN


def plain_list() -> Any:
    """Return a list that takes neither the keyboard nor more room than it is given."""
    made = QListWidget(minimumHeight=48)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    made.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    made.setStyleSheet(f"QListWidget::item:selected {{ {CHOSEN} }}")
    return made


class CheckList(QListWidget):  # type: ignore[misc]
    """Lines of text, each with a box to tick."""

    def add(self, text: str, *, ticked: bool = False) -> None:
        QListWidgetItem(text, self).setCheckState(Qt.CheckState.Checked if ticked else Qt.CheckState.Unchecked)

    @property
    def ticked(self) -> list[str]:
        lines = map(self.item, range(self.count()))
        return [line.text() for line in lines if line.checkState() == Qt.CheckState.Checked]


def read_only_table(columns: Sequence[str]) -> Any:
    """Return an empty table in which a click selects a whole row."""
    made = QTableWidget(0, len(columns))
    made.setHorizontalHeaderLabels(columns)
    made.verticalHeader().hide()
    made.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
    made.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
    return made
