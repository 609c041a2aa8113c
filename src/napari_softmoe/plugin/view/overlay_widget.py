"""A transparent sheet over napari's canvas, on which tools are used and regions are painted.

Qt paints it without redrawing the slide under it, so a stroke follows the pen at once on any slide. What is on it is
no layer: no key of napari's can move or delete it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from qtpy.QtCore import QEvent, QPointF, Qt, Signal
from qtpy.QtGui import QPainter, QPolygonF, QTransform
from qtpy.QtWidgets import QWidget

from napari_softmoe.core.geometry import Box, world_to_slide
from napari_softmoe.plugin.view.active_slide import ActiveSlide
from napari_softmoe.plugin.view.camera import as_displayed
from napari_softmoe.slides.slide import Slide

Point = tuple[float, float]
"""A slide position, (x, y) in level-0 pixels."""


def qt_polygon(xy: ArrayLike) -> Any:
    return QPolygonF([QPointF(x, y) for x, y in np.asarray(xy, dtype=np.float64).tolist()])


@dataclass(frozen=True)
class Frame:
    """How a slide lies on a widget at one moment. ``transform`` maps slide positions to the widget's."""

    slide: Slide
    transform: Any
    width: int
    height: int

    @property
    def screen_px(self) -> float:
        """How many level-0 pixels one pixel of the screen covers."""
        return float(abs(self.transform.determinant()) ** -0.5)

    @property
    def box(self) -> Box:
        """The level-0 pixels in view."""
        corners = np.array([self.to_slide(QPointF(0, 0)), self.to_slide(QPointF(self.width, self.height))])
        edges: NDArray[np.int_] = np.r_[np.floor(corners.min(0)), np.ceil(corners.max(0))].astype(int)
        return Box(*edges.tolist())

    def to_slide(self, position: Any) -> Point:
        at = self.transform.inverted()[0].map(QPointF(position))
        return at.x(), at.y()

    def to_screen(self, point: Point) -> Any:
        return self.transform.map(QPointF(*point))


Painter = Callable[[Any, Frame], None]


class Tool:
    """What the left button, or a pen's tip, does on the overlay. Positions are the slide's, so the view may move."""

    cursor = Qt.CursorShape.CrossCursor

    def press(self, at: Point, frame: Frame) -> None: ...

    def drag(self, at: Point, frame: Frame) -> None: ...

    def release(self, at: Point, frame: Frame) -> None: ...

    def double_click(self, at: Point, frame: Frame) -> None:
        self.press(at, frame)

    def interrupt(self, at: Point, frame: Frame) -> None:
        """The button came up while the view was being moved, which says nothing of the shape being finished."""
        self.release(at, frame)

    def cancel(self) -> None:
        """Drop whatever is unfinished."""

    def paint(self, painter: Any, frame: Frame, pointer: Point | None) -> None:
        """Show what is unfinished. ``pointer`` is where the mouse is, if it is on the overlay."""


def pan(viewer: Any, frame: Frame, start: Any, end: Any) -> None:
    """Move the view so that what was at one screen position is at another."""
    moved = np.subtract(frame.to_slide(start), frame.to_slide(end)) * (frame.slide.mpp or 1.0)
    camera = viewer.scene.camera
    camera.center = (0, *(np.array(camera.center[-2:]) + as_displayed(viewer, moved[::-1])))


