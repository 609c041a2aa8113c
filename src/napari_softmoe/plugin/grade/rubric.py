"""The grades as buttons, each with its rubric and a drawn example."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPixmap
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSizePolicy, QWidget

from napari_softmoe.grading.store import GRADE_KEYS, REASONS, RUBRIC, SHORT_REASONS, GradeName, Reason, grade_words
from napari_softmoe.grading.submission import Grade
from napari_softmoe.heatmaps.picture import colours
from napari_softmoe.plugin.parts.controls import CHOSEN, Text, column, row, stack
from napari_softmoe.plugin.parts.keys import keyed_button

_EXAMPLE_PX = (68, 44)
_SHARPNESS = 3
_TUMOUR = QRectF(12, 11, 26, 22)
_LIT = {
    "high": [_TUMOUR.adjusted(1.5, 1.5, -1.5, -1.5)],
    "moderate": [_TUMOUR.translated(8, 3)],
    "limited": [QRectF(44, 10, 15, 13), QRectF(33, 26, 14, 11)],
    "rightly_empty": [],
}
"""Where each example's heatmap lies on its section."""


def example(grade: str) -> Any:
    """Draw a section with a purple tumour, and a heatmap that deserves this grade."""
    picture = QPixmap(*(side * _SHARPNESS for side in _EXAMPLE_PX))
    picture.setDevicePixelRatio(_SHARPNESS)
    picture.fill(QColor("#f6f6f6"))
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor("#eab0cf"))
        painter.drawRoundedRect(QRectF(3, 3, 62, 38), 20, 16)
        if grade != "rightly_empty":
            painter.setBrush(QColor("#9a62ad"))
            painter.drawEllipse(_TUMOUR)
            painter.setBrush(QColor("#41206b"))
            for across, down in ((-7, -2), (-3, 5), (-2, -6), (1, 0), (5, 5), (6, -5), (9, 1), (-8, 4)):
                painter.drawEllipse(_TUMOUR.center() + QPointF(across, down), 1.8, 1.8)
        red, green, blue, _ = colours(0.8).tolist()
        painter.setBrush(QColor.fromRgbF(red, green, blue, 0.6))
        for place in _LIT[grade]:
            painter.drawEllipse(place)
    return picture


def _style_as_card(made: Any, title: str, rubric: str, grade: str) -> None:
    """A button's own text neither wraps nor takes two styles, so labels lie on it."""
    picture = QLabel(pixmap=example(grade))
    words = column(Text(title, "font-weight: bold"), Text(rubric, "font-size: 11px"))
    words.layout().setSpacing(0)
    layout = QHBoxLayout(made)
    layout.setContentsMargins(3, 3, 3, 3)
    layout.addWidget(picture)
    layout.addWidget(words, stretch=1)
    for part in (picture, words):
        part.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
    made.setText("")
    made.setAccessibleName(title)
    made.setStyleSheet(
        f"QPushButton {{ min-height: {_EXAMPLE_PX[1]}px }} QPushButton QWidget {{ background: transparent }}"
        "QPushButton:checked { background: rgba(31, 107, 192, 110); border: 2px solid #1f6bc0 }"
    )


class GradeButtons(QWidget):  # type: ignore[misc]
    """One button and key for each answer. The one that is saved looks pressed."""

    def __init__(self, rubric: dict[str, str], chosen: Callable[[GradeName, Reason], object]) -> None:
        super().__init__()
        rubric = RUBRIC | rubric  # a round that was drawn before an answer existed has no words for it
        self.by_key = {}
        for key, (grade, reason) in GRADE_KEYS.items():
            title = f"{key}  {SHORT_REASONS[reason] if reason else grade_words(grade)}"
            tip = f"Limited: {REASONS[reason]}." if reason else rubric[grade]
            made = keyed_button(title, key, partial(chosen, grade, reason), tip, checkable=True)
            if reason:
                made.setStyleSheet(f"QPushButton {{ font-size: 11px }} QPushButton:checked {{ {CHOSEN} }}")
            elif grade in _LIT:
                _style_as_card(made, title, rubric[grade], grade)
            self.by_key[key] = made
        high, moderate, limited, *reasons, empty, unassessable = self.by_key.values()
        because = QLabel("for:")
        because.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        stack(self, high, moderate, limited, row(because, *reasons), empty, unassessable)

    def show_saved(self, saved: Grade) -> None:
        for key, meaning in GRADE_KEYS.items():
            self.by_key[key].setChecked(meaning == (saved.grade, saved.reason))
