"""The whole slide in small: its heatmap, its regions, what has been viewed, and the part that is on screen."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from qtpy.QtCore import QRectF, Qt, QTimer
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QTransform
from qtpy.QtWidgets import QWidget
from skimage.measure import block_reduce

from napari_softmoe.core.geometry import Box, Grid
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.controls import qt_image
from napari_softmoe.plugin.view.areas import AreaPainter
from napari_softmoe.plugin.view.camera import fly_to, magnification, quarter_turns
from napari_softmoe.plugin.view.layers import KEY
from napari_softmoe.plugin.view.overlay_widget import Frame, OverlayWidget
from napari_softmoe.slides.slide import Slide

SIDE_PX = 180
_MARGIN_PX = 8
_REST_MS = 250
_ZOOMED_IN = 0.6
_POWERS = (1.9, 4.9)
_VEIL_ALPHA = np.array([95, 45, 0], np.uint8)
"""Over what has been viewed below the first of those magnifications, between them, and above the second."""
_thumbnails: weakref.WeakKeyDictionary[Slide, Image.Image] = weakref.WeakKeyDictionary()


def thumbnail(slide: Slide) -> Image.Image:
    """Read a slide for the overview. This also builds its coarse levels, so do it away from the window's thread."""
    if slide not in _thumbnails:
        downsample = max(slide.downsamples[-1], max(slide.width, slide.height) / (2 * SIDE_PX))
        image = Image.fromarray(slide.overview(downsample)[0])
        image.thumbnail((2 * SIDE_PX, 2 * SIDE_PX))
        _thumbnails[slide] = image
    return _thumbnails[slide]


def _share_in_view(frame: Frame) -> float:
    seen = frame.box.clip(frame.slide.pyramid[0].box)
    return 0.0 if seen.empty else seen.width * seen.height / (frame.slide.width * frame.slide.height)


class Trail:
    """The highest magnification at which each part of a slide has been viewed."""

    def __init__(self, slide: Slide) -> None:
        self.grid = Grid(slide.width, slide.height, max(slide.width, slide.height) / SIDE_PX)
        self.power = np.zeros(self.grid.shape, np.float32)

    def note(self, view: Box, power: float) -> None:
        tiles = self.grid.tiles_in(view)
        if not tiles.empty:
            seen = self.power[tiles.slices()]
            np.maximum(seen, power, out=seen)

    def veil(self) -> NDArray[np.uint8]:
        """Return RGBA that dims what has not been viewed closely."""
        rgba = np.zeros((*self.power.shape, 4), np.uint8)
        rgba[..., 3] = _VEIL_ALPHA[np.digitize(self.power, _POWERS)]
        return rgba


