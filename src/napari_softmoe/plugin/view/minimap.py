"""The whole slide in small, with the part that is on screen; and the legend of the colour scale."""

from typing import Any

import numpy as np
from PIL import Image
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter, QPen, QPixmap
from qtpy.QtWidgets import QWidget

from napari_softmoe.plugin.parts.controls import pixmap
from napari_softmoe.plugin.view import canvas
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.rounds import ColourScale

_SIDE_PX = 300


def thumbnail(slide: Slide) -> Image.Image:
    """Read a slide for the minimap. This also builds its coarse levels, so do it away from the window's thread."""
    image = Image.fromarray(slide.overview(max(slide.downsamples[-1], max(slide.width, slide.height) / _SIDE_PX))[0])
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    return image


class Minimap(QWidget):  # type: ignore[misc]
    """Click or drag in it to move the view."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer, self._image = viewer, QPixmap()
        self._slide: Slide | None = None
        self.setFixedHeight(130)
        self.setToolTip("Click to go there.")
        viewer.scene.camera.events.center.connect(self._moved)
        viewer.scene.camera.events.zoom.connect(self._moved)

    def _moved(self) -> None:
        self.update()

    def show_slide(self, slide: Slide | None, picture: Image.Image | None = None) -> None:
        self._slide = slide
        if picture:
            self._image = pixmap(picture)
        self.update()

    def _fit(self, slide: Slide) -> tuple[float, float]:
        """Return widget pixels per level-0 pixel, and the picture's left edge."""
        zoom = min(self.width() / slide.width, self.height() / slide.height)
        return zoom, (self.width() - zoom * slide.width) / 2

    def paintEvent(self, event: Any) -> None:
        if slide := self._slide:
            (zoom, left), view = self._fit(slide), canvas.visible_box(self.viewer, slide.mpp).clip(slide.pyramid[0].box)
            with QPainter(self) as painter:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.drawPixmap(QRectF(left, 0, zoom * slide.width, zoom * slide.height).toRect(), self._image)
                painter.setPen(QPen(QColor("#1070ff"), 2))
                if not view.empty:
                    painter.drawRect(
                        QRectF(left + zoom * view.left, zoom * view.top, zoom * view.width, zoom * view.height)
                    )

    def mousePressEvent(self, event: Any) -> None:
        if slide := self._slide:
            (zoom, left), at = self._fit(slide), event.position()
            x, y = np.clip([(at.x() - left) / zoom, at.y() / zoom], 0, [slide.width, slide.height])
            canvas.fly_to(self.viewer, (x, y), slide.mpp)

    mouseMoveEvent = mousePressEvent


class Legend(QWidget):  # type: ignore[misc]
    """The colour scale as it looks on pale tissue."""

    def __init__(self, colours: ColourScale) -> None:
        super().__init__()
        self._colours = colours
        self.setFixedHeight(20)

    def paintEvent(self, event: Any) -> None:
        ramp, rank = QLinearGradient(0, 0, self.width(), 0), self._colours.shows == "rank"
        for stop, (*rgb, alpha) in zip(self._colours.stops, self._colours.rgba, strict=True):
            ramp.setColorAt(stop, QColor.fromRgbF(*rgb, alpha * self._colours.opacity))
        words = ("lowest", "rank on this slide", "highest") if rank else ("0", "probability of cancer", "1")
        sides = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignHCenter, Qt.AlignmentFlag.AlignRight
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("#f0dce8"))
            painter.fillRect(self.rect(), ramp)
            painter.setPen(QColor("black"))
            for word, side in zip(words, sides, strict=True):
                painter.drawText(self.rect().adjusted(4, 0, -4, 0), side | Qt.AlignmentFlag.AlignVCenter, word)
