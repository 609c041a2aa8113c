"""A freehand lasso on the canvas itself. napari's own belongs to Shapes, whose keys delete and whose drags move."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.geometry import world_to_slide
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import LayerData, Tag, line_layer
from napari_softmoe.slides.slide import Slide

_LEFT = 1
_MIN_SIZE_PX = 6  # on screen; anything smaller was a click
_NO_STROKE = np.empty((0, 2))


def stroke_layer(slide: Slide, xy: NDArray[np.float64] = _NO_STROKE, colour: str = "black") -> LayerData:
    return line_layer("stroke", Tag("stroke", slide.fingerprint), xy, slide.mpp, colour)


class Lasso:
    """While it is ``wanted`` and has a `colour`, the left button draws, and any other moves the view."""

    def __init__(
        self, viewer: Any, wanted: Callable[[], bool], finished: Callable[[NDArray[np.float64]], None]
    ) -> None:
        self.viewer, self._wanted, self._finished = viewer, wanted, finished
        self.slide: Slide | None = None
        self.colour: str | None = None
        viewer.mouse_drag_callbacks.append(self._drag)

    def close(self) -> None:
        self.slide = None
        if self._drag in self.viewer.mouse_drag_callbacks:
            self.viewer.mouse_drag_callbacks.remove(self._drag)

    def trace(self, xy: NDArray[np.float64] = _NO_STROKE) -> None:
        """Show a stroke that is not saved yet, or none."""
        if self.slide:
            canvas.put(self.viewer, stroke_layer(self.slide, xy, self.colour or "black"))

    def _drag(self, viewer: Any, event: Any) -> Iterator[None]:
        if not (slide := self.slide) or not self.colour or not self._wanted():
            return
        camera, drawing = viewer.scene.camera, event.button == _LEFT
        viewer.layers.selection.clear()  # or the selected layer's own tool would act too
        camera.mouse_pan = False
        centre, start, points = np.array(camera.center[-2:]), np.array(event.pos), [event.position[-2:]]
        yield
        while event.type == "mouse_move":
            if drawing:
                points.append(event.position[-2:])
                self.trace(world_to_slide(points, slide.mpp))
            else:
                camera.center = (0, *(centre - (event.pos - start)[::-1] / camera.zoom))
            yield
        camera.mouse_pan = True
        if drawing and self.slide is slide and np.ptp(points, axis=0).max() * camera.zoom >= _MIN_SIZE_PX:
            self._finished(world_to_slide([*points, event.position[-2:]], slide.mpp))
        elif drawing:
            self.trace()
