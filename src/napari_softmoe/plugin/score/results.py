"""The lower half of the Score widget: measures, verdict, extra layers, saving."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QFileDialog, QWidget

from napari_softmoe.core.geometry import world_to_slide
from napari_softmoe.core.words import capitalised
from napari_softmoe.heatmaps.findings import Findings, verdict_sentence
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.interop.qupath.objects import export_heatmap
from napari_softmoe.plugin.parts.controls import Line, Text, button, row, small_print, stack
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.active_slide import is_wanted, want
from napari_softmoe.plugin.view.layers import KEY, PROBABILITY, RANK, LayerData, heatmap_layers, quality_layer
from napari_softmoe.plugin.view.measures_panel import MeasuresPanel
from napari_softmoe.plugin.view.toolbar import toolbar_of

_STILL_MS = 1500
"""A heatmap that is filling is measured only once it has stood still for so long."""


def write_heatmap_file(heatmap: Heatmap, path: Path) -> None:
    """Write a heatmap in the format that the name asks for."""
    write = export_heatmap if path.suffix.lower() == ".geojson" else save_heatmap
    write(heatmap, path)


def _details(heatmap: Heatmap) -> str:
    numbers = capitalised(heatmap.verdict.numbers)
    return ". ".join(filter(None, [numbers, f"Outline from {heatmap.cutoff:.2f}", f"Model: {heatmap.info.title}."]))


def describe(heatmap: Heatmap, ticked: frozenset[str]) -> list[LayerData]:
    """Describe a heatmap's layers as the boxes ask for them. It takes a while, and needs no window."""
    extras = [quality_layer(heatmap)] if "quality" in ticked else []
    return [*heatmap_layers(heatmap, RANK if "rank" in ticked else PROBABILITY), *extras]


class ResultsPanel(QWidget):  # type: ignore[misc]
    """A view of the active heatmap. The owner's ``status`` goes before what is said of it."""

    def __init__(self, viewer: Any, status: Any) -> None:
        super().__init__()
        self.viewer = viewer
        toolbar = toolbar_of(viewer)
        self.active = toolbar.active
        self.heatmap: Heatmap | None = None
        self.verdict = Text()
        self.details = small_print("")
        self.measures = MeasuresPanel(toolbar, 150, self.verdict, self.details)
        self.measures.messages.put_first(status)
        self.notice = self.measures.notice
        self.cursor_value = Line()
        self.boxes = {
            "rank": QCheckBox("Rank", toolTip="Colour by rank on this slide, which makes every slide hot somewhere."),
            "lesions": QCheckBox("Lesions", toolTip="One colour for each lesion, with its area under the cursor."),
            "quality": QCheckBox("Quality flags", toolTip="Tiles with blur, folds, bubbles, marker or odd stain."),
        }
        for box in self.boxes.values():
            box.clicked.connect(self._restyle)
        tip = "Heatmaps are saved by themselves. This makes a copy where you choose."
        self.save_button = button("Save a copy…", partial(self._save, SUFFIX, "Heatmap"), tip)
        self.export_button = button("For QuPath…", partial(self._save, ".geojson", "QuPath objects"), "As GeoJSON.")
        self._controls = row(*self.boxes.values()), row(self.save_button, self.export_button)
        stack(self, self.measures, self.cursor_value, *self._controls, grows=self.measures)
        self._measuring = QTimer(self, singleShot=True, timeout=self._measure)
        viewer.cursor.events.position.connect(self._hover)
        self.active.changed.connect(self._follow)
        self._follow()

    @property
    def ticked(self) -> frozenset[str]:
        return frozenset(name for name, box in self.boxes.items() if box.isChecked())

    def display(self, heatmap: Heatmap) -> None:
        """Put a heatmap on the canvas."""
        ticked = self.ticked
        with self.active.arranging():
            canvas.put_heatmap(self.viewer, describe(heatmap, ticked))
            for layer in self.active.layers("lesions"):
                want(layer, "lesions" in ticked)

    def _restyle(self) -> None:
        if self.heatmap:
            self.display(self.heatmap)

    def _follow(self) -> None:
        heatmap = self.active.heatmap
        for controls in self._controls:
            controls.setEnabled(heatmap is not None)
        if heatmap:
            self.boxes["rank"].setChecked(self.active.top("probability").metadata[KEY].colours.shows == "rank")
            for role in ("lesions", "quality"):
                self.boxes[role].setChecked(any(map(is_wanted, self.active.layers(role))))
        if heatmap is not self.heatmap:
            self.heatmap = heatmap
            self.measures.clear()
            for text in (self.cursor_value, self.verdict, self.details):
                text.setText("")
            self._measuring.start(0 if heatmap and heatmap.finished else _STILL_MS)

    def showEvent(self, event: Any) -> None:
        """Behind another tab nothing is measured: teaching makes a new heatmap with every dab."""
        if self.measures.findings is None:
            self._measuring.start(0)

    def _measure(self) -> None:
        heatmap = self.heatmap
        slide = self.active.slide
        if heatmap:
            self.verdict.setText(verdict_sentence(heatmap))
            self.details.setText(_details(heatmap))
        if not self.isVisible():
            return
        if heatmap and slide:
            self.measures.measure(slide, partial(Findings.of, heatmap, slide))
        elif heatmap:
            self.measures.clear("Open this heatmap's slide to measure it.")

    def _hover(self, event: object) -> None:
        if self.heatmap:
            x, y = world_to_slide(self.viewer.cursor.position[-2:], self.heatmap.info.mpp)
            described = self.heatmap.describe(x, y)
            self.cursor_value.setText(described and f"Under the cursor: {described}")

    def _save(self, suffix: str, kind: str) -> None:
        heatmap = self.heatmap
        if heatmap is None:
            return
        name = QFileDialog.getSaveFileName(self, "Save", heatmap.info.slide + suffix, f"{kind} (*{suffix})")[0]
        if name:
            has_suffix = Path(name).suffix == Path(f"x{suffix}").suffix
            with self.notice.catching():
                write_heatmap_file(heatmap, Path(name if has_suffix else name + suffix))
