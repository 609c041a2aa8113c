"""Grading a round, blind: one case after another."""

import gc
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from napari.utils.colormaps import Colormap
from PIL import Image
from qtpy.QtCore import QTimer

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.grade.widget import GradeForm
from napari_softmoe.plugin.parts.controls import Text, column, keyed_button, row
from napari_softmoe.plugin.parts.sign_in import SignIn
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import cutoff_layer, find_layers, probability_layer, slide_layer, status_layer
from napari_softmoe.plugin.view.minimap import Legend, Minimap, thumbnail
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import RESEARCH_USE
from napari_softmoe.study.grades import grade_files
from napari_softmoe.study.grading import Sitting
from napari_softmoe.study.rounds import Round

Loaded = tuple[Slide, Heatmap, Image.Image]
_SETTLE_MS = 120  # a key that was on its way while the case was being drawn arrives within this
_HOW = (
    "Look at the coloured areas on each slide, and press a number key. It is saved at once, and the next case "
    "appears. Drag to move, scroll to zoom. You can go back, and you can close the window and continue later."
)


class RoundWidget(GradeForm):
    """A view of a `Sitting`. ``drawn`` is the canvas's signal that a frame is on screen."""

    def __init__(self, viewer: Any, round_: Round, drawn: Any) -> None:
        super().__init__(viewer, round_.plan.rubric)
        self.round = round_
        self.sitting: Sitting | None = None
        self._reader = ThreadPoolExecutor(1, "case")
        self._loading: dict[int, Future[Loaded]] = {}
        self._awaited: Future[Loaded] | None = None
        self._waiting = QTimer(self, interval=20, timeout=self._show_if_loaded)
        self._settling = QTimer(self, interval=_SETTLE_MS, singleShot=True, timeout=self._accept_keys)
        self._undrawn = False
        drawn.connect(self._drawn)
        self.minimap = Minimap(self.viewer)
        known = list(dict.fromkeys([*round_.plan.orders, *grade_files(round_.grades_folder)]))
        self.sign_in = SignIn(f"Grade {len(round_.plan.cases)} heatmaps", known, [_HOW, *self.rubric], self._start)
        steps = row(
            keyed_button("← Back", "Left", lambda: self._step(-1)),
            keyed_button("Skip →", "Right", lambda: self._step(1)),
        )
        self.work = column(
            self.title,
            self.caption,
            self.minimap,
            Legend(round_.plan.colours),
            self.controls,
            steps,
            self.saved,
            self.notice,
        )
        self.work.hide()
        self.fill(self.sign_in, self.work, Text(RESEARCH_USE, "font-size: 11px"), width=360)

    def _start(self, name: str) -> None:
        self.desk = self.sitting = Sitting(self.round, name)
        self.work.show()
        self.setFocus()
        self._go(self.sitting.index)
        self._say_if_finished()

    def _load(self, sitting: Sitting, index: int) -> Future[Loaded]:
        def load() -> Loaded:
            slide, heatmap = sitting.load(index)
            return slide, heatmap, thumbnail(slide)

        return self._loading.get(index) or self._reader.submit(load)

    def _go(self, index: int) -> None:
        if sitting := self.sitting:
            sitting.index, sitting.shown, self.ready, self._undrawn = index, None, False, False
            self._show_saved_grade()
            self._settling.stop()
            self.title.setText(f"Case {index + 1} of {len(sitting.cases)}")
            self.caption.setText("Loading…")
            self._awaited, self._loading = self._load(sitting, index), {}
            self._waiting.start()
            self._show_if_loaded()

    def _show_if_loaded(self) -> None:
        if not ((sitting := self.sitting) and self._awaited and self._awaited.done()):
            return
        self._waiting.stop()
        self.caption.setText(sitting.caption(sitting.index))
        with self.notice.catching():
            try:
                self._show(sitting, *self._awaited.result())
            finally:
                if sitting.shown is None:  # the last case must not stay on screen under this one's number
                    canvas.remove(self.viewer)
                    self.minimap.show_slide(None)

    def _show(self, sitting: Sitting, slide: Slide, heatmap: Heatmap, picture: Image.Image) -> None:
        colours = self.round.plan.colours
        data, options, kind = probability_layer(heatmap, rank=colours.shows == "rank")
        options |= {
            "colormap": Colormap(colours.rgba, name="round", controls=colours.stops),
            "opacity": colours.opacity,
        }
        layers = [slide_layer(slide, "slide"), (data, options, kind), status_layer(heatmap), cutoff_layer(heatmap)]
        canvas.swap(self.viewer, layers)
        find_layers(self.viewer, "probability")[0].colorbar.visible = False  # the legend says more
        self.minimap.show_slide(slide, picture)
        self.present(sitting.cases[sitting.index].alias, heatmap)
        self.heatmap_button.setChecked(True)  # no case is graded with its heatmap never shown
        self.restyle()
        self._undrawn = True

    def _drawn(self) -> None:
        if self._undrawn:
            self._undrawn = False
            self._settling.start()

    def _accept_keys(self) -> None:
        if sitting := self.sitting:
            self.ready = True
            gc.collect()  # an earlier slide's tile index lies in reference cycles, and dozens would pile up
            if (index := sitting.next_ungraded(sitting.index)) not in (None, sitting.index):
                self._loading = {index: self._load(sitting, index)}

    def _step(self, by: int) -> None:
        if self.sitting and 0 <= self.sitting.index + by < len(self.sitting.cases) and self._remark():
            self._go(self.sitting.index + by)

    def _say_if_finished(self) -> None:
        if self.sitting and self.sitting.graded == len(self.sitting.cases):
            self.caption.setText(
                "All cases are graded. Thank you. You can close the window, or go back and change a grade."
            )

    def graded(self) -> None:
        if self.sitting and (index := self.sitting.next_ungraded(self.sitting.index)) is not None:
            self._go(index)
        else:
            self.ready = False  # a key too many must not change the last grade
            self._say_if_finished()

    def _close(self) -> None:
        super()._close()
        self.sitting = None
        self._reader.shutdown(wait=False, cancel_futures=True)
