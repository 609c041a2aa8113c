"""Live overlap figures, with a layer of true positives, false positives and false negatives."""

from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.parts.controls import Notice, Panel, Text, row
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import find_layers, find_value
from napari_softmoe.plugin.view.region_layers import OUTCOMES, layer_regions, outcome_layer
from napari_softmoe.regions.regions import Regions
from napari_softmoe.reports.overlap import measure_overlap, outcome_areas


class OverlapPanel(QWidget):  # type: ignore[misc]
    """A view of one heatmap against one set of regions."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer, self.figures = viewer, Text()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(
            row(
                *(
                    Text(name, f"border-left: 10px solid {colour}; padding-left: 2px")
                    for name, colour in OUTCOMES.items()
                )
            )
        )
        layout.addWidget(self.figures)
        self.hide()

    def clear(self) -> None:
        self.hide()
        for layer in find_layers(self.viewer, "outcome"):
            self.viewer.layers.remove(layer)

    def compare(self, heatmap: Heatmap, regions: Regions) -> None:
        overlap = measure_overlap(heatmap, regions)
        shown = {name: "undefined" if value is None else f"{value:.2f}" for name, value in overlap.figures().items()}
        self.figures.setText(
            "Dice {dice}, IoU {iou} (grid ceiling {grid_ceiling_iou})\nRecall {recall}, precision {precision}\n".format(
                **shown
            )
            + f"Lesions found: {overlap.lesions_found} of {overlap.lesions}. False alarms: {overlap.false_alarms}.\n"
            f"Tumour outside scored cells: {overlap.tumor_outside_scored_mm2:.2f} mm²"
        )
        canvas.put(self.viewer, outcome_layer(heatmap, outcome_areas(heatmap, regions)))
        self.show()


class OverlapWidget(Panel):
    """Compares the open heatmap with any Shapes layer, as it is edited."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.shapes = ComboBox(choices=lambda _: [(s.name, s) for s in self.viewer.layers if hasattr(s, "shape_type")])
        self.panel, self.notice = OverlapPanel(self.viewer), Notice()
        self.hint = Text("Open a heatmap and an annotation file, or draw the tumour in a Shapes layer.")
        self._compared: object = None
        self.fill(row("Regions", self.shapes.native), self.hint, self.panel, self.notice)
        self.every(500, self._follow)

    def _follow(self) -> None:
        self.shapes.reset_choices()
        slide, layer = find_value(self.viewer, "slide"), self.shapes.value
        heatmap = find_value(self.viewer, "probability", slide and slide.fingerprint)
        state = None if layer is None else (heatmap, [shape.tobytes() for shape in layer.data], str(layer.features))
        if state == self._compared:
            return
        self._compared = state
        self.hint.setVisible(heatmap is None or layer is None)
        with self.notice.catching():
            if heatmap is None or layer is None:
                self.panel.clear()
            else:
                self.panel.compare(heatmap, layer_regions(layer, slide))
