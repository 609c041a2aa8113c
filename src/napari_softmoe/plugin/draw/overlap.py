"""Live overlap figures, with a layer of true positives, false positives and false negatives."""

from functools import partial
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.controls import Notice, Text, narrow, row, stack
from napari_softmoe.plugin.parts.panel import OnClose, Panel
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.active_slide import active_slide_of
from napari_softmoe.plugin.view.layers import LayerData, find_layers, tag_of
from napari_softmoe.plugin.view.region_layers import OUTCOMES, layer_regions, outcome_layer
from napari_softmoe.regions.regions import Regions
from napari_softmoe.reports.statistics.overlap import measure_overlap, outcome_areas

ASSISTED = "This drawing began as a model's outline, so its overlap with a heatmap would mean nothing."
_HINT = "Open a heatmap and an annotation file, or draw the tumour in a Shapes layer."
_POLL_MS = 500
_FIGURES = (
    "Dice {dice}, IoU {iou}, recall {recall}, precision {precision}\n"
    "Lesions found: {overlap.lesions_found} of {overlap.lesions}. False alarms: {overlap.false_alarms}.\n"
    "Tumour outside scored tiles: {overlap.tumor_outside_scored_mm2:.2f} mm²"
)


def _measure(heatmap: Heatmap, regions: Regions) -> tuple[str, LayerData]:
    overlap = measure_overlap(heatmap, regions)
    ratios = {name: "–" if value is None else f"{value:.2f}" for name, value in overlap.figures().items()}
    return _FIGURES.format(overlap=overlap, **ratios), outcome_layer(heatmap, outcome_areas(heatmap, regions))


class OverlapPanel(QWidget):  # type: ignore[misc]
    """A view of one heatmap against one set of regions. Measuring never holds up the next stroke."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.figures = Text()
        self.notice = Notice()
        self._loader = Loader(self, self.notice.report)
        # Whoever clears it may be hearing of a change of layers, in the middle of which none may be removed.
        self._removing = QTimer(self, interval=0, singleShot=True, timeout=self._remove_layer)
        style = "border-left: 10px solid {}; padding-left: 2px; font-size: 11px"
        key = row(*(Text(name, style.format(colour)) for name, colour in OUTCOMES.items()))
        stack(self, key, self.figures, self.notice)
        self.hide()

    def clear(self) -> None:
        self._loader.forget()
        if not self.isHidden():
            self._removing.start()
        self.hide()

    def _remove_layer(self) -> None:
        canvas.remove(self.viewer, roles=["outcome"])

    def compare(self, heatmap: Heatmap, regions: Regions) -> None:
        """A drawing that began as a model's outline is not compared: the model would be measured against itself."""
        if regions.info.model_assisted:
            self.clear()
            return
        if self.isHidden():
            self.figures.setText("Measuring…")
        self.notice.tell()
        self.show()
        self._loader.request(partial(_measure, heatmap, regions), partial(self._show, heatmap))

    def _show(self, heatmap: Heatmap, measured: tuple[str, LayerData]) -> None:
        figures, layer = measured
        if active_slide_of(self.viewer).fingerprint == heatmap.info.fingerprint:
            self._removing.stop()
            self.figures.setText(figures)
            canvas.put(self.viewer, layer)


class OverlapWidget(Panel):
    """Compares the open heatmap with any Shapes layer, as it is edited."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.active = active_slide_of(napari_viewer)
        self.shapes = ComboBox(choices=self._shapes_layers)
        self.panel = OverlapPanel(self.viewer)
        self.notice = Notice()
        self.hint = Text(_HINT)
        self._compared: object = None
        self.fill(row("Regions", narrow(self.shapes.native)), self.hint, self.panel, self.notice)
        # A Shapes layer changes in too many ways to listen to.
        polling = QTimer(self, interval=_POLL_MS, timeout=self._follow)
        polling.start()
        self.view_changed.connect(self._follow)
        OnClose(self, polling.stop)

    def _shapes_layers(self, _: object) -> list[tuple[str, Any]]:
        """Offer none that belongs to another slide."""
        own = find_layers(self.viewer, fingerprint=self.active.fingerprint) + find_layers(self.viewer, fingerprint="")
        shapes = [layer for layer in self.viewer.layers if hasattr(layer, "shape_type")]
        return [(layer.name, layer) for layer in shapes if layer in own or tag_of(layer) is None]

    def _follow(self) -> None:
        if not self.in_view():
            self._compared = None
            self.panel.clear()
            return
        self.shapes.reset_choices()
        layer = self.shapes.value
        heatmap = self.active.heatmap
        state = None if layer is None else (heatmap, [shape.tobytes() for shape in layer.data], str(layer.features))
        if state == self._compared:
            return
        self._compared = state
        with self.notice.catching():
            if heatmap is None or layer is None:
                self.hint.setText(_HINT)
                self.panel.clear()
            else:
                regions = layer_regions(layer, self.active.slide)
                self.hint.setText(ASSISTED if regions.info.model_assisted else "")
                self.panel.compare(heatmap, regions)
