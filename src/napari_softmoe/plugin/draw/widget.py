"""The Annotate widget: a lasso and its tools. Alone, it draws on the open slide."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtWidgets import QButtonGroup, QFileDialog, QInputDialog

from napari_softmoe.geometry import area_mm2
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.draw.lasso import Lasso
from napari_softmoe.plugin.draw.overlap import OverlapPanel
from napari_softmoe.plugin.parts.controls import (
    Notice,
    OnClose,
    Panel,
    Text,
    button,
    column,
    heading,
    keyed_button,
    row,
)
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import find_value
from napari_softmoe.plugin.view.region_layers import drawing_layers, hex_colour
from napari_softmoe.regions.editing import Drawing, Tool
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import DrawingStatus
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import RESEARCH_USE, data_folder
from napari_softmoe.study.annotating import STATUS_WORDS, open_drawing

TOOLS: dict[Tool | None, tuple[str, str, str | None, str]] = {
    "tumor": ("Tumour", "T", hex_colour("tumor"), "Draw around tumour."),
    "cut_out": ("Cut out", "X", "#000000", "Take an area out of the tumour."),
    "ignore": ("Ignore", "I", hex_colour("ignore"), "An area that is left out of every figure."),
    "reviewed": ("Reviewed area", "R", hex_colour("reviewed"), "If you checked only part of the slide: that part."),
    "erase": ("Erase", "E", "#000000", "Remove whatever is drawn inside the stroke."),
    None: ("Move", "M", None, "Drag to move the view. The right button does that with any tool."),
}
HOW = (
    "Hold the left button and draw around an area; every stroke is saved. "
    "Drag with the right button to move, and scroll to zoom."
)


class DrawForm(Panel):
    """What drawing in a study and outside one have in common. It is a view of a `Drawing`."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(viewer)
        self.drawing: Drawing | None = None
        self.heatmap: Heatmap | None = None
        self.lasso = Lasso(self.viewer, self.in_view, self._stroke)
        self._unsaved: Callable[[Drawing], None] | None = None
        self.title, self.state, self.notice, self.overlap = heading(""), Text(), Notice(), OverlapPanel(self.viewer)
        self.tools, group = {}, QButtonGroup(self)
        for tool, (name, key, _, tip) in TOOLS.items():
            self.tools[tool] = keyed_button(f"{name} ({key})", key, partial(self._choose, tool), tip, checkable=True)
            group.addButton(self.tools[tool])
        self.tools["tumor"].click()
        self.undo_button = keyed_button("Undo", "Ctrl+Z", lambda: self.change(Drawing.undo), "Ctrl+Z")
        self.redo_button = keyed_button("Redo", "Ctrl+Shift+Z", lambda: self.change(Drawing.redo), "Ctrl+Shift+Z")
        self.retry_button = button(
            "Save the stroke again", lambda: self._keep(self._unsaved) if self._unsaved else None
        )
        self.retry_button.hide()
        tools = list(self.tools.values())
        self.controls = column(
            *(row(*tools[start : start + 2]) for start in (0, 2, 4)),
            row(
                self.undo_button, self.redo_button, button("Import…", self._import, "From QuPath, ASAP or ImageScope.")
            ),
            self.state,
            row(
                keyed_button("Done (D)", "D", lambda: self._finish("done"), "All tumour is drawn."),
                keyed_button("No tumour (N)", "N", lambda: self._finish("no_tumor"), "You looked, and there is none."),
            ),
            self.notice,
            self.retry_button,
        )
        OnClose(self, self._close)

    def _choose(self, tool: Tool | None) -> None:
        self.tool, self.lasso.colour = tool, TOOLS[tool][2]

    def present(self, slide: Slide | None, drawing: Drawing | None) -> None:
        """Draw on a slide that is on the canvas."""
        self.lasso.slide, self.drawing, self.heatmap, self._unsaved = slide, drawing, None, None
        self.retry_button.hide()
        self.lasso.trace()  # adding its layer in mid-stroke would lose the start of the line
        self.refresh()

    def refresh(self) -> None:
        """Show what is on disk."""
        self.undo_button.setEnabled(bool(self.drawing and self.drawing.past))
        self.redo_button.setEnabled(bool(self.drawing and self.drawing.future))
        if not self.drawing or not self.heatmap:
            self.overlap.clear()
        if not self.drawing:
            self.state.setText("")
            return
        regions, info = self.drawing.regions, self.drawing.regions.info
        if self.heatmap:
            self.overlap.compare(self.heatmap, regions)
        for described in drawing_layers(regions):
            canvas.put(self.viewer, described, create=len(described[0]) > 0, on_top=True)
        area = regions.union("tumor").area
        size = f"{area_mm2(area, info.mpp):.3f} mm²" if info.mpp else f"{area:,.0f} px"
        status = STATUS_WORDS[info.status if self.drawing.path.exists() else None]
        self.state.setText(f"Tumour: {size}. This slide: {status}{', heatmap seen' * info.heatmap_seen}.")

    def change(self, action: Callable[[Drawing], object]) -> bool:
        """Change the drawing, and tell whether that was saved."""
        if self.drawing:
            with self.notice.catching():
                action(self.drawing)
                self.refresh()
                return True
        return False

    def _keep(self, stroke: Callable[[Drawing], None]) -> None:
        # A stroke that could not be saved stays on screen, to be tried again.
        self._unsaved = None if self.change(stroke) else stroke
        self.retry_button.setVisible(self._unsaved is not None)
        if self._unsaved is None:
            self.lasso.trace()

    def _stroke(self, outline: NDArray[np.float64]) -> None:
        if tool := self.tool:
            self._keep(lambda drawing: drawing.stroke(tool, outline))

    def _import(self) -> None:
        def add(drawing: Drawing) -> None:
            meanings, classes = ["tumor", "other", "ignore", "reviewed", "cut_out"], {}
            for name in read_regions(path).unmapped:
                # Qt takes the question for HTML if it starts with a tag; the word joiner prevents that.
                question = f"What is the class '{name}'?".replace("<", "<\u2060")
                classes[name], chosen = QInputDialog.getItem(self, "Import", question, meanings, editable=False)
                if not chosen:
                    return
            drawing.add(read_regions(path, classes))

        path, _ = QFileDialog.getOpenFileName(self, "Import regions", filter="Regions (*.geojson *.json *.gz *.xml)")
        if path:
            self.change(add)

    def _finish(self, status: DrawingStatus) -> None:
        if self.change(lambda drawing: drawing.finish(status)):
            self.finished()

    def finished(self) -> None:
        """Act on a slide that has been marked as done."""

    def _close(self) -> None:
        self.lasso.close()
        self.drawing = None


