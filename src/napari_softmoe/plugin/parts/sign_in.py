"""The first page of grading and drawing: who you are, and what to do."""

from collections.abc import Callable, Sequence

from qtpy.QtWidgets import QComboBox, QVBoxLayout, QWidget

from napari_softmoe.errors import UsageError
from napari_softmoe.plugin.parts.controls import Notice, Text, button, heading, narrow


class SignIn(QWidget):  # type: ignore[misc]
    """Asks for a name. ``start`` gets it, and the page goes away unless that raises a mistake to show."""

    def __init__(
        self, title: str, known: Sequence[str], paragraphs: Sequence[str], start: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._start, self.notice = start, Notice()
        self.name = narrow(QComboBox(editable=True))
        self.name.addItems(known)
        self.name.setCurrentIndex(-1)  # never someone else's name by accident
        self.name.setCompleter(None)
        self.name.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.name.lineEdit().setPlaceholderText("Type or choose your name")
        self.name.lineEdit().returnPressed.connect(self.submit)
        self.start_button = button("Start", self.submit)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(10)
        for part in (heading(title), self.name, *map(Text, paragraphs), self.start_button, self.notice):
            layout.addWidget(part)

    def showEvent(self, event: object) -> None:
        self.name.setFocus()

    def submit(self) -> None:
        with self.notice.catching():
            if not (name := self.name.currentText().strip()):
                raise UsageError("Your name", "is missing", "Type it above; your work is saved under it.")
            if not self.isHidden():  # a combo box reports Enter twice
                self._start(name)
                self.hide()
