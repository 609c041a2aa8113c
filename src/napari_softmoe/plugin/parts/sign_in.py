"""The first page of grading and drawing: who you are, and what to do."""

from collections.abc import Callable, Sequence
from functools import partial

from qtpy.QtWidgets import QComboBox, QSizePolicy, QWidget

from napari_softmoe.core.errors import UsageError
from napari_softmoe.plugin.parts.controls import (
    Messages,
    Notice,
    Question,
    Text,
    button,
    column,
    heading,
    narrow,
    stack,
)
from napari_softmoe.study.names import lookalike, usual_spelling

_MAX_BUTTONS = 6


class SignIn(QWidget):  # type: ignore[misc]
    """Asks for a name. ``start`` gets it, and the page goes away unless that raises a mistake to show."""

    def __init__(
        self, title: str, known: Sequence[str], paragraphs: Sequence[str], start: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._start = start
        self._known = list(known)
        self.notice = Notice()
        self.question = Question()
        self.name = narrow(QComboBox(editable=True))
        self.name.addItems(known)
        self.name.setCurrentIndex(-1)  # never someone else's name by accident
        self.name.setCompleter(None)
        self.name.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.name.lineEdit().setPlaceholderText("Type or choose your name")
        self.name.lineEdit().returnPressed.connect(self.submit)
        self.start_button = button("Start", self.submit)
        self.known_buttons = [
            button(f"Continue as {name}".replace("&", "&&"), partial(self._enter, name))
            for name in self._known[:_MAX_BUTTONS]
        ]
        for made in self.known_buttons:
            made.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        entry = (self.name, self.start_button, column(*self.known_buttons), Messages(90, self.question, self.notice))
        stack(self, heading(title), *entry, *map(Text, paragraphs))
        self.layout().setSpacing(10)

    def showEvent(self, event: object) -> None:
        self.name.setFocus()

    def submit(self) -> None:
        name = self.name.currentText().strip()
        similar = lookalike(name, self._known)
        if not name:
            self.notice.tell(UsageError("Your name", "is missing", "Type it above; your work is saved under it."))
        elif similar:
            self.question.ask(
                f"There is already work by {similar}. Is that you?",
                "Yes, that is me",
                partial(self._enter, similar),
                "No, I am new",
                partial(self._enter, name),
            )
        else:
            self._enter(usual_spelling(name, self._known))

    def _enter(self, name: str) -> None:
        if not self.isHidden():  # a combo box reports Enter twice
            with self.notice.catching():
                self._start(name)
                self.hide()
