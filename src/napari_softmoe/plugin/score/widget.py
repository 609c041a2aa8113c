"""The Score widget: pick a slide and a model, press Score, and watch the heatmap fill."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely
from magicgui.widgets import CheckBox, ComboBox, Container, FloatSpinBox, PushButton
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QProgressBar

from napari_softmoe.geometry import PLAUSIBLE_MPP, placement
from napari_softmoe.models.folder import STARTER, Model, load_model
from napari_softmoe.plugin.parts.background import in_background, in_turns
from napari_softmoe.plugin.parts.controls import Notice, OnClose, Panel, Text, narrow, row
from napari_softmoe.plugin.score.results import ResultsPanel
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import KEY, Tag, find_layers, find_value, slide_layer, tissue_layer
from napari_softmoe.plugin.view.shapes import drawn_polygons
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import choose_engine
from napari_softmoe.scoring.session import Session
from napari_softmoe.slides.formats import SUFFIXES
from napari_softmoe.slides.slide import Slide, check_mpp, open_slide
from napari_softmoe.storage import RESEARCH_USE

_REFRESH_MS = 500  # repaints, not the model, are what stalls the window
_FIRST_CELLS_MS = 100
_EMPTY = "Drop a slide on the window, or press Open. File > Open Sample has a practice slide."
_NO_MPP = "This slide does not state its resolution. Type its mpp above: about 0.25 at 40x, 0.5 at 20x."


class ScoreWidget(Panel):
    """A view of a `Session`."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.session: Session | None = None
        self.running = False
        self._request: tuple[Slide, Model] | None = None
        self._scorer: Scorer | None = None
        self._models = {STARTER: load_model()}

        self.slide = ComboBox(label="Slide", choices=lambda _: [(s.name, s) for s in find_layers(self.viewer, "slide")])
        self.model = ComboBox(label="Model", choices=lambda _: list(self._models))
        self.mpp = FloatSpinBox(label="mpp", max=PLAUSIBLE_MPP[1], step=0.0001, tooltip="Micrometres per pixel.")
        self.mpp.native.setSpecialValueText("unknown")
        self.mpp.native.setKeyboardTracking(False)
        self.open_button = PushButton(text="Open slide…")
        self.model_button = PushButton(text="Other model…", tooltip="Choose the folder of a trained model.")
        self.region_button = PushButton(text="Draw a region", tooltip="Drag a box on the slide, to score only that.")
        self.only_region = CheckBox(text="Only the region")
        self.exclude_flagged = CheckBox(
            text="Leave flagged cells out of the verdict",
            tooltip="Cells with a quality flag. The heatmap records this.",
        )
        self.score_button = PushButton(text="Score", enabled=False, tooltip="What is on screen is scored first.")
        self.cancel_button = PushButton(text="Cancel", enabled=False, tooltip="Stop, and keep what is scored.")
        self.progress = QProgressBar(visible=False)  # magicgui's own runs the event loop at every change
        self.status, self.notice, self.results = Text(_EMPTY), Notice(), ResultsPanel(self.viewer)
        self._form = Container(widgets=[self.slide, self.mpp, self.model])
        self._form.margins = (0, 0, 0, 0)
        for box in (self.slide.native, self.model.native):
            narrow(box)
        self.fill(
            self._form.native,
            row(self.open_button.native, self.model_button.native),
            row(self.region_button.native, self.only_region.native),
            self.exclude_flagged.native,
            self.status,
            row(self.score_button.native, self.cancel_button.native),
            self.progress,
            self.notice,
            self.results,
            Text(RESEARCH_USE, "font-size: 11px"),
        )

        self._refreshing = QTimer(self, timeout=self._refresh)
        # Deferred, so that a reader has added all its layers by then.
        self._syncing = QTimer(self, interval=0, singleShot=True, timeout=self._sync)
        for signal, action in (
            (self.slide.changed, self._sync_soon),
            (self.model.changed, self._sync_soon),
            (self.mpp.changed, self._set_mpp),
            (self.open_button.clicked, self._open_slide),
            (self.model_button.clicked, self._open_model),
            (self.region_button.clicked, self._draw_region),
            (self.exclude_flagged.changed, self._set_exclusion),
            (self.score_button.clicked, self._score),
            (self.cancel_button.clicked, self._cancel),
        ):
            signal.connect(action)
        self.viewer.layers.events.inserted.connect(self._layer_added)
        self.viewer.layers.events.removed.connect(self._layer_removed)
        OnClose(self, self._close)
        self._sync_soon()

    @property
    def _slide(self) -> Slide | None:
        return self.slide.value.metadata[KEY].value if self.slide.value is not None else None

    def _sync_soon(self) -> None:
        self._syncing.start()

    def _layer_added(self, event: Any) -> None:
        self.slide.reset_choices()
        if event.value in self.slide.choices:
            self.slide.value = event.value
        self._sync_soon()

    def _layer_removed(self, event: Any) -> None:
        if self.session and not find_layers(self.viewer, "probability", self.session.info.fingerprint):
            self._cancel()
        self.slide.reset_choices()
        self._sync_soon()

    def _adopt_foreign_slides(self) -> None:
        """Reopen slides that napari's own reader has claimed: it knows neither their mpp nor their coarse levels."""
        for layer in list(self.viewer.layers):
            path = layer.source.path or ""
            if getattr(layer, "rgb", False) and KEY not in layer.metadata and path.lower().endswith(SUFFIXES):
                layer.metadata[KEY] = None
                with self.notice.catching():
                    described = slide_layer(open_slide(path))
                    self.viewer.layers.remove(layer)
                    canvas.put(self.viewer, described)
                    self.viewer.fit_to_view()

    def _sync(self) -> None:
        """Bring the session in line with the slide, mpp and model that are chosen now."""
        self._adopt_foreign_slides()
        slide, model = self._slide, self._models[self.model.value]
        self.results.show_heatmap(find_value(self.viewer, "probability", slide.fingerprint) if slide else None)
        request = (slide, model) if slide else None
        if request == self._request:
            return
        self._cancel()
        self._request, self.session = request, None
        self._set_running(False)
        self.notice.tell("\n".join(slide.warnings) if slide else "")
        with self.mpp.changed.blocked():
            self.mpp.value = (slide and slide.mpp) or 0
        if slide is None:
            self.status.setText(_EMPTY)
            return
        canvas.show_only(self.viewer, slide.fingerprint)
        self.status.setText("Finding tissue…" if slide.mpp else _NO_MPP)
        if slide.mpp:
            self._prepare(slide, model)

    def _prepare(self, slide: Slide, model: Model) -> None:
        request = self._request

        def prepare() -> Generator[Session]:
            if self._scorer is None or self._scorer.model is not model:
                self._scorer = Scorer(model, choose_engine())
            yield (session := Session(slide, self._scorer))
            session.warm_up()
            yield session

        def failed(error: Exception) -> None:
            if self._request is request:
                self.status.setText("")
                self.notice.report(error)

        def prepared(session: Session) -> None:
            if self._request is request:
                self._ready(session)

        in_background(self, prepare, result=prepared, errored=failed)

    def _ready(self, session: Session) -> None:
        if self.session is not session:
            self.session = session
            for old in find_layers(self.viewer, "tissue", session.info.fingerprint):
                self.viewer.layers.remove(old)
            layer = canvas.put(self.viewer, tissue_layer(session.tissue, session.slide))
            layer.visible = self.results.heatmap is None
            if self.results.heatmap:
                session.plan(None, None, self.results.heatmap, exclude_flagged=self.exclude_flagged.value)
                canvas.select_heatmap(self.viewer, session.info.fingerprint)
        if not self.running:
            self._set_running(False)
            if session.per_second is None:
                self.status.setText(f"{session.summary()} Loading the model; the first time takes a minute.")

    def _set_running(self, running: bool) -> None:
        session, self.running = self.session, running
        self.score_button.enabled = session is not None and not running
        self.score_button.text = "Continue" if session and not running and session.can_continue else "Score"
        self.cancel_button.enabled = running
        self.progress.setVisible(running)
        if session:
            self.status.setText(session.summary())
        self._refreshing.stop()

    def _set_mpp(self) -> None:
        if slide := self._slide:
            with self.notice.catching():
                check_mpp(self.mpp.value or None)
                # Whatever was computed at the old resolution would lie in the wrong place.
                canvas.remove(self.viewer, slide.fingerprint, keep=("slide",))
                canvas.set_mpp(self.slide.value, self.mpp.value or None)
                self.viewer.fit_to_view(layers=[self.slide.value])
                self._sync_soon()

    def _open_slide(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        if path := QFileDialog.getOpenFileName(self, "Open a slide", filter=f"Slides ({patterns})")[0]:
            with self.notice.catching():
                layer = canvas.put(self.viewer, slide_layer(open_slide(path)))
                self.slide.value = layer
                self.viewer.fit_to_view(layers=[layer])

    def _open_model(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a model's folder"):
            with self.notice.catching():
                self.use_model(load_model(Path(folder)))

    def use_model(self, model: Model) -> None:
        """Offer a model, and choose it."""
        taken = self._models.get(model.name, model).folder != model.folder
        self._models[name := f"{model.name} ({model.folder})" if taken else model.name] = model
        self.model.reset_choices()
        self.model.value = name
        self._sync_soon()

    def _draw_region(self) -> None:
        if slide := self._slide:
            layers = find_layers(self.viewer, "drawing", slide.fingerprint)
            layer = (
                layers[0]
                if layers
                else self.viewer.add_shapes(
                    name="region to score",
                    metadata={KEY: Tag("drawing", slide.fingerprint)},
                    face_color="#1090ff20",
                    edge_color="#1090ff",
                    edge_width=2 / self.viewer.scene.camera.zoom / (slide.mpp or 1),
                    **placement(1, slide.mpp),
                )
            )
            self.viewer.layers.selection.active = layer
            layer.mode, self.only_region.value = "add_rectangle", True

    def _set_exclusion(self) -> None:
        if self.session:
            self.session.run.info = self.session.run.info.model_copy(
                update={"exclude_flagged": self.exclude_flagged.value}
            )
        if heatmap := self.results.heatmap:
            info = heatmap.info.model_copy(update={"exclude_flagged": self.exclude_flagged.value})
            self.results.display(replace(heatmap, info=info), create=False)

    def _score(self) -> None:
        if (session := self.session) is None:
            return
        with self.notice.catching():
            info, region = session.info, None
            if self.only_region.value:
                drawn = [layer for layer in self.viewer.layers if hasattr(layer, "shape_type") and layer.visible]
                region = shapely.union_all([area for layer in drawn for area in drawn_polygons(layer, info.mpp)])
            tissue = find_layers(self.viewer, "tissue", info.fingerprint)
            mask = tissue[-1].data if tissue else None
            session.plan(mask, region, self.results.heatmap, exclude_flagged=self.exclude_flagged.value)
            for layer in tissue:
                layer.visible = False
            self._set_running(True)
            in_turns(self, self._start(session))

    def _start(self, session: Session) -> Generator[None]:
        for _ in canvas.heatmap_steps(self.viewer, session.run.snapshot(), self.results.style_box.currentText()):
            yield
            if session is not self.session:
                return
        self._refresh()
        self._refreshing.start()
        in_background(self, session.score, finished=lambda: self._finished(session), errored=self.notice.report)

    def _refresh(self) -> None:
        if session := self.session:
            self._refreshing.setInterval(_REFRESH_MS if session.done else _FIRST_CELLS_MS)
            session.look_at(canvas.visible_box(self.viewer, session.info.mpp))
            self.progress.setValue(100 * session.done // max(1, session.wanted))
            self.status.setText(session.summary())
            self.results.display(session.run.snapshot(), create=False)

    def _finished(self, session: Session) -> None:
        if session is self.session:
            self._refresh()
            self._set_running(False)

    def _cancel(self) -> None:
        if self.session:
            self.session.cancel()

    def _close(self) -> None:
        self._cancel()
        self._refreshing.stop()
        self._syncing.stop()
        self._request = self.session = None
        self.viewer.layers.events.inserted.disconnect(self._layer_added)
        self.viewer.layers.events.removed.disconnect(self._layer_removed)
