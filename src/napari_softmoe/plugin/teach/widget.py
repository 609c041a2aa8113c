"""The Teach panel: dab "tumour" or "not tumour", and the whole slide's heatmap follows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QButtonGroup, QInputDialog, QProgressBar

from napari_softmoe.annotation.drawings import known_people
from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.geometry import Box
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.command import launch
from napari_softmoe.plugin.parts.controls import (
    Messages,
    Notice,
    Question,
    Text,
    button,
    column,
    heading,
    row,
    small_print,
    swatch,
)
from napari_softmoe.plugin.parts.keys import keyed_button
from napari_softmoe.plugin.parts.panel import OnClose, Panel, show_dock
from napari_softmoe.plugin.state.teaching_session import TeachingSession, entry_of, untaught_of
from napari_softmoe.plugin.teach.study_box import LabPanel
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.areas import Area
from napari_softmoe.plugin.view.camera import fly_to, visible_box
from napari_softmoe.plugin.view.layers import KEY, LayerData, described_tag, heatmap_layers, probability_layer
from napari_softmoe.plugin.view.region_layers import hex_colour
from napari_softmoe.plugin.view.toolbar import toolbar_of
from napari_softmoe.plugin.view.tools import Brush, size_slider
from napari_softmoe.teaching.corrector import Taught
from napari_softmoe.teaching.strokes import Brush as Ink
from napari_softmoe.teaching.strokes import Strokes

_UNTAUGHT = "softmoe_untaught"
"""In the metadata of a heatmap's layer, so that the model's own answer outlives this panel."""
_INKS: dict[Ink, tuple[str, str, str]] = {
    "tumor": ("Tumour", "T", hex_colour("tumor")),
    "other": ("Not tumour", "N", "#0028a0"),
    "erase": ("Eraser", "E", "#000000"),
}
_HOW = "Dab where the heatmap is wrong. Drag with the right button to move. Every stroke is saved."
_ABOUT = "A taught heatmap says so in its name, and enters no accuracy figure and no blinded round."
_SMALL_VIEW = 0.5
"""A view of less than this share of the slide is corrected first, and the rest after it."""
_SPARED_COLOUR = "#ff6e00"


@dataclass(frozen=True)
class _Answer:
    """The layers of the model's own heatmap and of the taught one."""

    before: list[LayerData]
    after: list[LayerData]
    taught: Taught