class AnnotateWidget(DrawForm):
    """Draws on whichever slide is open in napari, with no study."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._slide: Slide | None = None
        where = f"Drawings are kept in {data_folder('regions')}, and come back with their slide."
        export = button("Export for QuPath…", self._export)
        self.fill(
            self.title,
            Text(HOW),
            self.controls,
            self.overlap,
            export,
            Text(f"{where} {RESEARCH_USE}", "font-size: 11px"),
        )
        self.title.setText("Open a slide")
        self.every(300, self._follow)

    def _follow(self) -> None:
        if (slide := find_value(self.viewer, "slide")) is not self._slide:
            self._slide = slide
            self.title.setText(slide.id if slide else "Open a slide")
            self.present(None, None)
            with self.notice.catching():
                if slide:
                    self.present(slide, open_drawing(slide, data_folder("regions") / f"{slide.fingerprint}.geojson"))
        heatmap = find_value(self.viewer, "probability", slide.fingerprint) if slide else None
        if self.drawing and heatmap is not self.heatmap:
            self.heatmap = heatmap
            self.change(lambda drawing: drawing.saw_heatmap() if heatmap else None)

    def _export(self) -> None:
        if self.drawing:
            name = f"{self.drawing.regions.info.slide}.geojson"
            if path := QFileDialog.getSaveFileName(self, "Export", name, "GeoJSON (*.geojson)")[0]:
                self.change(lambda drawing: write_regions(drawing.regions, Path(path)))
