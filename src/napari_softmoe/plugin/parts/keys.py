"""Keys that press buttons, and the box in which keys are text."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QAbstractSpinBox, QApplication, QLineEdit, QPlainTextEdit, QTextEdit

from napari_softmoe.plugin.parts.controls import button

_REPEAT_GAP_MS = 10
_TAKE_TEXT = (QLineEdit, QAbstractSpinBox, QTextEdit, QPlainTextEdit)


class _Key(QObject):  # type: ignore[misc]
    """Calls back, unless its key is only being held.

    X11 and remote desktops repeat a key as a release and a press at the same moment, which Qt does not always notice.
    """

    def __init__(self, widget: Any, action: Callable[[], object]) -> None:
        super().__init__(widget)
        self._action = action
        self._released = 0
        self._repeating = False

    def pressed(self) -> None:
        self.parent().window().windowHandle().installEventFilter(self)
        if not self._repeating:
            self._action()

    def eventFilter(self, window: Any, event: Any) -> bool:
        # vispy keeps old mouse events, and PyQt may hand one over for a key event at its address: there is no `key()`.
        if event.type() == QEvent.Type.KeyRelease:
            self._released = event.timestamp()
        elif event.type() == QEvent.Type.ShortcutOverride:
            self._repeating = self._released > 0 and 0 <= event.timestamp() - self._released < _REPEAT_GAP_MS
        return False


def bind(widget: Any, keys: str, action: Callable[[], object], *, repeats: bool = False) -> None:
    """Let any of these keys, separated by spaces, act while a widget is visible.

    A held key counts once, unless it ``repeats``. Unlike napari's ``bind_key``, a Qt shortcut wins over the selected
    layer, where 2 moves and 3 deletes.
    """
    key = _Key(widget, action)
    for name in keys.split():
        # The second form is the key on the number pad.
        for sequence in (name, f"Num+{name}") if name.isdigit() else (name,):
            shortcut = QShortcut(QKeySequence(sequence), widget)
            shortcut.setAutoRepeat(repeats)
            shortcut.activated.connect(action if repeats else key.pressed)


def keyed_button(text: str, keys: str, action: Callable[[], object], tip: str = "", *, checkable: bool = False) -> Any:
    """Return a button that a key presses while it is visible."""
    made = button(text, action, tip, checkable=checkable)
    bind(made, keys, made.click)
    return made


class CommentBox(QLineEdit):  # type: ignore[misc]
    """A line of text that keeps the keyboard until Enter or Escape.

    The canvas takes the keyboard at any click or turn of the wheel, and the rest of a comment would then be grades.
    """

    ended = Signal()

    def __init__(self) -> None:
        super().__init__(placeholderText="Comment, then Enter", maxLength=2000)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setStyleSheet("QLineEdit:focus { border: 2px solid #1f6bc0 }")
        self._typing = False
        QApplication.instance().focusChanged.connect(self._focus_moved)

    def _focus_moved(self, _: Any, new: Any) -> None:
        if new is self:
            self._typing = True
        elif self._typing and new is not None and new.window() is self.window():
            if isinstance(new, _TAKE_TEXT) or not self.isVisible():
                self.end()
            else:
                self.setFocus()

    def keyPressEvent(self, event: Any) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Escape):
            self.end()
        else:
            super().keyPressEvent(event)

    def end(self) -> None:
        """Hand the keyboard back."""
        if self._typing:
            self._typing = False
            self.clearFocus()
            self.ended.emit()
