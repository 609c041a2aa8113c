"""A dock's content, and knowing when it is in view and when it has gone."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer, Signal
from qtpy.QtWidgets import QDockWidget, QMenu, QScrollArea, QWidget

from napari_softmoe.plugin.parts.controls import stack


class _Content(QWidget):  # type: ignore[misc]
    toggled = Signal()

    def showEvent(self, event: Any) -> None:
        self.toggled.emit()

    def hideEvent(self, event: Any) -> None:
        self.toggled.emit()


class Panel(QScrollArea):  # type: ignore[misc]
    """A dock's content, which scrolls on a small screen instead of pushing the window off it."""

    view_changed = Signal()
    """The panel has come into view, or left it."""

    def fill(self, *parts: Any, width: int = 300, grows: Any = None) -> None:
        """Stack the parts. Spare height goes to the one that ``grows``, or under them all."""
        content = stack(_Content(), *parts, grows=grows)
        content.toggled.connect(self.view_changed)
        content.layout().setContentsMargins(6, 4, 6, 4)
        content.layout().addStretch(0 if grows else 1)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setMinimumWidth(width)
        self.setFrameShape(QScrollArea.Shape.NoFrame)

    def event(self, event: Any) -> bool:
        # To Qt, a dock behind another tab is still visible, and its keys would go on grading and drawing.
        if event.type() == QEvent.Type.ParentChange and isinstance(self.parent(), QDockWidget):
            self.parent().visibilityChanged.connect(self.widget().setVisible)
            # napari adds the plugin's name, and a row of such tabs reads "Score (…".
            self.parent().setWindowTitle(self.parent().windowTitle().partition(" (")[0])
        return bool(super().event(event))

    def in_view(self) -> bool:
        return self.widget() is not None and bool(self.widget().isVisible())


def show_dock(window: Any, name: str) -> None:
    """Bring one of our widgets to the front, and open it first if need be.

    The Plugins menu opens it, because that names a dock otherwise than Python does, and would later open a second.
    """

    def docks() -> list[Any]:
        return [widget.parent() for title, widget in window.dock_widgets.items() if title.startswith(f"{name} (")]

    if not docks():
        actions = (action for menu in window.plugins_menu.findChildren(QMenu) for action in menu.actions())
        next(action for action in actions if action.objectName() == f"napari-softmoe.{name.lower()}").trigger()
    for dock in docks():
        dock.show()
        QTimer.singleShot(0, dock.raise_)  # a new dock becomes a tab only then


def _outermost(widget: Any) -> Any:
    """Return the main window, even of a floating dock."""
    while widget.parentWidget() is not None:
        widget = widget.parentWidget()
    return widget


class OnClose(QObject):  # type: ignore[misc]
    """Calls back, once, when a widget's dock is removed or its window has closed, which stops nothing by itself."""

    def __init__(self, widget: Any, action: Callable[[], object]) -> None:
        super().__init__(widget)
        self._action: Callable[[], object] | None = action
        self._asked_to_close = False
        widget.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        kind = event.type()
        if kind == QEvent.Type.Show:
            _outermost(watched).installEventFilter(self)
        elif kind == QEvent.Type.ParentChange and watched is self.parent() and watched.parent() is None:
            self._closed()
        elif kind == QEvent.Type.Close:
            # napari may still ask the user, who may cancel. A window that does close is hidden next.
            self._asked_to_close = True
        elif kind == QEvent.Type.Hide and self._asked_to_close and watched.isWindow() and not event.spontaneous():
            self._closed()
        return False

    def _closed(self) -> None:
        action = self._action
        self._action = None
        if action:
            action()