class TeachWidget(Panel):
    """A view of a `TeachingSession`, for the active heatmap."""

    _progressed = Signal(int, int)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(napari_viewer)
        self.toolbar = toolbar_of(napari_viewer)
        self.active = self.toolbar.active
        self.session: TeachingSession | None = None
        self.ink: Ink = "other"
        self.brush = Brush(self._dab)
        self._untaught: Heatmap | None = None
        self._answer: _Answer | None = None
        self.title = heading("")
        self.status = Text()
        self.notice = Notice()
        self.progress = QProgressBar(visible=False)
        self.question = Question()
        self._declined: shapely.Geometry = shapely.MultiPolygon()
        self.lab = LabPanel()
        self.controls = self._controls()
        about = small_print(f"{_ABOUT} {RESEARCH_USE}")
        self.fill(
            self.title,
            self.controls,
            Messages(130, self.notice, self.question, self.status, self.progress),
            self.lab,
            about,
            width=330,
        )
        self._worker = Loader(self, self._failed)
        self._following = QTimer(self, interval=0, singleShot=True, timeout=self._follow)
        self._progressed.connect(self._show_progress)
        self.active.changed.connect(self._active_changed)
        self.view_changed.connect(self._active_changed)
        self.lab.study_changed.connect(self._start_over)
        OnClose(self, self._close)
        self.ink_buttons[self.ink].click()

    def _controls(self) -> Any:
        self.ink_buttons = {}
        group = QButtonGroup(self)
        for ink, (name, key, colour) in _INKS.items():
            made = keyed_button(f"{name} ({key})", key, partial(self._choose, ink), checkable=True)
            made.setIcon(swatch(colour))
            group.addButton(made)
            self.ink_buttons[ink] = made
        self.move_button = keyed_button("Move (M)", "M", self._update_brush, "Drag to move the view.", checkable=True)
        group.addButton(self.move_button)
        self.brush_size = size_slider(self.toolbar.overlay, self.brush)
        self.undo_button = keyed_button("Undo", "Ctrl+Z", partial(self._change, Strokes.undo), "Ctrl+Z")
        self.redo_button = keyed_button("Redo", "Ctrl+Shift+Z Ctrl+Y", partial(self._change, Strokes.redo), "Ctrl+Y")
        tip = "Flip between the model's own heatmap and the taught one."
        self.before_button = keyed_button("Before (B)", "B", self._flip, tip, checkable=True)
        self.unsure_button = keyed_button("Show me where it is unsure (W)", "W", self._go_to_unsure)
        tip = "They are recorded as model-assisted, and the report keeps them apart from blind drawings."
        self.outline_button = button("Turn the outline into regions", self._to_regions, tip)
        tumour, other, eraser = self.ink_buttons.values()
        return column(
            row(tumour, other),
            row(eraser, self.move_button),
            row("Size", self.brush_size),
            row(self.undo_button, self.redo_button, self.before_button),
            self.unsure_button,
            self.outline_button,
        )

    @property
    def busy(self) -> bool:
        """Whether the heatmap on screen still lags behind the strokes."""
        return self._worker.busy

    def _active_changed(self) -> None:
        if self.session and (self.active.slide is not self.session.slide or self.active.heatmap is None):
            self._leave()  # at once: the next dab belongs to another slide
        self._update_brush()
        self._following.start()

    def _leave(self) -> None:
        self._worker.forget()
        self.session = None
        self._untaught = None
        self._answer = None
        self._declined = shapely.MultiPolygon()
        self.question.hide()
        self.brush.cancel()
        self.before_button.setChecked(False)

    def _start_over(self) -> None:
        self._leave()
        self._follow()

    def _follow(self) -> None:
        """Turn to the active heatmap, unless it is the one being taught."""
        slide = self.active.slide
        layer = self.active.top("probability")
        self.title.setText(slide.id if slide else "Open a slide")
        if not self.in_view():
            return
        if slide is None or layer is None:
            self._leave()
            self.notice.tell()
            self._show_state("Score a slide in the Score widget, or open its heatmap.")
            return
        source = Path(layer.source.path) if layer.source.path else None
        try:
            untaught = untaught_of(layer.metadata[KEY].value, layer.metadata.get(_UNTAUGHT), source)
        except SoftMoEError as error:
            self._leave()
            self.notice.tell(error)
            self._show_state("")
            return
        if untaught is not self._untaught:
            self._leave()
            self._untaught = untaught
            layer.metadata[_UNTAUGHT] = untaught
            self.lab.heatmap = untaught
            self.notice.tell()
            self._worker.request(partial(TeachingSession, slide, untaught, self.lab.study, self._report), self._enter)
            self._show_state("Getting ready…")

    def _report(self, _: str, done: int, total: int) -> None:
        self._progressed.emit(done, total)

    def _show_progress(self, done: int, total: int) -> None:
        if self.session is None and self.busy:
            self.status.setText("Looking at the slide again, since what the model saw of it is no longer kept.")
            self.progress.setRange(0, total)
            self.progress.setValue(done)
            self.progress.show()

    def _enter(self, session: TeachingSession) -> None:
        self.session = session
        self._show_state(_HOW)
        if session.strokes.regions.regions:
            self._teach(session)

    def _failed(self, error: Exception) -> None:
        self._show_state("")
        self.notice.report(error)

    def _show_state(self, status: str) -> None:
        strokes = self.session.strokes if self.session else None
        self.status.setText(status)
        self.progress.hide()
        self.controls.setEnabled(strokes is not None)
        self.undo_button.setEnabled(bool(strokes and strokes.past))
        self.redo_button.setEnabled(bool(strokes and strokes.future))
        self._update_brush()

    def _update_brush(self) -> None:
        teaching = self.session is not None and self.in_view()
        if not teaching or self.move_button.isChecked():
            self.toolbar.overlay.drop(self.brush)
        elif not self.toolbar.overlay.holds(self.brush):
            self.toolbar.overlay.take(self.brush)
        strokes = self.session.strokes.regions.regions if self.session and teaching else ()
        colours = {"tumor": _INKS["tumor"][2], "other": _INKS["other"][2]}
        areas = [Area(one.geometry, colours[one.kind]) for one in strokes if one.kind in colours]
        if teaching and self._answer and not self.question.isHidden():
            areas.append(Area(self._answer.taught.spared_area, _SPARED_COLOUR))
        self.toolbar.show_areas(areas, self)

    def _choose(self, ink: Ink) -> None:
        self.ink = ink
        self.brush.colour = _INKS[ink][2]
        self.toolbar.overlay.drop(self.brush)  # taking it anew puts the ruler away
        self._update_brush()

    def _dab(self, area: shapely.MultiPolygon) -> None:
        self._change(lambda strokes: strokes.paint(self.ink, area))

    def _change(self, action: Callable[[Strokes], object]) -> None:
        if session := self.session:
            self.question.hide()
            with self.notice.catching():
                action(session.strokes)
            # Also after a refusal, which may have brought in a colleague's strokes.
            self.before_button.setChecked(False)
            self.active.show_overlays(True)
            self._teach(session)

    def _teach(self, session: TeachingSession) -> None:
        """Correct what is on screen, and then the whole slide."""
        strokes = session.strokes.regions
        earlier = self._answer
        colours = self.active.top("probability").metadata[KEY].colours
        whole = session.slide.pyramid[0].box
        view = visible_box(self.viewer, session.slide.mpp).clip(whole)

        def teach_view(view: Box) -> LayerData:
            return probability_layer(session.corrector.taught(strokes, view).heatmap, colours)

        def teach_slide() -> _Answer:
            before = earlier.before if earlier else heatmap_layers(session.untaught, colours)
            taught = session.corrector.taught(strokes)
            return _Answer(before, heatmap_layers(taught.heatmap, colours), taught)

        def show_view(fill: LayerData) -> None:
            self._worker.request(teach_slide, self._show_taught)
            if not self.before_button.isChecked():
                canvas.put(self.viewer, fill, create=False)

        if not view.empty and view.width * view.height < _SMALL_VIEW * whole.width * whole.height:
            self._worker.request(partial(teach_view, view), show_view)
        else:
            self._worker.request(teach_slide, self._show_taught)
        self._show_state("Correcting the slide…")

    def _show_taught(self, answer: _Answer) -> None:
        self._answer = answer
        spared = answer.taught.spared_area
        if not spared.is_empty and not self._declined.covers(spared):
            self.question.ask(
                f"This would also remove {answer.taught.spared_words}, shown in orange. Is none of that tumour?",
                "Remove it too",
                partial(self._change, lambda strokes: strokes.agree(spared)),
                "Keep it",
                partial(self._keep, spared),
            )
        self._flip()

    def _keep(self, spared: shapely.MultiPolygon) -> None:
        self._declined = spared
        self._update_brush()

    def _flip(self) -> None:
        before = self.before_button.isChecked()
        answer = self._answer
        if answer is None or self.busy:
            return
        canvas.put_heatmap(self.viewer, answer.before if before else answer.after, create=False)
        earlier, later = (described_tag(layers[0]).value.positive_mm2 for layers in (answer.before, answer.after))
        shown = "The model's own heatmap" if before else "The taught heatmap"
        areas = f"Outlined before: {earlier:.2f} mm². After: {later:.2f} mm²."
        self._show_state(f"{shown}. {areas} {answer.taught.caution}".strip())

    def _go_to_unsure(self) -> None:
        heatmap = self.active.heatmap
        if self.session and heatmap:
            place = self.session.corrector.most_unsure(self.session.strokes.regions, heatmap)
            if place:
                fly_to(self.viewer, place, heatmap.info.mpp, heatmap.info.cell_px)
            self.status.setText("Say what is in the middle of the view." if place else "Strokes cover all the tissue.")

    def _to_regions(self) -> None:
        session = self.session
        heatmap = self.active.heatmap
        if session is None or heatmap is None or self.busy:
            return
        study = self.lab.study
        entry = entry_of(study, session.slide)
        with self.notice.catching():
            if study and entry:
                name, given = QInputDialog.getItem(self, "Regions", "Who will edit them?", ["", *known_people(study)])
                if given:
                    session.outline_to_study(heatmap, study, entry, name)
                    self.status.setText(f"The outline is a draft of {name}'s. The drawing window is opening.")
                    launch("annotate", str(study.folder), f"--slide={entry.slide}", f"--rater={name}")
            else:
                session.outline_to_drawing(heatmap)
                show_dock(self.viewer.window, "Annotate")

    def _close(self) -> None:
        self.active.changed.disconnect(self._active_changed)
        self.view_changed.disconnect(self._active_changed)
        self._following.stop()
        self._leave()
        self._update_brush()