class Overview(QWidget):  # type: ignore[misc]
    """Click or drag in it to move the view.

    Unless it is given a place of its own, it lies in a corner of the canvas, and only while the view is zoomed in.
    """

    def __init__(self, overlay: OverlayWidget) -> None:
        super().__init__(overlay.parentWidget())
        self.areas = AreaPainter(line_px=1)
        self.trail: Trail | None = None
        self.wanted = True
        self._overlay = overlay
        self._holder: Any = None
        self._active = overlay.active
        self._slide: Slide | None = None
        self._trails: dict[tuple[str, str], Trail] = {}
        self._tissue = QImage()
        self._heat = QImage()
        self._heat_extent_px = (0.0, 0.0)
        self._heat_of: object = None
        # The canvas itself shows what is wrong with a slide that cannot be read.
        self._loader = Loader(self, errored=lambda error: None)
        self._resting = QTimer(self, interval=_REST_MS, singleShot=True, timeout=self._note_view)
        self.setToolTip("Click to go there. What you have viewed at 2x is brighter, and at 5x or more brightest.")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        overlay.moved.connect(self._moved)

    def place_in(self, holder: Any) -> None:
        self._holder = holder
        self.setParent(holder)

    def show_slide(self, slide: Slide | None, name: str) -> None:
        """Each ``name`` has a trail of its own: in a round, a shared one would give a repeated case away."""
        if slide is not self._slide:
            self._slide = slide
            self._tissue = QImage()
            self._loader.forget()
            self.trail = self._trails.setdefault((slide.fingerprint, name), Trail(slide)) if slide else None
            if slide:
                self._loader.request(lambda: thumbnail(slide), self._show_tissue)
        self._moved()

    def _show_tissue(self, picture: Image.Image) -> None:
        self._tissue = qt_image(picture)
        self.update()

    def _moved(self) -> None:
        on_screen = self._overlay.frame()
        if self._slide and on_screen:
            frame = self._frame(self._slide)
            self.resize(frame.width, frame.height)
            if self._holder:
                self.move(self._holder.rect().center() - self.rect().center())
            else:
                self.move(self._overlay.width() - frame.width - _MARGIN_PX, _MARGIN_PX)
            self._resting.start()
        zoomed_in = on_screen is not None and _share_in_view(on_screen) < _ZOOMED_IN
        self.setVisible(bool(self._slide and on_screen and self.wanted and (self._holder or zoomed_in)))
        self.update()

    def _note_view(self) -> None:
        frame = self._overlay.frame()
        if frame and self.trail:
            # Without a resolution, take the slide for a 20x scan.
            power = magnification(self._active.viewer) if frame.slide.mpp else 20 / frame.screen_px
            self.trail.note(frame.box, power)
            self.update()

    def _frame(self, slide: Slide) -> Frame:
        zoom = (self._holder.minimumWidth() if self._holder else SIDE_PX) / max(slide.width, slide.height)
        turned = QTransform.fromScale(zoom, zoom).rotate(90 * quarter_turns(self._active.viewer))
        extent = turned.mapRect(QRectF(0, 0, slide.width, slide.height))
        transform = turned * QTransform.fromTranslate(-extent.left(), -extent.top())
        return Frame(slide, transform, max(1, round(extent.width())), max(1, round(extent.height())))

    def _picture_heat(self, layer: Any) -> None:
        """Each pixel takes the highest value under it, so that a small focus stays visible."""
        tag = layer.metadata[KEY]
        if self._heat_of is not tag:
            block = -(-max(layer.data.shape) // SIDE_PX)
            peaks = block_reduce(np.nan_to_num(layer.data), block, np.max)
            rgba = layer.colormap.map(peaks.ravel()).reshape(*peaks.shape, 4)
            self._heat = qt_image(Image.fromarray((255 * rgba).astype(np.uint8)))
            pixel_px = block * tag.value.finest_px
            self._heat_extent_px = peaks.shape[1] * pixel_px, peaks.shape[0] * pixel_px
            self._heat_of = tag

    def paintEvent(self, event: Any) -> None:
        slide = self._slide
        if not slide or not self.trail:
            return
        frame = self._frame(slide)
        heat_layer = self._active.top("probability")
        on_screen = self._overlay.frame()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.fillRect(self.rect(), QColor("white"))
            painter.setTransform(frame.transform)
            whole = QRectF(0, 0, slide.width, slide.height)
            painter.drawImage(whole, self._tissue)
            painter.drawImage(whole, qt_image(Image.fromarray(self.trail.veil())))
            if heat_layer is not None and self._active.heatmap_in_view:
                self._picture_heat(heat_layer)
                painter.setOpacity(0.8)
                painter.drawImage(QRectF(0, 0, *self._heat_extent_px), self._heat)
                painter.setOpacity(1)
            painter.resetTransform()
            if self._active.overlays_shown:
                self.areas.paint(painter, frame, opacity=1)
            painter.setPen(QPen(QColor("#404040"), 1))
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
            view = on_screen.box.clip(slide.pyramid[0].box) if on_screen else None
            if view and not view.empty:
                painter.setPen(QPen(QColor("#1070ff"), 2))
                painter.drawRect(frame.transform.mapRect(QRectF(view.left, view.top, view.width, view.height)))

    def mousePressEvent(self, event: Any) -> None:
        if self._slide:
            at = self._frame(self._slide).to_slide(event.position())
            x, y = np.clip(at, 0, [self._slide.width, self._slide.height])
            fly_to(self._active.viewer, (x, y), self._slide.mpp)

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)

    def mouseReleaseEvent(self, event: Any) -> None:
        """Keep it from the canvas underneath, which saw no press."""
