"""Drawing a study's slides, one after another, with the heatmap out of sight."""

from typing import Any

from PIL import Image

from napari_softmoe.plugin.draw.lasso import stroke_layer
from napari_softmoe.plugin.draw.widget import HOW, DrawForm
from napari_softmoe.plugin.parts.background import in_background
from napari_softmoe.plugin.parts.controls import Text, button, column, keyed_button, row
from napari_softmoe.plugin.parts.sign_in import SignIn
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import cutoff_layer, find_layers, slide_layer
from napari_softmoe.plugin.view.minimap import Minimap, thumbnail
from napari_softmoe.plugin.view.region_layers import drawing_layers
from napari_softmoe.regions.editing import Drawing
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import RESEARCH_USE
from napari_softmoe.study.annotating import Annotating, annotators
from napari_softmoe.study.study import Study

_STATES = (
    "Press Done when all tumour on a slide is drawn, or No tumour if there is none. A slide that you skip stays "
    "'not annotated' and counts in no figure. You can close the window and continue later."
)


class QueueWidget(DrawForm):
    """A view of an `Annotating`."""

    def __init__(self, viewer: Any, study: Study, splits: tuple[str, ...]) -> None:
        super().__init__(viewer)
        self.study, self._splits = study, splits
        self.queue: Annotating | None = None
        self._request: object = None
        self.caption, self.minimap = Text(), Minimap(self.viewer)
        self.sign_in = SignIn("Draw the lesions", annotators(study), [HOW, _STATES], self._start)
        tip = "The drawing records that you have seen it."
        self.heatmap_button = button("Compare with the heatmap (recorded)", self._compare, tip, checkable=True)
        steps = row(
            keyed_button("← Back", "Left", lambda: self._step(-1)),
            keyed_button("Fit slide (F)", "F", self.viewer.fit_to_view),
            keyed_button("Skip →", "Right", lambda: self._step(1)),
        )
        self.work = column(
            self.title, self.caption, self.minimap, self.controls, steps, self.heatmap_button, self.overlap
        )
        self.work.hide()
        self.fill(self.sign_in, self.work, Text(RESEARCH_USE, "font-size: 11px"), width=340)

    def _start(self, name: str) -> None:
        self.queue = Annotating(self.study, name, self._splits)
        self.work.show()
        self.setFocus()
        self._go(self.queue, self.queue.index)

    def _go(self, queue: Annotating, index: int) -> None:
        def load() -> tuple[Slide, Drawing, Image.Image]:
            slide, drawing = queue.load(queue.entries[index])
            return slide, drawing, thumbnail(slide)

        def show(loaded: tuple[Slide, Drawing, Image.Image]) -> None:
            slide, drawing, picture = loaded
            if self._request is request:
                canvas.swap(
                    self.viewer, [slide_layer(slide, "slide"), stroke_layer(slide), *drawing_layers(drawing.regions)]
                )
                self.minimap.show_slide(slide, picture)
                self.present(slide, drawing)

        def fail(error: Exception) -> None:
            if self._request is request:
                canvas.remove(self.viewer)
                self.minimap.show_slide(None)
                self.notice.report(error)

        queue.index, self._request = index, (request := object())
        self.notice.tell()
        self.heatmap_button.setChecked(False)
        self.present(None, None)
        self.title.setText(f"Slide {index + 1} of {len(queue.entries)}")
        in_background(self, load, result=show, errored=fail)

    def refresh(self) -> None:
        super().refresh()
        if queue := self.queue:
            if self.drawing and self.drawing.path.exists():
                queue.statuses[queue.index] = self.drawing.regions.info.status
            done = (
                "All slides are finished. Thank you."
                if queue.finished == len(queue.entries)
                else f"{queue.finished} finished"
            )
            organ = queue.entries[queue.index].organ
            self.caption.setText(". ".join(filter(None, [organ[:1].upper() + organ[1:], done])))

    def _step(self, by: int) -> None:
        if self.queue and 0 <= self.queue.index + by < len(self.queue.entries):
            self._go(self.queue, self.queue.index + by)

    def finished(self) -> None:
        if self.queue and (index := self.queue.next_unfinished(self.queue.index)) is not None:
            self._go(self.queue, index)

    def _compare(self) -> None:
        def compare(drawing: Drawing) -> None:
            self.heatmap = None
            for layer in find_layers(self.viewer, "outline"):
                self.viewer.layers.remove(layer)
            if self.queue and self.lasso.slide and self.heatmap_button.isChecked():
                heatmap = self.queue.heatmap(self.queue.entries[self.queue.index], self.lasso.slide)
                drawing.saw_heatmap()  # on disk before it is on screen
                self.heatmap = heatmap
                canvas.put(self.viewer, cutoff_layer(heatmap))

        self.change(compare)
        self.heatmap_button.setChecked(self.heatmap is not None)

    def _close(self) -> None:
        super()._close()
        if self.queue:
            self.queue.close()
        self.queue = self._request = None
