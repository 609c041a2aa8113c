"""The windows that commands open."""

import gc
from collections.abc import Callable
from typing import Any

import napari
from napari.components import ViewerModel
from napari.qt import QtViewer, get_current_stylesheet, get_qapp
from qtpy.QtCore import QEvent, QSize
from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_softmoe.grading.rounds import Round
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.state.viewing import ViewingSession
from napari_softmoe.plugin.view import canvas
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.study.study import Study

_KEYS = (QEvent.Type.KeyPress, QEvent.Type.KeyRelease)


def _size() -> Any:
    title_bar = QSize(4, 32)
    return (get_qapp().primaryScreen().availableSize() - title_bar).boundedTo(QSize(1600, 1000))


class FocusedWindow(QWidget):  # type: ignore[misc]
    """napari's canvas beside one panel. There is no menu, layer list or status bar, and no key reaches napari."""

    def __init__(self, title: str, panel: Callable[[Any], Any]) -> None:
        get_qapp()
        super().__init__()
        self.viewer = ViewerModel()
        self._view = QtViewer(self.viewer)
        for widget in (self._view, *self._view.findChildren(QWidget)):
            widget.installEventFilter(self)
            widget.setAcceptDrops(False)
        self.viewer.layers.selection.events.active.connect(self._deselect)
        self.panel = panel(self.viewer)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._view, stretch=1)
        layout.addWidget(self.panel)
        self.setWindowTitle(f"{title} – napari-softmoe")
        self.setStyleSheet(get_current_stylesheet())
        self.resize(_size())
        self.show()

    def _deselect(self) -> None:
        """With no layer selected, no drag goes to one."""
        self.viewer.layers.selection.clear()

    def eventFilter(self, widget: Any, event: Any) -> bool:
        return event.type() in _KEYS

    def closeEvent(self, event: Any) -> None:
        self.hide()  # which closes the panel, while what it saves is still on the canvas
        self.viewer.layers.clear()
        self._view.close()


def grading_window(round_: Round) -> FocusedWindow:
    from napari_softmoe.plugin.grade.round import RoundWidget

    return FocusedWindow("Grading", lambda viewer: RoundWidget(viewer, round_))


def drawing_window(study: Study, splits: tuple[str, ...] = ("test",)) -> FocusedWindow:
    from napari_softmoe.plugin.draw.queue import QueueWidget

    return FocusedWindow("Drawing", lambda viewer: QueueWidget(viewer, study, splits))


def viewing_window(session: ViewingSession) -> FocusedWindow:
    from napari_softmoe.plugin.score.viewer import ViewerPanel

    return FocusedWindow("Viewer", lambda viewer: ViewerPanel(viewer, session, scoring_window))


def scoring_window(slide: Slide, heatmap: Heatmap | None = None) -> Any:
    """Open napari with a slide, its heatmap if there is one, and the Score widget."""
    from napari_softmoe.plugin.score.widget import ScoreWidget

    if heatmap:
        heatmap.check_slide(slide.fingerprint, slide.path)
        slide = open_slide(slide.address, heatmap.info.mpp)
    viewer = napari.Viewer(title="napari-softmoe", show=False)
    # Under the name that the Plugins menu gives it, so that the menu does not open a second.
    viewer.window.add_dock_widget(ScoreWidget(viewer), name="Score (Soft MoE pathology)")
    viewer.show()
    viewer.window.resize(_size().width(), _size().height())  # showing restores napari's last size
    get_qapp().processEvents()  # the canvas has its size only now
    canvas.show_slide(viewer, slide)
    if heatmap:
        canvas.show_heatmap(viewer, heatmap)
    return viewer


def run(window: object) -> None:
    """Keep a window open until the user closes it."""
    # Otherwise every full collection walks all of napari and Qt, which stalls the window for a fifth of a second.
    gc.freeze()
    napari.run(force=True)
