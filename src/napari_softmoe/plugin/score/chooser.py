"""The top of the Score widget: which slide, at which resolution, and which model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFileDialog, QGridLayout, QLabel, QWidget

from napari_softmoe.core.geometry import PLAUSIBLE_MPP
from napari_softmoe.models.folder import Model
from napari_softmoe.plugin.parts.catalogue import choose_model_folder, choose_published
from napari_softmoe.plugin.parts.controls import Notice, button, file_filter, narrow, without_wheel
from napari_softmoe.plugin.state.recent_models import recent_models, remember_model
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.active_slide import active_slide_of, set_mpp
from napari_softmoe.plugin.view.camera import fit_slide
from napari_softmoe.plugin.view.layers import HEATMAP_ROLES, KEY, find_layers
from napari_softmoe.slides.files import SUFFIXES
from napari_softmoe.slides.slide import check_mpp, open_slide

_MPP_DIGITS = 3
_DEPEND_ON_MPP = (*HEATMAP_ROLES, "tissue", "drawing", "experts", "outcome")


class Chooser(QWidget):  # type: ignore[misc]
    """It shows the `ActiveSlide`, so this list and napari's eye icons cannot disagree."""

    model_changed = Signal()

    def __init__(self, viewer: Any, notice: Notice) -> None:
        super().__init__()
        self.viewer = viewer
        self.active = active_slide_of(viewer)
        self._notice = notice
        self._models: list[Model] = []
        self.slides = narrow(QComboBox())
        self.models = narrow(QComboBox())
        self.mpp = without_wheel(QDoubleSpinBox(maximum=PLAUSIBLE_MPP[1], decimals=_MPP_DIGITS, singleStep=0.01))
        self.mpp.setSpecialValueText("unknown")
        self.mpp.setSuffix(" µm per pixel")
        self.mpp.setKeyboardTracking(False)
        self.mpp.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.open_button = button("Open…", self._choose_slide_file)
        tip = "Choose the folder of a trained model."
        self.model_button = button("Other…", partial(self._choose_model, choose_model_folder), tip)
        tip = "Other groups' models, to download."
        self.published_button = button("Published…", partial(self._choose_model, choose_published), tip)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.setColumnStretch(1, 1)
        lines = [
            (QLabel("Slide"), self.slides, self.open_button),
            (QLabel("Resolution"), self.mpp),
            (QLabel("Model"), self.models, self.model_button, self.published_button),
        ]
        for line, parts in enumerate(lines):
            for place, part in enumerate(parts):
                layout.addWidget(part, line, place)
        self._recall()
        self.slides.activated.connect(self._turn_to_slide)
        self.models.currentIndexChanged.connect(self.model_changed)
        self.models.activated.connect(lambda index: self.use_model(self._models[index]))
        self.mpp.valueChanged.connect(self._set_mpp)

    @property
    def model(self) -> Model:
        model: Model = self._models[self.models.currentIndex()]
        return model

    def use_model(self, model: Model) -> None:
        """Offer a model and choose it, also for the next time."""
        self._select(model)
        with self._notice.catching():
            remember_model(model)
            self._recalled = model.folder

    def _recall(self) -> None:
        for model in reversed(recent_models()):
            self._select(model)
        self._recalled = self.model.folder

    def follow_recent(self) -> None:
        """Turn to a model that has been chosen or taught in another panel since."""
        if recent_models()[0].folder != self._recalled:
            self._recall()

    def _select(self, model: Model) -> None:
        known = [(one.spec, one.folder) for one in self._models]
        identity = model.spec, model.folder
        if identity not in known:
            name_taken = any(one.name == model.name for one in self._models)
            self._models.append(model)
            known.append(identity)
            self.models.addItem(f"{model.name} ({model.folder})" if name_taken else model.name)
        self.models.setCurrentIndex(known.index(identity))

    def follow(self) -> None:
        """List the open slides and scenes, and show the active one."""
        names = {layer.metadata[KEY].fingerprint: layer.name for layer in find_layers(self.viewer, "slide")}
        listed = {self.slides.itemData(index): self.slides.itemText(index) for index in range(self.slides.count())}
        if listed != names:
            self.slides.clear()
            for fingerprint, name in names.items():
                self.slides.addItem(name, fingerprint)
        self.slides.setCurrentIndex(self.slides.findData(self.active.fingerprint))
        slide = self.active.slide
        mpp = round((slide and slide.mpp) or 0, _MPP_DIGITS)
        if mpp != self.mpp.value():  # setting it would wipe out what is being typed
            with QSignalBlocker(self.mpp):
                self.mpp.setValue(mpp)

    def _turn_to_slide(self, index: int) -> None:
        self.active.bring(self.slides.itemData(index))
        fit_slide(self.viewer)

    def other_scenes(self) -> int:
        """Count the open scenes that share the file of the active slide."""
        slide = self.active.slide
        opened = (layer.metadata[KEY].value for layer in find_layers(self.viewer, "slide"))
        return len({one.scene for one in opened if slide and one.path == slide.path and one.scene != slide.scene})

    def _set_mpp(self, value: float) -> None:
        layer = self.active.top("slide")
        if layer is None:
            return
        with self._notice.catching(), self.active.arranging():
            check_mpp(value or None)
            # What was computed at the old resolution would lie in the wrong place. It is saved, and offered again.
            canvas.remove(self.viewer, self.active.fingerprint, _DEPEND_ON_MPP)
            set_mpp(layer, value or None)
            fit_slide(self.viewer)
        self.follow()

    def _choose_slide_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a slide", filter=file_filter("Slides", SUFFIXES))[0]:
            with self._notice.catching():
                canvas.add_slide(self.viewer, open_slide(path))

    def _choose_model(self, dialog: Callable[[QWidget], Model | None]) -> None:
        with self._notice.catching():
            if model := dialog(self):
                self.use_model(model)

    def adopt_foreign_slides(self) -> None:
        """Reopen slides that napari's own reader has claimed: it knows neither their mpp nor their coarse levels."""
        for layer in list(self.viewer.layers):
            path = layer.source.path or ""
            if getattr(layer, "rgb", False) and KEY not in layer.metadata and path.lower().endswith(SUFFIXES):
                layer.metadata[KEY] = None
                with self._notice.catching():
                    slide = open_slide(path)
                    self.viewer.layers.remove(layer)
                    canvas.add_slide(self.viewer, slide)
