"""Filled areas, painted on the overlay and in the overview."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import shapely
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QPixmap

from napari_softmoe.plugin.view.overlay_widget import Frame, qt_polygon

_FILL_ALPHA = 0.5
"""Of an area at full opacity: the tissue under a region must stay readable."""


@dataclass(frozen=True)
class Area:
    """A part of the slide and its looks."""

    geometry: shapely.Geometry
    colour: str
    filled: bool = True


def path_of(geometry: shapely.Geometry, tolerance_px: float = 0) -> Any:
    """Return polygons with their holes as a Qt path, without the corners that are too small to see."""
    path = QPainterPath()
    for ring in shapely.get_rings(shapely.get_parts(geometry)):
        simpler = shapely.simplify(ring, tolerance_px, preserve_topology=False)
        path.addPolygon(qt_polygon(shapely.get_coordinates(simpler)))
    return path


class AreaPainter:
    """Paints many areas. It keeps their picture until they or the view change, so a moving pen costs nothing."""

    def __init__(self, line_px: float = 1.6) -> None:
        self.areas: Sequence[Area] = ()
        self._line_px = line_px
        self._picture = QPixmap()
        self._pictured: tuple[object, ...] = ()
        self._octave = 0
        # By the geometry's id. Holding the geometry too keeps that id from passing to another.
        self._paths: dict[int, tuple[shapely.Geometry, Any]] = {}

    def show_areas(self, areas: Sequence[Area]) -> None:
        self.areas = areas
        self._pictured = ()
        present = {id(area.geometry) for area in areas}
        self._paths = {key: kept for key, kept in self._paths.items() if key in present}

    def paint(self, painter: Any, frame: Frame, opacity: float) -> None:
        if not self.areas:
            return
        ratio = painter.device().devicePixelRatioF()
        wanted = (frame.transform, frame.width, frame.height, opacity, ratio)
        if wanted != self._pictured:
            self._picture = QPixmap(round(frame.width * ratio), round(frame.height * ratio))
            self._picture.setDevicePixelRatio(ratio)
            self._picture.fill(Qt.GlobalColor.transparent)
            with QPainter(self._picture) as own:
                self._render(own, frame, opacity)
            self._pictured = wanted
        painter.drawPixmap(0, 0, self._picture)

    def _path(self, geometry: shapely.Geometry) -> Any:
        if id(geometry) not in self._paths:
            self._paths[id(geometry)] = geometry, path_of(geometry, 0.4 * 2.0**self._octave)
        return self._paths[id(geometry)][1]

    def _render(self, painter: Any, frame: Frame, opacity: float) -> None:
        octave = math.floor(math.log2(frame.screen_px))
        if octave != self._octave:
            self._octave = octave
            self._paths = {}
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setTransform(frame.transform)
        in_view = shapely.intersects(shapely.envelope([area.geometry for area in self.areas]), shapely.box(*frame.box))
        for area, shown in zip(self.areas, in_view, strict=True):
            if shown:
                pen = QPen(QColor(area.colour), self._line_px)
                pen.setCosmetic(True)
                fill = QColor(area.colour)
                fill.setAlphaF(_FILL_ALPHA * opacity if area.filled else 0)
                painter.setPen(pen)
                painter.setBrush(fill)
                painter.drawPath(self._path(area.geometry))
