"""Tools for the overlay. Each hands an area of the slide to whoever made it, and knows nothing of what becomes of it.

A panel that wants a brush needs no more than this::

    brush = Brush(on_area)
    brush.colour = "#c80000"
    toolbar_of(viewer).overlay.take(brush)
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPen

from napari_softmoe.annotation.editing import enclosed, swept
from napari_softmoe.core.words import significant
from napari_softmoe.plugin.parts.controls import slider
from napari_softmoe.plugin.parts.keys import bind
from napari_softmoe.plugin.view.overlay_widget import Frame, OverlayWidget, Point, Tool, qt_polygon

_CLICK_PX = 6
"""On screen. A stroke that is smaller than this was a click."""
_THIN_PX = 3
_STRAIGHT = 0.15
"""A line whose ends are a distance apart must enclose this much of that distance squared."""
_BRUSH_ALPHA = 110
_BRUSH_PX = (4, 160)
_BRUSH_STEP = 1.3


def _line(painter: Any, points: Any, colour: str, style: Any = Qt.PenStyle.SolidLine) -> None:
    """Draw a line that shows on dark and on pale tissue."""
    for pen in (QPen(QColor("white"), 3.5), QPen(QColor(colour), 1.8, style)):
        painter.setPen(pen)
        painter.drawPolyline(points)


def paint_length(
    painter: Any, frame: Frame, ends: tuple[Point, Point], text: str, colour: str, along: float = 0.5
) -> None:
    """Draw a line between two slide positions, with a label that far ``along`` it and off to its side."""
    _line(painter, frame.transform.map(qt_polygon(ends)), colour)
    painter.setBrush(QColor(colour))
    start, end = map(frame.to_screen, ends)
    for tip in (start, end):
        painter.drawEllipse(tip, 2.0, 2.0)
    painter.setBrush(QColor("white"))
    label = QRectF(painter.fontMetrics().boundingRect(text)).adjusted(-6, -3, 6, 3)
    way = end - start
    length = max(math.hypot(way.x(), way.y()), 1e-9)
    aside = way / length if along == 1 else QPointF(way.y(), -way.x()) / length
    reach = (abs(aside.x()) * label.width() + abs(aside.y()) * label.height()) / 2 + 8
    label.moveCenter(start + way * along + aside * reach)
    if QRectF(0, 0, frame.width, frame.height).contains(start + way * along):
        label.moveLeft(min(max(label.left(), 2), frame.width - label.width() - 2))
        label.moveTop(min(max(label.top(), 2), frame.height - label.height() - 2))
    painter.drawRoundedRect(label, 3, 3)
    painter.drawText(label, Qt.AlignmentFlag.AlignCenter, text)


class Sketch(Tool):
    """A tool that gathers points and makes an area of them."""

    def __init__(self, finished: Callable[[shapely.MultiPolygon], object]) -> None:
        self.colour = "black"
        self.points: list[Point] = []
        self._finished = finished

    def cancel(self) -> None:
        self.points = []

    def _area(self, points: list[Point]) -> shapely.MultiPolygon:
        return enclosed(points)

    def finish(self) -> None:
        """Hand over what has been drawn so far."""
        points = self.points
        self.points = []
        if points:
            self._finished(self._area(points))

    def paint(self, painter: Any, frame: Frame, pointer: Point | None) -> None:
        if self.points:
            _line(painter, frame.transform.map(qt_polygon(self.points)), self.colour)


class Lasso(Sketch):
    """Hold the button and draw around an area. ``missed`` hears of a drag that went around nothing."""

    def __init__(self, finished: Callable[[shapely.MultiPolygon], object], missed: Callable[[], object]) -> None:
        super().__init__(finished)
        self._missed = missed

    def _is_sliver(self, frame: Frame) -> bool:
        """Tell a drag that was meant to move the view: it is nearly straight, or comes back the way it went."""
        hull = shapely.MultiPoint(self.points).convex_hull
        gap = math.dist(self.points[0], self.points[-1])
        return bool(hull.area <= max(_STRAIGHT * gap**2, hull.length / 2 * _THIN_PX * frame.screen_px))

    def press(self, at: Point, frame: Frame) -> None:
        self.points.append(at)

    def drag(self, at: Point, frame: Frame) -> None:
        if self.points:
            self.points.append(at)

    def release(self, at: Point, frame: Frame) -> None:
        self.drag(at, frame)
        if self.points and np.ptp(self.points, axis=0).max() < _CLICK_PX * frame.screen_px:
            self.cancel()
        elif self.points and self._is_sliver(frame):
            self.cancel()
            self._missed()
        self.finish()

    def interrupt(self, at: Point, frame: Frame) -> None:
        """The line stays open, and the next press continues it."""


class Polygon(Sketch):
    """Click each corner, and the last one twice or the first one again."""

    def _near(self, at: Point, corner: Point, frame: Frame) -> bool:
        return math.dist(at, corner) <= _CLICK_PX * frame.screen_px

    def press(self, at: Point, frame: Frame) -> None:
        # A pen sends no double clicks, so a second tap on the last corner closes the polygon too.
        if len(self.points) >= 3 and any(self._near(at, self.points[end], frame) for end in (0, -1)):
            self.finish()
        elif not self.points or not self._near(at, self.points[-1], frame):
            self.points.append(at)

    def double_click(self, at: Point, frame: Frame) -> None:
        if self.points:  # otherwise the first click has closed the polygon
            self.press(at, frame)

    def paint(self, painter: Any, frame: Frame, pointer: Point | None) -> None:
        super().paint(painter, frame, pointer)
        if self.points and pointer:
            closing = qt_polygon([self.points[-1], pointer, self.points[0]])
            _line(painter, frame.transform.map(closing), self.colour, Qt.PenStyle.DashLine)
        painter.setBrush(QColor("white"))
        for corner in self.points:
            painter.drawEllipse(frame.to_screen(corner), 3.0, 3.0)


class Brush(Sketch):
    """Paint with a round tip that is ``size_px`` wide on screen at any zoom. A click is a dab."""

    def __init__(self, finished: Callable[[shapely.MultiPolygon], object], size_px: int = 30) -> None:
        super().__init__(finished)
        self.size_px = size_px
        self._radius_px = 0.0

    def _area(self, points: list[Point]) -> shapely.MultiPolygon:
        return swept(points, self._radius_px)

    def press(self, at: Point, frame: Frame) -> None:
        self.points = [at]
        self._radius_px = self.size_px / 2 * frame.screen_px

    def drag(self, at: Point, frame: Frame) -> None:
        if not self.points:
            return
        self.points.append(at)
        if not math.isclose(self._radius_px, self.size_px / 2 * frame.screen_px, rel_tol=0.01):
            # The zoom or the size has changed in mid-stroke. What is painted keeps its width.
            self.finish()
            self.press(at, frame)

    def release(self, at: Point, frame: Frame) -> None:
        if self.points:
            self.points.append(at)
        self.finish()

    def paint(self, painter: Any, frame: Frame, pointer: Point | None) -> None:
        if self.points:
            ink = QColor(self.colour)
            ink.setAlpha(_BRUSH_ALPHA)
            width = 2 * self._radius_px / frame.screen_px
            painter.setPen(QPen(ink, width, cap=Qt.PenCapStyle.RoundCap, join=Qt.PenJoinStyle.RoundJoin))
            trail = frame.transform.map(qt_polygon(self.points))
            trail.append(trail.last() + QPointF(0.01, 0))  # so that a dab has a length, and shows
            painter.drawPolyline(trail)
        if pointer:
            for colour, radius in (("white", self.size_px / 2 + 1), (self.colour, self.size_px / 2)):
                painter.setPen(QPen(QColor(colour), 1.2))
                painter.drawEllipse(frame.to_screen(pointer), radius, radius)


def size_slider(overlay: OverlayWidget, *brushes: Brush) -> Any:
    """Return a slider for the size of some brushes. While it is visible, the keys [ and ] move it."""

    def resize(size_px: int) -> None:
        for brush in brushes:
            brush.size_px = size_px
        overlay.update()

    made = slider(*_BRUSH_PX, brushes[0].size_px, resize, "On screen, at any zoom. [ and ] change it.")
    bind(made, "[", lambda: made.setValue(round(made.value() / _BRUSH_STEP)))
    bind(made, "]", lambda: made.setValue(round(made.value() * _BRUSH_STEP)))
    return made


class Pointer(Tool):
    """Hands over where the user clicked."""

    def __init__(self, clicked: Callable[[Point, Frame], object]) -> None:
        self._clicked = clicked

    def press(self, at: Point, frame: Frame) -> None:
        self._clicked(at, frame)

    def double_click(self, at: Point, frame: Frame) -> None:
        """One click has been handed over already."""


class Ruler(Tool):
    """Drag from one place to another to see how far apart they are."""

    def __init__(self) -> None:
        self.ends: tuple[Point, Point] | None = None

    def press(self, at: Point, frame: Frame) -> None:
        self.ends = (at, at)

    def drag(self, at: Point, frame: Frame) -> None:
        if self.ends:
            self.ends = (self.ends[0], at)

    def release(self, at: Point, frame: Frame) -> None:
        self.drag(at, frame)

    def cancel(self) -> None:
        self.ends = None

    def reading(self, mpp: float | None) -> str:
        length_px = math.dist(*self.ends) if self.ends else 0.0
        if not mpp:
            return f"{length_px:,.0f} pixels"
        return f"{significant(length_px * mpp / 1000)} mm"

    def paint(self, painter: Any, frame: Frame, pointer: Point | None) -> None:
        if self.ends:
            paint_length(painter, frame, self.ends, self.reading(frame.slide.mpp), "black")
