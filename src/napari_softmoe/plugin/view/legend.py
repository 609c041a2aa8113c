"""What the colours on the canvas mean, in a strip under it."""

from typing import Any

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter
from qtpy.QtWidgets import QWidget

from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.heatmaps.picture import STATUS_RGBA
from napari_softmoe.plugin.view.active_slide import ActiveSlide
from napari_softmoe.plugin.view.layers import FLAG_COLOURS, KEY, OUTLINE_COLOUR, STATUS_WORDS

_HEIGHT_PX = 22
_RAMP_PX = 90
_SWATCH_PX = 12
_GAP_PX = 6
_PALE_TISSUE = "#f0dce8"
_SCALE_WORDS = {"probability": "probability of cancer, 0 to 1", "rank": "rank on this slide, low to high"}


def _visible(active: ActiveSlide, role: str) -> Any:
    layer = active.top(role)
    return layer if layer is not None and layer.visible else None


def _ramp(layer: Any) -> Any:
    colours = layer.metadata[KEY].colours
    ramp = QLinearGradient(0, 0, 1, 0)
    ramp.setCoordinateMode(QLinearGradient.CoordinateMode.ObjectMode)
    for stop, (*rgb, alpha) in zip(colours.stops, colours.rgba, strict=True):
        ramp.setColorAt(stop, QColor.fromRgbF(*rgb, alpha * layer.opacity))
    return ramp


def legend_entries(active: ActiveSlide) -> dict[str, Any]:
    """Return the words for each colour, or scale of colours, that is on the canvas."""
    entries = {}
    if (fill := _visible(active, "probability")) is not None:
        entries[_SCALE_WORDS[fill.metadata[KEY].colours.shows]] = _ramp(fill)
    # Without its cutoff, which would tell a blind rater one model from another.
    if _visible(active, "outline") is not None:
        entries["outline"] = QColor(OUTLINE_COLOUR)
    status_layer = _visible(active, "status")
    for label, (status, words) in enumerate(STATUS_WORDS.items(), 1):
        if status_layer is not None and (status_layer.data == label).any():
            entries[words] = QColor.fromRgbF(*STATUS_RGBA[status])
    if _visible(active, "quality") is not None:
        entries |= {Flag.words(flag): QColor(colour) for flag, colour in FLAG_COLOURS.items()}
    return entries


class Legend(QWidget):  # type: ignore[misc]
    """It keeps its height while it is empty, so that the canvas does too."""

    def __init__(self, active: ActiveSlide) -> None:
        super().__init__()
        self._active = active
        self.setFixedHeight(_HEIGHT_PX)
        active.changed.connect(self.update)

    def paintEvent(self, event: Any) -> None:
        entries = legend_entries(self._active)
        swatches = [_SWATCH_PX if isinstance(colour, QColor) else _RAMP_PX for colour in entries.values()]
        texts = [self.fontMetrics().horizontalAdvance(words) + 3 * _GAP_PX for words in entries]
        left = _GAP_PX
        with QPainter(self) as painter:
            painter.scale(min(1, self.width() / (left + sum(swatches) + sum(texts))), 1)
            for (words, colour), swatch_px, text_px in zip(entries.items(), swatches, texts, strict=True):
                swatch = QRectF(left, (_HEIGHT_PX - _SWATCH_PX) / 2, swatch_px, _SWATCH_PX)
                painter.fillRect(swatch, QColor(_PALE_TISSUE))
                painter.fillRect(swatch, colour)
                room = QRectF(swatch.right() + _GAP_PX, 0, text_px, _HEIGHT_PX)
                painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, words)
                left += swatch_px + text_px
