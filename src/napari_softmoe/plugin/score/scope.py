"""What of a slide is scored: its tissue, which the user can correct, and a region of it."""

from typing import Any

import shapely
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_softmoe.core.geometry import placement
from napari_softmoe.plugin.parts.controls import Notice, button, row, stack
from napari_softmoe.plugin.state.scoring_queue import ScoringQueue
from napari_softmoe.plugin.state.slide_scoring import SlideScoring
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.active_slide import active_slide_of, is_wanted, want
from napari_softmoe.plugin.view.layers import KEY, Tag, tissue_layer
from napari_softmoe.plugin.view.shapes import drawn_polygons

_SAVE_AFTER_MS = 1000
_BRUSH_PX = 30


class Scope(QWidget):  # type: ignore[misc]
    """Both belong to the active slide, and stay with it."""

    def __init__(self, viewer: Any, queue: ScoringQueue, notice: Notice) -> None:
        super().__init__()
        self.viewer = viewer
        self.active = active_slide_of(viewer)
        self._queue = queue
        self._notice = notice
        self._scoring: SlideScoring | None = None
        self._layer: Any = None
        self._saving = QTimer(self, interval=_SAVE_AFTER_MS, singleShot=True, timeout=self.save_tissue)
        self.region_button = button("Draw a region", self._draw_region, "Drag a box on the slide, to score only that.")
        self.only_region = QCheckBox("Only the region")
        self.only_region.clicked.connect(self._limit)
        tip = "Show the tissue, to paint more or to use the layer's eraser. Corrections come back with the slide."
        self.tissue_button = button("Correct the tissue", self._paint_tissue, tip)
        self.reset_button = button("Reset it", self._reset_tissue, "Go back to the tissue as it was found.")
        stack(self, row(self.region_button, self.only_region), row(self.tissue_button, self.reset_button))
        self.setEnabled(False)

    def show_scoring(self, scoring: SlideScoring | None) -> None:
        self.save_tissue()
        self._scoring = scoring
        self._layer = None
        self.setEnabled(scoring is not None)
        if scoring:
            self._show_tissue(scoring)
        self.refresh()

    def refresh(self) -> None:
        self.only_region.setChecked(self._queue.only_region.get(self.active.fingerprint, False))

    def _show_tissue(self, scoring: SlideScoring) -> None:
        """This layer tints the slide, so it waits until it is asked for."""
        if self.active.layers("tissue"):
            self._add_tissue(scoring)

    def _add_tissue(self, scoring: SlideScoring) -> Any:
        self._layer = canvas.put(self.viewer, tissue_layer(self._queue.tissue(scoring), scoring.slide))
        self._layer.events.paint.connect(self._painted)
        return self._layer

    def _painted(self) -> None:
        self._saving.start()

    def save_tissue(self) -> None:
        """Save the corrections. The layer is held here, so they are saved even if it has just been removed."""
        if self._scoring and self._layer is not None:
            with self._notice.catching(keep=True):
                self._queue.correct_tissue(self._scoring, self._layer.data)

    def put_tissue_away(self) -> None:
        self.save_tissue()
        self._layer = None
        canvas.remove(self.viewer, self.active.fingerprint, ["tissue"])

    def _paint_tissue(self) -> None:
        if self._scoring:
            self.save_tissue()
            layer = self._add_tissue(self._scoring)
            want(layer, True)
            self.active.show_overlays(True)
            self.viewer.layers.selection.active = layer
            layer.brush_size = max(1, round(_BRUSH_PX / self.viewer.scene.camera.zoom / layer.scale[-1]))
            layer.mode = "paint"

    def _reset_tissue(self) -> None:
        if self._scoring:
            with self._notice.catching():
                self._queue.correct_tissue(self._scoring, self._scoring.tissue.mask)
                self._show_tissue(self._scoring)

    def _limit(self, limited: bool) -> None:
        self._queue.only_region[self.active.fingerprint] = limited
        self.refresh()

    def _draw_region(self) -> None:
        slide = self.active.slide
        if slide is None:
            return
        layer = self.active.top("drawing")
        if layer is None:
            layer = self.viewer.add_shapes(
                name=f"{slide.id} region to score",
                metadata={KEY: Tag("drawing", slide.fingerprint)},
                face_color="#1090ff20",
                edge_color="#1090ff",
                **placement(1, slide.mpp),
            )
        want(layer, True)
        self.active.show_overlays(True)
        self.viewer.layers.selection.active = layer
        layer.mode = "add_rectangle"
        self._limit(True)

    def drawn(self, mpp: float) -> shapely.Geometry:
        """Return the shapes that are drawn on this slide, in any layer."""
        own = [layer for role in ("drawing", "regions") for layer in self.active.layers(role) if is_wanted(layer)]
        others = [layer for layer in self.viewer.layers if layer.visible and layer not in own]
        layers = [layer for layer in (*own, *others) if hasattr(layer, "shape_type")]
        return shapely.union_all([area for layer in layers for area in drawn_polygons(layer, mpp)])
