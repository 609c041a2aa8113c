"""The plain H&E beside the canvas. It has no camera of its own, so the two cannot drift apart."""

from functools import partial
from typing import Any

from PIL import Image
from qtpy.QtCore import QRectF
from qtpy.QtGui import QColor, QImage, QPainter
from qtpy.QtWidgets import QApplication, QSizePolicy, QWidget

from napari_softmoe.core.geometry import Box
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.controls import qt_image
from napari_softmoe.plugin.view.overlay_widget import OverlayWidget, pan


def _read(level_view: Any, box: Box) -> Any:
    return qt_image(Image.fromarray(level_view[box.slices()]))


class SideBySide(QWidget):  # type: ignore[misc]
    """Dragging or scrolling in it moves both halves."""

    def __init__(self, overlay: OverlayWidget) -> None:
        super().__init__()
        self._overlay = overlay
        self._image = QImage()
        self._covers = QRectF()
        self._source: object = None
        self._wanted: tuple[object, Box] | None = None
        self._dragged_from: Any = None
        # Parts that cannot be decoded are read as a colour, as on the canvas.
        self._loader = Loader(self, errored=lambda error: None)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        overlay.moved.connect(self._follow)
        overlay.active.changed.connect(self._follow)
        self.hide()

    def _follow(self) -> None:
        frame = self._overlay.frame()
        if not self.isVisible() or frame is None:
            self.update()
            return
        slide = frame.slide
        levels = self._overlay.active.top("slide").data
        if levels[0] is not self._source:
            self._source = levels[0]
            self._image = QImage()
        level = slide.level_for(frame.screen_px / self.devicePixelRatioF())
        downsample = slide.downsamples[level]
        view = frame.box
        box = Box(*(int(edge // downsample) for edge in (view.left, view.top, view.right, view.bottom)))
        box = Box(box.left, box.top, box.right + 1, box.bottom + 1).clip(slide.pyramid[level].box)
        if not box.empty and self._wanted != (levels[level], box):
            self._wanted = levels[level], box
            covers = QRectF(*(downsample * value for value in (box.left, box.top, box.width, box.height)))
            self._loader.request(partial(_read, levels[level], box), partial(self._show_part, covers))
        self.update()

    def _show_part(self, covers: Any, image: Any) -> None:
        self._image = image
        self._covers = covers
        self.update()

    def showEvent(self, event: Any) -> None:
        self._follow()

    def paintEvent(self, event: Any) -> None:
        frame = self._overlay.frame()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor.fromRgbF(*self._overlay.active.viewer.canvas.background_color))
            if frame:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.setTransform(frame.transform)
                painter.drawImage(self._covers, self._image)

    def mousePressEvent(self, event: Any) -> None:
        self._dragged_from = event.position()

    def mouseMoveEvent(self, event: Any) -> None:
        frame = self._overlay.frame()
        if frame and self._dragged_from is not None:
            pan(self._overlay.active.viewer, frame, self._dragged_from, event.position())
            self._dragged_from = event.position()

    def wheelEvent(self, event: Any) -> None:
        QApplication.sendEvent(self._overlay.parentWidget(), event)
