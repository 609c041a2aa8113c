"""What the colours on the canvas mean, painted in its corner."""

from typing import Any

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient

from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.heatmaps.picture import STATUS_RGBA
from napari_softmoe.plugin.view.active_slide import ActiveSlide
from napari_softmoe.plugin.view.layers import FLAG_COLOURS, KEY, OUTLINE_COLOUR, STATUS_WORDS

_WIDTH_PX = 200
_LINE_PX = 17
_PAD_PX = 5
_MARGIN_PX = 8
_PALE_TISSUE = "#f0dce8"
_MIDDLE = Qt.AlignmentFlag.AlignVCenter
_SCALE_WORDS = {"probability": ("0", "probability of cancer", "1"), "rank": ("low", "rank on this slide", "high")}


def _visible(stage: ActiveSlide, role: str) -> Any:
    layer = stage.top(role)
    return layer if layer is not None and layer.visible else None


def legend_entries(stage: ActiveSlide) -> dict[str, Any]:
    """Return the words for each plain colour that is on the canvas."""
    entries = {}
    # Without its cutoff, which would tell a blind rater one model from another.
    if _visible(stage, "outline") is not None:
        entries["outline"] = QColor(OUTLINE_COLOUR)
    status_layer = _visible(stage, "status")
    for label, (status, words) in enumerate(STATUS_WORDS.items(), 1):
        if status_layer is not None and (status_layer.data == label).any():
            entries[words] = QColor.fromRgbF(*STATUS_RGBA[status])
    if _visible(stage, "quality") is not None:
        entries |= {Flag.words(flag): QColor(colour) for flag, colour in FLAG_COLOURS.items()}
    return entries


def _paint_scale(painter: Any, line: Any, layer: Any) -> None:
    """Paint the colour scale as it looks on pale tissue, with its words under it."""
    colours = layer.metadata[KEY].colours
    ramp = QLinearGradient(line.left(), 0, line.right(), 0)
    for stop, (*rgb, alpha) in zip(colours.stops, colours.rgba, strict=True):
        ramp.setColorAt(stop, QColor.fromRgbF(*rgb, alpha * layer.opacity))
    bar = line.adjusted(0, 2, 0, -2)
    painter.fillRect(bar, QColor(_PALE_TISSUE))
    painter.fillRect(bar, ramp)
    sides = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignHCenter, Qt.AlignmentFlag.AlignRight
    for word, side in zip(_SCALE_WORDS[colours.shows], sides, strict=True):
        painter.drawText(line.translated(0, _LINE_PX), side | _MIDDLE, word)


def paint_legend(painter: Any, stage: ActiveSlide, canvas_height: int) -> None:
    fill = _visible(stage, "probability")
    entries = legend_entries(stage)
    scale_lines = 0 if fill is None else 2
    if not scale_lines and not entries:
        return
    height = (scale_lines + len(entries)) * _LINE_PX + 2 * _PAD_PX
    card = QRectF(_MARGIN_PX, canvas_height - height - _MARGIN_PX, _WIDTH_PX, height)
    painter.fillRect(card, QColor(255, 255, 255, 225))
    painter.setPen(QColor("black"))
    font = painter.font()
    font.setPixelSize(12)
    painter.setFont(font)
    line = QRectF(card.left() + _PAD_PX, card.top() + _PAD_PX, _WIDTH_PX - 2 * _PAD_PX, _LINE_PX)
    if fill is not None:
        _paint_scale(painter, line, fill)
    for number, (words, colour) in enumerate(entries.items(), scale_lines):
        own = line.translated(0, number * _LINE_PX)
        painter.fillRect(QRectF(own.left(), own.top() + 3, 11, 11), colour)
        painter.drawText(own.adjusted(17, 0, 0, 0), _MIDDLE, words)