class OverlayWidget(QWidget):  # type: ignore[misc]
    """While a tool is in hand, the left button is the tool's and any other moves the view. The wheel always zooms."""

    tool_changed = Signal()
    moved = Signal()
    """The camera has moved, or the canvas has another size."""

    def __init__(self, canvas: Any, active: ActiveSlide) -> None:
        super().__init__(canvas)
        self.active = active
        self.painters: list[Painter] = []
        self._tools: list[Tool] = []
        self._pressed: Tool | None = None
        self._panning_from: Any = None
        self._pointer: Any = None
        self.setMouseTracking(True)
        self.setTabletTracking(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.setGeometry(canvas.rect())
        canvas.installEventFilter(self)
        camera = active.viewer.scene.camera
        for event in (
            camera.events.center,
            camera.events.zoom,
            camera.events.orientation,
            active.viewer.dims.events.order,
        ):
            event.connect(self._camera_moved)
        active.changed.connect(self.update)
        self._tools_changed()
        self.show()

    def _camera_moved(self) -> None:
        self.update()
        self.moved.emit()

    def eventFilter(self, canvas: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.setGeometry(canvas.rect())
            self.moved.emit()
        return False

    def frame(self) -> Frame | None:
        """Return how the slide lies on the canvas; None if none is in view, flat and alone."""
        viewer = self.active.viewer
        slide = self.active.slide
        if not slide or not self.active.slide_in_view or viewer.dims.ndisplay != 2 or viewer.canvas.grid.enabled:
            return None
        world = [viewer.canvas_to_world(position)[-2:] for position in ((0, 0), (0, 1), (1, 0))]
        origin, right, down = world_to_slide(world, slide.mpp)
        to_slide = QTransform(*(right - origin), *(down - origin), *origin)
        return Frame(slide, to_slide.inverted()[0], self.width(), self.height())

    @property
    def tool(self) -> Tool | None:
        return self._tools[-1] if self._tools else None

    def holds(self, tool: Tool) -> bool:
        """Tell whether a tool is in hand, or will be again when the ruler is put down."""
        return tool in self._tools

    def take(self, tool: Tool) -> None:
        """Put a tool in hand, until it is dropped or another is taken."""
        self._tools = [*(other for other in self._tools if other is not tool), tool]
        self._tools_changed()

    def drop(self, *tools: Tool) -> None:
        self._tools = [tool for tool in self._tools if tool not in tools]
        self._tools_changed()

    def _tools_changed(self) -> None:
        if self._pressed is not self.tool:
            self._pressed = None
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents, self.tool is None)
        if self.tool:
            self.setCursor(self.tool.cursor)
        self.update()
        self.tool_changed.emit()

    def paintEvent(self, event: Any) -> None:
        frame = self.frame()
        if frame is None:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for paint in self.painters:
                painter.save()
                paint(painter, frame)
                painter.restore()
            if self.tool:
                self.tool.paint(painter, frame, None if self._pointer is None else frame.to_slide(self._pointer))

    def _press(self, event: Any, *, double: bool = False) -> None:
        frame = self.frame()
        if event.button() != Qt.MouseButton.LeftButton:
            self._panning_from = event.position()
        elif frame and self.tool:
            self._pressed = self.tool
            action = self.tool.double_click if double else self.tool.press
            action(frame.to_slide(event.position()), frame)
        self.update()

    def _move(self, event: Any) -> None:
        frame = self.frame()
        self._pointer = event.position()
        if not event.buttons() & ~Qt.MouseButton.LeftButton:
            self._panning_from = None
        if frame and self._panning_from is not None:
            pan(self.active.viewer, frame, self._panning_from, self._pointer)
            self._panning_from = self._pointer
        elif frame and self._pressed and event.buttons():
            self._pressed.drag(frame.to_slide(self._pointer), frame)
        self.update()

    def _release(self, event: Any) -> None:
        frame = self.frame()
        tool = self._pressed
        if event.button() != Qt.MouseButton.LeftButton:
            self._panning_from = None
        elif frame and tool:
            self._pressed = None
            action = tool.release if self._panning_from is None else tool.interrupt
            action(frame.to_slide(event.position()), frame)
        self.update()

    def mousePressEvent(self, event: Any) -> None:
        self._press(event)

    def mouseDoubleClickEvent(self, event: Any) -> None:
        self._press(event, double=True)

    def mouseMoveEvent(self, event: Any) -> None:
        self._move(event)

    def mouseReleaseEvent(self, event: Any) -> None:
        self._release(event)

    def tabletEvent(self, event: Any) -> None:
        """A pen's tip is the left button, and the button on its side the right one."""
        actions = {QEvent.Type.TabletPress: self._press, QEvent.Type.TabletRelease: self._release}
        actions.get(event.type(), self._move)(event)
        event.accept()

    def leaveEvent(self, event: Any) -> None:
        self._pointer = None
        self.update()
