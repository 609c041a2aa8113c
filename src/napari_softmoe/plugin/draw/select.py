"""The Select tool: a click picks a region, and a drag moves one of its corners."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPen

from napari_softmoe.annotation.corners import Corners
from napari_softmoe.plugin.view.overlay_widget import Frame, Point, Tool, qt_polygon

_GRAB_PX = 9
_TOLERANCE_PX = 2.5
_CLICK_PX = 2
"""All three on screen."""


class Select(Tool):
    """``picked`` gets each click that is on no corner, and ``reshaped`` the area that a drag has made."""

    cursor = Qt.CursorShape.ArrowCursor

    def __init__(self, picked: Callable[[Point], object], reshaped: Callable[[shapely.MultiPolygon], object]) -> None:
        self._picked = picked
        self._reshaped = reshaped
        self._polygon: shapely.Polygon | None = None
        self._offered: tuple[float, Corners] | None = None
        self._held: tuple[Corners, int, Point] | None = None

    def offer(self, polygon: shapely.Polygon | None) -> None:
        """Show the corners of the region that is picked."""
        if polygon is not self._polygon:
            self._polygon = polygon
            self._offered = None
            self.cancel()

    def _corners(self, frame: Frame) -> Corners | None:
        if self._polygon is None:
            return None
        if self._offered is None or not np.isclose(self._offered[0], frame.screen_px):
            self._offered = frame.screen_px, Corners.of(self._polygon, _TOLERANCE_PX * frame.screen_px)
        return self._offered[1]

    def press(self, at: Point, frame: Frame) -> None:
        if corners := self._corners(frame):
            distances = np.hypot(*(corners.xy - at).T)
            if distances.min() <= _GRAB_PX * frame.screen_px:
                self._held = corners, int(distances.argmin()), at
                return
        self._picked(at)

    def release(self, at: Point, frame: Frame) -> None:
        held = self._held
        self.cancel()
        if held and np.hypot(*np.subtract(at, held[2])) > _CLICK_PX * frame.screen_px:
            self._reshaped(held[0].area(held[1], at))

    def cancel(self) -> None:
        self._held = None

    def paint(self, painter: Any, frame: Frame, pointer: Point | None) -> None:
        painter.setPen(QPen(QColor("black"), 1.2))
        if self._held and pointer:
            for ring in self._held[0].moved(self._held[1], pointer):
                painter.drawPolygon(frame.transform.map(qt_polygon(ring)))
        elif corners := self._corners(frame):
            painter.setBrush(QColor("white"))
            for corner in corners.xy.tolist():
                painter.drawEllipse(frame.to_screen(corner), 3.5, 3.5)
