"""The measures of a heatmap or a drawing: a sentence, the lesions with their pictures, and lines on the slide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import shapely
from PIL import Image
from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPen
from qtpy.QtWidgets import QCheckBox, QListWidgetItem, QWidget

from napari_softmoe.heatmaps.findings import Findings, in_mm
from napari_softmoe.heatmaps.picture import DIAMETER_RGB, MARGIN_RGB, TO_EDGE_RGB, close_up
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.controls import (
    CAUTION,
    Messages,
    Notice,
    Text,
    button,
    pixmap,
    row,
    stack,
)
from napari_softmoe.plugin.parts.lists import plain_list
from napari_softmoe.plugin.parts.panel import OnClose
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.plugin.view.camera import fly_around
from napari_softmoe.plugin.view.overlay_widget import Frame, qt_polygon
from napari_softmoe.plugin.view.toolbar import ViewToolbar
from napari_softmoe.plugin.view.tools import Brush, paint_length
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import MASK_MPP

MOST_LISTED = 50
_PICTURE_PX = 56
_PICTURES_AT_ONCE = 5
_BRUSH_PX = 44
_HOW_TO_MARK = "Paint over the edge that is the margin. Drag with the right button to move."


def _measured(slide: Slide, measure: Callable[[], Findings]) -> Findings:
    findings = autosave_of(slide.fingerprint).with_margin(measure())
    findings.paragraph()  # which works out all that the window will ask for
    return findings


class MeasuresPanel(QWidget):  # type: ignore[misc]
    """Measuring never holds up the window. ``messages`` of the owner share the room under the sentence."""

    changed = Signal()

    def __init__(self, toolbar: ViewToolbar, text_px: int, *messages: Any) -> None:
        super().__init__()
        self.findings: Findings | None = None
        self._toolbar = toolbar
        self._overlay = toolbar.overlay
        self._slide: Slide | None = None
        self._flown = False
        self.brush = Brush(self._mark, _BRUSH_PX)
        self.brush.colour = QColor(*MARGIN_RGB).name()
        self.sentence = Text(style="font-weight: bold")
        self.caution = Notice(CAUTION)
        self.notice = Notice()
        self.lesions = plain_list()
        self.lesions.setIconSize(QSize(_PICTURE_PX, _PICTURE_PX))
        self.lesions.clicked.connect(lambda clicked: self.go_to(clicked.row()))
        self.margin_button = button("Mark margin", self._update_brush, _HOW_TO_MARK, checkable=True)
        self.clear_button = button("Clear", self._clear_margin, "Measure to the whole edge again.")
        self.node = QCheckBox("Lymph node", toolTip="Give the size class of the longest area.")
        self.node.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.node.clicked.connect(self._describe)
        self.messages = Messages(text_px, self.notice, self.sentence, self.caution, *messages)
        controls = row(self.margin_button, self.clear_button, self.node)
        stack(self, self.messages, controls, self.lesions, grows=self.lesions)
        self._measurer = Loader(self, self._failed)
        # A slide that cannot be read shows that on the canvas.
        self._picture_loader = Loader(self, errored=lambda error: None)
        self._overlay.painters.append(self._paint)
        self._overlay.tool_changed.connect(self._tool_changed)
        OnClose(self, self._close)
        self.clear()

    @property
    def busy(self) -> bool:
        return self._measurer.busy or self._picture_loader.busy

    def clear(self, words: str = "") -> None:
        self._measurer.forget()
        self._slide = None
        self._overlay.drop(self.brush)
        self.notice.tell()
        self._show(None)
        self.sentence.setText(words)

    def measure(self, slide: Slide, measure: Callable[[], Findings]) -> None:
        """Show what a function finds on a slide. It is called away from the window's thread."""
        if slide is not self._slide:
            self.clear("Measuring…")
        self._slide = slide
        self._measurer.request(partial(_measured, slide, measure), self._show)

    def _failed(self, error: Exception) -> None:
        self.clear()
        self.notice.report(error)

    def _show(self, findings: Findings | None) -> None:
        self.findings = findings
        self._flown = False
        self._picture_loader.forget()
        self.lesions.clear()
        blank = QIcon(pixmap(Image.new("RGBA", (_PICTURE_PX, _PICTURE_PX))))
        for number, lesion in enumerate(findings.lesions[:MOST_LISTED] if findings else (), 1):
            size = f"{number}.  {in_mm(lesion.diameter_mm)} across, {in_mm(lesion.area_mm2, 'mm²')}"
            QListWidgetItem(blank, f"{size}\n{findings and findings.distance(lesion)}".strip(), self.lesions)
        self.lesions.setCurrentRow(0)
        for control in (self.margin_button, self.node):
            control.setEnabled(findings is not None)
        self.clear_button.setEnabled(bool(findings and findings.margin))
        self._describe()
        self._load_pictures(0)
        self._overlay.update()
        self.changed.emit()

    def _describe(self) -> None:
        findings = self.findings
        self.sentence.setText(findings.paragraph(node=self.node.isChecked()) if findings else "")
        cautions = list(findings.cautions) if findings else []
        if findings and len(findings.lesions) > MOST_LISTED:
            cautions.append(f"The list has the {MOST_LISTED} largest.")
        self.caution.tell(_HOW_TO_MARK if self.margin_button.isChecked() else " ".join(cautions))

    def _load_pictures(self, first: int) -> None:
        slide = self._slide
        lesions = self.findings.lesions[first : min(first + _PICTURES_AT_ONCE, MOST_LISTED)] if self.findings else []

        def show(pictures: list[Image.Image]) -> None:
            for place, picture in enumerate(pictures, first):
                icon = QIcon(pixmap(picture))
                icon.addPixmap(pixmap(picture), QIcon.Mode.Selected)  # or Qt would tint it
                self.lesions.item(place).setIcon(icon)
            self._load_pictures(first + len(pictures))

        if slide and lesions:
            self._picture_loader.request(lambda: [close_up(slide, one, 2 * _PICTURE_PX) for one in lesions], show)

    def step(self, by: int) -> None:
        """Go to the next lesion, or to the one before. The first step goes to the largest."""
        if count := self.lesions.count():
            self.go_to((self.lesions.currentRow() + by * self._flown) % count)

    def go_to(self, index: int) -> None:
        if self.findings:
            self._flown = True
            self.lesions.setCurrentRow(index)
            lesion = self.findings.lesions[index]
            self._toolbar.active.show_overlays(True)
            fly_around(self._toolbar.viewer, lesion.geometry.bounds, self.findings.measures.mpp)

    def _paint(self, painter: Any, frame: Frame) -> None:
        findings = self.findings
        if not (findings and frame.slide is self._slide and self.isVisible() and self._toolbar.active.overlays_shown):
            return
        if findings.margin:
            painter.setPen(QPen(QColor(*MARGIN_RGB), 5, cap=Qt.PenCapStyle.RoundCap))
            step = max(1, int(frame.screen_px * findings.measures.mpp / MASK_MPP))
            painter.drawPoints(frame.transform.map(qt_polygon(findings.margin.xy[::step])))
        if findings.lesions:
            lesion = findings.lesions[self.lesions.currentRow()]
            paint_length(painter, frame, lesion.diameter, in_mm(lesion.diameter_mm), QColor(*DIAMETER_RGB).name())
            if lesion.to_edge and lesion.to_edge_mm:
                colour = QColor(*TO_EDGE_RGB).name()
                paint_length(painter, frame, lesion.to_edge, findings.distance(lesion), colour, along=1.0)

    def _update_brush(self) -> None:
        if self.margin_button.isChecked():
            self._overlay.take(self.brush)
        else:
            self._overlay.drop(self.brush)

    def _tool_changed(self) -> None:
        self.margin_button.setChecked(self._overlay.tool is self.brush)
        if self.findings:
            self._describe()

    def hideEvent(self, event: Any) -> None:
        self._overlay.drop(self.brush)

    def showEvent(self, event: Any) -> None:
        self._overlay.update()

    def _mark(self, area: shapely.MultiPolygon) -> None:
        if self.findings and self._slide:
            with self.notice.catching():
                self.findings.to_margin(area)  # which refuses a stroke that misses the edge
                self._keep_margin(autosave_of(self._slide.fingerprint).margin() | area)

    def _clear_margin(self) -> None:
        with self.notice.catching():
            self._keep_margin(shapely.MultiPolygon())

    def _keep_margin(self, painted: shapely.Geometry) -> None:
        findings = self.findings
        if findings and self._slide:
            autosave_of(self._slide.fingerprint).keep_margin(painted, self._slide)
            self._toolbar.active.show_overlays(True)
            if not self._measurer.busy:  # a newer outline is on its way
                self.measure(self._slide, lambda: findings)

    def _close(self) -> None:
        self.clear()
        self._overlay.painters.remove(self._paint)
        self._overlay.tool_changed.disconnect(self._tool_changed)
