"""Labels, buttons and rows."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from qtpy.QtCore import QEvent, QObject, Qt, QUrl
from qtpy.QtGui import QColor, QDesktopServices, QIcon, QImage, QPainter, QPixmap
from qtpy.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.plugin.parts.messages import in_words

CHOSEN = "background: #1f6bc0; color: white"
"""The style of whatever is switched on. Like the boxes below, it is the same in the dark and the light theme."""
PROBLEM = "background: #8c2f2f; color: white; padding: 6px; border-radius: 3px"
CAUTION = "background: #ffdf9e; color: black; padding: 6px; border-radius: 3px"
PRIMARY = f"QPushButton {{ font-size: 16px; padding: 7px }} QPushButton:enabled {{ {CHOSEN} }}"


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


class Line(Text):
    """A label of one line, so that no text moves what lies under it. A long one loses its middle."""

    def __init__(self, text: str = "", style: str = "") -> None:
        super().__init__(text, style)
        self.setWordWrap(False)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.split("\n")))

    def paintEvent(self, event: Any) -> None:
        room = self.contentsRect()
        with QPainter(self) as painter:
            shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, room.width())
            painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, shown)


class Messages(QScrollArea):  # type: ignore[misc]
    """Room of a fixed height for text that comes and goes, so that no button moves. More than fits can be scrolled."""

    def __init__(self, height_px: int, *parts: Any, grows: Any = None) -> None:
        super().__init__(widgetResizable=True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFixedHeight(height_px)
        self.setWidget(column(*parts, grows=grows))
        self.widget().layout().addStretch()

    def put_first(self, part: Any) -> None:
        self.widget().layout().insertWidget(0, part)


class Notice(Text):
    """Where a widget shows what went wrong. It takes no room while all is well."""

    def __init__(self, style: str = PROBLEM) -> None:
        super().__init__(style=style)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.hide()

    def tell(self, problem: object = "") -> None:
        self.setText(in_words(problem) if isinstance(problem, SoftMoEError) else str(problem))
        self.setVisible(bool(problem))

    @contextmanager
    def catching(self, *, keep: bool = False) -> Iterator[None]:
        """Clear the notice, unless it is to ``keep`` what it says, and show any mistake that the block raises."""
        if not keep:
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


class Question(QWidget):  # type: ignore[misc]
    """Asks, inside a panel, before a step that cannot be taken back. No key answers it."""

    def __init__(self) -> None:
        super().__init__()
        self._actions: dict[bool, Callable[[], object]] = {}
        self.text = Text(style=CAUTION)
        self.yes = button("", lambda: self._answer(True))
        self.no = button("", lambda: self._answer(False))
        stack(self, self.text, row(self.yes, self.no))
        self.hide()

    def ask(
        self,
        text: str,
        yes: str,
        agreed: Callable[[], object],
        no: str = "Cancel",
        declined: Callable[[], object] = lambda: None,
    ) -> None:
        self.text.setText(text)
        self.yes.setText(yes.replace("&", "&&"))
        self.no.setText(no.replace("&", "&&"))
        self._actions = {True: agreed, False: declined}
        self.show()

    def _answer(self, agreed: bool) -> None:
        if not self.isHidden():
            self.hide()
            self._actions[agreed]()


def heading(text: str) -> Text:
    return Line(text, "font-weight: bold; font-size: 15px")


def small_print(text: str) -> Text:
    return Text(text, "font-size: 11px")


def button(text: str, action: Callable[[], object], tip: str = "", *, checkable: bool = False) -> Any:
    """Return a button that never takes the keyboard, so that Space cannot press it again."""
    made = QPushButton(text)
    made.setToolTip(tip)
    made.setCheckable(checkable)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.setStyleSheet(f"QPushButton:checked {{ {CHOSEN} }}")
    made.clicked.connect(lambda: action())
    return made


class _NoWheel(QObject):  # type: ignore[misc]
    def eventFilter(self, widget: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Wheel:
            event.ignore()  # so that the panel scrolls instead
            return True
        return False


def without_wheel(widget: Any) -> Any:
    """Keep a stray notch of the wheel from changing a box's value."""
    if widget.focusPolicy() == Qt.FocusPolicy.WheelFocus:
        widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    widget.installEventFilter(_NoWheel(widget))
    return widget


def keeping_room(widget: Any) -> Any:
    """Let a widget keep its place while it is hidden, so that its neighbours keep theirs."""
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)
    return widget


def slider(low: int, high: int, value: int, changed: Callable[[int], object], tip: str) -> Any:
    made = QSlider(Qt.Orientation.Horizontal, minimum=low, maximum=high, value=value, toolTip=tip)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.valueChanged.connect(changed)
    return without_wheel(made)


def narrow(box: Any) -> Any:
    """Keep a combo box from widening the dock to its longest item, and from turning with the wheel."""
    box.setSizeAdjustPolicy(box.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return without_wheel(box)


def qt_image(image: Image.Image) -> Any:
    rgba = image.convert("RGBA")
    return QImage(rgba.tobytes(), *rgba.size, 4 * rgba.width, QImage.Format.Format_RGBA8888).copy()


def pixmap(image: Image.Image) -> Any:
    return QPixmap.fromImage(qt_image(image))


def swatch(colour: str) -> Any:
    square = QPixmap(10, 10)
    square.fill(QColor(colour))
    return QIcon(square)


def file_filter(kind: str, suffixes: Iterable[str]) -> str:
    """Return what a file dialog takes to offer only these files."""
    return f"{kind} ({' '.join(f'*{suffix}' for suffix in suffixes)})"


def open_file(path: Path) -> None:
    """Show a file in the program that the system has for it."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))


def _pack(holder: Any, layout: Any, parts: tuple[Any, ...], grows: Any) -> Any:
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for part in parts:
        layout.addWidget(QLabel(part) if isinstance(part, str) else part, stretch=int(part is grows))
    return holder


def stack(holder: Any, *parts: Any, grows: Any = None) -> Any:
    """Lay parts out in a widget, one under another. Spare room goes to the one that ``grows``."""
    return _pack(holder, QVBoxLayout(), parts, grows)


def row(*parts: Any, grows: Any = None) -> Any:
    return _pack(QWidget(), QHBoxLayout(), parts, grows)


def equal_row(*parts: Any) -> Any:
    """Return a row whose parts are equally wide, whatever their text becomes."""
    made = row(*parts)
    for place, part in enumerate(parts):
        part.setSizePolicy(QSizePolicy.Policy.Ignored, part.sizePolicy().verticalPolicy())
        made.layout().setStretch(place, 1)
    return made


def column(*parts: Any, grows: Any = None) -> Any:
    return stack(QWidget(), *parts, grows=grows)
