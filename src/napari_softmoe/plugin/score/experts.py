"""The Experts widget: the visible patches coloured by their leading expert, with each expert's load and patches."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image
from qtpy.QtWidgets import QLabel

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.geometry import Box
from napari_softmoe.models.folder import load_model
from napari_softmoe.plugin.parts.background import in_background
from napari_softmoe.plugin.parts.catalogue import choose_model_folder
from napari_softmoe.plugin.parts.controls import Notice, Text, button, column, pixmap, row
from napari_softmoe.plugin.parts.panel import Panel
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import visible_box
from napari_softmoe.plugin.view.layers import Tag, find_layers, labels_layer
from napari_softmoe.plugin.view.toolbar import toolbar_of
from napari_softmoe.slides.slide import Slide

if TYPE_CHECKING:
    from napari_softmoe.scoring.expert_map import ExpertMap, ExpertReader

_PATCH_PX = 42
_ABOUT = (
    "Colours show where patches are routed, not what the tissue is. Load is an expert's mean share of a patch. "
    "Colouring hides the heatmap; its eye in the layer list brings it back."
)


class ExpertsWidget(Panel):
    """A view of an `ExpertMap`."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.active = toolbar_of(napari_viewer).active
        self.model = load_model()
        self._reader: ExpertReader | None = None
        self.name = Text(f"Model: {self.model.name}")
        self.notice = Notice()
        self.rows = column()
        self.model_button = button("Other model…", self._open_model)
        self.show_button = button("Colour the visible patches", self._compute, "Zoom in on some tissue first.")
        self.fill(
            row(self.name, self.model_button),
            self.show_button,
            self.notice,
            self.rows,
            Text(_ABOUT),
        )

    def _open_model(self) -> None:
        with self.notice.catching():
            if model := choose_model_folder(self):
                self.model = model
                self.name.setText(f"Model: {self.model.name}")

    def _compute(self) -> None:
        def route(slide: Slide, view: Box) -> "ExpertMap":
            from napari_softmoe.scoring.expert_map import ExpertReader

            if self._reader is None or self._reader.model is not self.model:
                self._reader = ExpertReader(self.model)
            return self._reader.map(slide, view)

        with self.notice.catching():
            slide = self.active.slide
            if slide is None:
                raise UsageError("Experts", "are shown on a slide, and none is open", "Drop one on the window.")
            view = visible_box(self.viewer, slide.mpp)
            self.show_button.setEnabled(False)
            in_background(
                self,
                partial(route, slide, view),
                result=lambda found: self._show(slide, found),
                errored=self.notice.report,
                finished=lambda: self.show_button.setEnabled(True),
            )

    def _show(self, slide: Slide, found: "ExpertMap") -> None:
        if slide is not self.active.slide:
            return
        count = len(found.load)
        palette = colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"](np.linspace(0, 1, count))
        colours = dict(enumerate(map(to_hex, palette), 1))
        canvas.remove(self.viewer, roles=["experts"])
        for layer in find_layers(self.viewer, "probability", slide.fingerprint):
            layer.visible = False  # it would tint the experts' colours
        place = found.patch_px, slide.mpp, found.origin
        tag = Tag("experts", slide.fingerprint)
        canvas.put(self.viewer, labels_layer(f"{slide.id} experts", tag, found.leading, colours, *place, opacity=0.45))
        while old := self.rows.layout().takeAt(0):
            old.widget().deleteLater()
        for expert in np.argsort(-found.load).tolist():
            strip = QLabel()
            patches = Image.fromarray(np.hstack(found.typical[expert]))
            strip.setPixmap(pixmap(patches.resize((_PATCH_PX * len(found.typical[expert]), _PATCH_PX))))
            load = Text(
                f"{expert + 1}: {found.load[expert]:.0%}",
                f"border-left: 12px solid {colours[expert + 1]}; padding-left: 4px",
            )
            self.rows.layout().addWidget(row(load, strip))
