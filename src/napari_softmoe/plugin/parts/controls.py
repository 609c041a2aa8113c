"""Small pieces that every widget is made of."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtGui import QImage, QKeySequence, QPixmap, QShortcut
from qtpy.QtWidgets import QDockWidget, QHBoxLayout, QLabel, QPushButton, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from napari_softmoe.errors import SoftMoEError

_REPEAT_GAP_MS = 10


class Text(QLabel):  # type: ignore[misc]
    """A label that wraps, and never takes a user's text for HTML."""

    def __init__(self, text: str = "", style: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        # A long path must not widen the dock.
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)
        self.setStyleSheet(style)
        self.setText(text)


class Notice(Text):
    """Where a widget shows what went wrong. It takes no room while all is well."""

    def __init__(self) -> None:
        super().__init__(style="background: #8c2f2f; color: white; padding: 6px; border-radius: 3px")
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.hide()

    def tell(self, problem: object = "") -> None:
        self.setText(str(problem))
        self.setVisible(bool(problem))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Clear the notice, and show any mistake that the block raises."""
        self.tell()
        try:
            yield
        except SoftMoEError as error:
            self.tell(error)

    def report(self, error: Exception) -> None:
        """Show a worker's error. One that is not the user's goes on to napari, with its traceback."""
        self.tell(error)
        if not isinstance(error, SoftMoEError):
            raise error


def heading(text: str) -> Text:
    return Text(text, "font-weight: bold; font-size: 15px")


def button(text: str, action: Callable[[], object], tip: str = "", *, checkable: bool = False) -> Any:
    """Return a button that never takes the keyboard, so that Space cannot press it again."""
    made = QPushButton(text)
    made.setToolTip(tip)
    made.setCheckable(checkable)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.setStyleSheet("QPushButton:checked { background: #2d7dd2; color: white }")
    made.clicked.connect(lambda: action())
    return made


class _Key(QObject):  # type: ignore[misc]
    """Clicks a button, unless its key is only being held.

    X11 and remote desktops repeat a key as a release and a press at the same moment, which Qt does not always notice.
    """

    def __init__(self, made: Any) -> None:
        super().__init__(made)
        self._released, self._repeating = 0, False

    def pressed(self) -> None:
        self.parent().window().windowHandle().installEventFilter(self)
        if not self._repeating:
            self.parent().click()

    def eventFilter(self, window: Any, event: Any) -> bool:
        # vispy keeps old mouse events, and PyQt may hand one over for a key event at its address: there is no `key()`.
        if event.type() == QEvent.Type.KeyRelease:
            self._released = event.timestamp()
        elif event.type() == QEvent.Type.ShortcutOverride:
            self._repeating = self._released > 0 and 0 <= event.timestamp() - self._released < _REPEAT_GAP_MS
        return False


def keyed_button(text: str, keys: str, action: Callable[[], object], tip: str = "", *, checkable: bool = False) -> Any:
    """Return a button that a key presses while it is visible. A held key counts once.

    Unlike napari's ``bind_key``, a Qt shortcut wins over the selected layer, where 2 moves and 3 deletes.
    """
    made = button(text, action, tip, checkable=checkable)
    # The second form is the key on the number pad.
    for sequence in (keys, f"Num+{keys}") if keys.isdigit() else (keys,):
        shortcut = QShortcut(QKeySequence(sequence), made)
        shortcut.setAutoRepeat(False)
        shortcut.activated.connect(_Key(made).pressed)
    return made


def narrow(box: Any) -> Any:
    """Keep a combo box from widening the dock to its longest item."""
    box.setSizeAdjustPolicy(box.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box


def pixmap(image: Image.Image) -> Any:
    return QPixmap.fromImage(QImage(image.tobytes(), *image.size, 3 * image.width, QImage.Format.Format_RGB888).copy())


def _packed(layout: Any, parts: tuple[Any, ...]) -> Any:
    holder = QWidget()
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for part in parts:
        layout.addWidget(QLabel(part) if isinstance(part, str) else part)
    return holder


def row(*parts: Any) -> Any:
    return _packed(QHBoxLayout(), parts)


def column(*parts: Any) -> Any:
    return _packed(QVBoxLayout(), parts)


class Panel(QScrollArea):  # type: ignore[misc]
    """A dock's content, which scrolls on a small screen instead of pushing the window off it."""

    def fill(self, *parts: Any, width: int = 300, stretch: bool = True) -> None:
        content = column(*parts)
        content.layout().setContentsMargins(6, 4, 6, 4)
        if stretch:
            content.layout().addStretch()
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setMinimumWidth(width)
        self.setFrameShape(QScrollArea.Shape.NoFrame)

    def event(self, event: Any) -> bool:
        # To Qt, a dock behind another tab is still visible, and its keys would go on grading and drawing.
        if event.type() == QEvent.Type.ParentChange and isinstance(dock := self.parent(), QDockWidget):
            dock.visibilityChanged.connect(self.widget().setVisible)
        return bool(super().event(event))

    def in_view(self) -> bool:
        return bool(self.widget().isVisible())

    def every(self, interval_ms: int, action: Callable[[], object]) -> None:
        """Look at the viewer now and then, while this panel is in view: layers change in too many ways to listen to."""
        QTimer(self, interval=interval_ms, timeout=lambda: self.in_view() and action()).start()


class OnClose(QObject):  # type: ignore[misc]
    """Calls back when a widget's dock or window is closed, which stops nothing by itself."""

    def __init__(self, widget: Any, action: Callable[[], object]) -> None:
        super().__init__(widget)
        self._action = action
        widget.installEventFilter(self)

    def eventFilter(self, widget: Any, event: Any) -> bool:
        undocked = event.type() == QEvent.Type.ParentChange and widget.parent() is None
        if event.type() == QEvent.Type.Show and widget.window() is not widget:
            widget.window().installEventFilter(self)
        if undocked or event.type() == QEvent.Type.Close:
            # After the window has had its say: napari may ask the user first.
            self._action()
        return False
