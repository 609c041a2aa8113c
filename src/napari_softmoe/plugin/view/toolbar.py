"""The bar over the canvas, and all that it switches. It is the same in every window, and a viewer has one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from napari.qt import QtViewer
from qtpy.QtCore import QPointF, QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QApplication, QBoxLayout, QHBoxLayout, QLabel, QLayout, QSizePolicy, QWidget

from napari_softmoe.heatmaps.picture import OPACITY
from napari_softmoe.plugin.parts.controls import button, keeping_room, row, slider
from napari_softmoe.plugin.parts.keys import bind, keyed_button
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.active_slide import active_slide_of, is_wanted, want
from napari_softmoe.plugin.view.areas import Area, AreaPainter
from napari_softmoe.plugin.view.camera import fit_slide, magnification, quarter_turns, set_magnification, turn_view
from napari_softmoe.plugin.view.layers import slide_layer
from napari_softmoe.plugin.view.legend import Legend
from napari_softmoe.plugin.view.overlay_widget import Frame, OverlayWidget, pan
from napari_softmoe.plugin.view.overview import Overview
from napari_softmoe.plugin.view.side_by_side import SideBySide
from napari_softmoe.plugin.view.tools import Ruler
from napari_softmoe.slides.slide import Slide

_ARROWS = {"Left": (1, 0), "Right": (-1, 0), "Up": (0, 1), "Down": (0, -1)}
_STEP = 0.2
"""How much of the view an arrow key moves it by."""
OBJECTIVES = (2, 5, 10, 20, 40)
_MIN_OPACITY_PERCENT = 10  # a heatmap that counts as shown must be visible


def toolbar_of(viewer: Any) -> "ViewToolbar":
    """Return a viewer's bar, adding it if there is none yet."""
    viewer = canvas.watch(viewer)
    view = next(one for one in QApplication.allWidgets() if isinstance(one, QtViewer) and one.viewer is viewer)
    bar: ViewToolbar | None = view.findChild(ViewToolbar)
    return bar or ViewToolbar(view)


class ViewToolbar(QWidget):  # type: ignore[misc]
    """Magnification, overlay, side by side, ruler, turning and overview. It is there while one of our slides is."""

    def __init__(self, view: Any) -> None:
        super().__init__()
        self.viewer = view.viewer
        self.active = active_slide_of(self.viewer)
        self.canvas_widget = view.canvas.native
        self.overlay = OverlayWidget(self.canvas_widget, self.active)
        self.overview = Overview(self.overlay)
        self.side_by_side = SideBySide(self.overlay)
        self.legend = Legend(self.active)
        self.ruler = Ruler()
        self._areas = AreaPainter()
        self._areas_of: dict[int, Sequence[Area]] = {}
        self._slide: Slide | None = None
        self._groups = self._zoom_group(), self._overlay_group(), self._view_group()
        self._lay_out()
        self.overlay.painters.append(self._paint_areas)
        self.move_by_keys("Shift+")
        self.overlay.moved.connect(self._show_power)
        self.overlay.tool_changed.connect(self._tool_changed)
        self._recolouring = QTimer(self, interval=0, singleShot=True, timeout=self._apply_profile)
        self.active.has_legend = True
        for layer in self.active.layers("probability"):
            layer.colorbar.visible = False
        self.active.changed.connect(self._follow)
        self._follow()

    def _zoom_group(self) -> Any:
        self.power = QLabel(alignment=Qt.AlignmentFlag.AlignCenter, toolTip="The magnification.")
        self.power.setFixedWidth(46)
        self.power.setStyleSheet("font-weight: bold")
        self.fit_button = keyed_button("Fit", "F", partial(fit_slide, self.viewer), "The whole slide (F)")
        self.objectives = {
            power: keyed_button(
                f"{power}x",
                f"F{number}",
                partial(set_magnification, self.viewer, power),
                f"F{number}. The keys + and - step through these.",
            )
            for number, power in enumerate(OBJECTIVES, 1)
        }
        bind(self, "+ = Num++", partial(self._step_power, up=True))
        bind(self, "- Num+-", partial(self._step_power, up=False))
        return row(self.power, self.fit_button, *self.objectives.values())

    def _overlay_group(self) -> Any:
        tip = "Show or hide the heatmap and the regions."
        self.overlay_button = keyed_button("Overlay (H)", "H", self._toggle_overlays, tip, checkable=True)
        tip = "The heatmap's outline alone, without its fill."
        self.outline_button = keyed_button("Outline (O)", "O", self._toggle_outline, tip, checkable=True)
        self.opacity = slider(_MIN_OPACITY_PERCENT, 100, round(100 * OPACITY), self._set_opacity, "Opacity")
        self.opacity.setFixedWidth(52)
        return row(self.overlay_button, self.outline_button, "Opacity", self.opacity)

    def _view_group(self) -> Any:
        tip = "The plain H&E beside the overlay."
        self.side_by_side_button = keyed_button("Side by side (V)", "V", self._toggle_side_by_side, tip, checkable=True)
        tip = "Drag from one place to another."
        self.ruler_button = keyed_button("Ruler (U)", "U", self._toggle_ruler, tip, checkable=True)
        self.overview_button = button("Overview", self._follow, checkable=True)
        self.overview_button.setChecked(True)
        tip = "View the slide through its scanner's colour profile (ICC). Scores do not change."
        self.profile_button = button("Scanner colours", self._apply_profile, tip, checkable=True)
        self.rotate_button = keyed_button("Rotate", "Shift+R", self._rotate, "A quarter turn clockwise (Shift+R).")
        buttons = self.side_by_side_button, self.ruler_button, self.rotate_button, self.overview_button
        return row(*buttons, keeping_room(self.profile_button))

    def move_by_keys(self, modifier: str) -> None:
        """Let the arrow keys, with a modifier such as "Shift+", move the view for as long as they are held."""
        for key, (across, down) in _ARROWS.items():
            bind(self, f"{modifier}{key}", partial(self._step_view, across, down), repeats=True)

    def _step_view(self, across: int, down: int) -> None:
        if frame := self.overlay.frame():
            pan(self.viewer, frame, QPointF(), QPointF(across * frame.width, down * frame.height) * _STEP)

    def _rotate(self) -> None:
        turn_view(self.viewer, quarter_turns(self.viewer) + 1)

    def _lay_out(self) -> None:
        zoom, overlay, view = self._groups
        self._lines = QBoxLayout(QBoxLayout.Direction.LeftToRight, self)
        self._lines.setContentsMargins(4, 2, 4, 4)
        self._lines.setSpacing(4)
        # The bar takes more lines on a narrow canvas, and must never hold the window wide.
        self._lines.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._first_line = QBoxLayout(QBoxLayout.Direction.LeftToRight)
        for group in (zoom, overlay):
            self._first_line.addWidget(group, alignment=Qt.AlignmentFlag.AlignLeft)
        self._first_line.addStretch(0)
        self._lines.addLayout(self._first_line)
        self._lines.addWidget(view, alignment=Qt.AlignmentFlag.AlignLeft)
        self._lines.addStretch(1)
        around = self.canvas_widget.parentWidget().layout()
        around.removeWidget(self.canvas_widget)
        halves = QHBoxLayout()
        halves.setSpacing(4)
        halves.addWidget(self.side_by_side, stretch=1)
        halves.addWidget(self.canvas_widget, stretch=1)
        around.insertLayout(0, halves, stretch=1)
        around.insertWidget(0, self)
        around.addWidget(self.legend)

    def resizeEvent(self, event: Any) -> None:
        self._wrap()

    def _wrap(self) -> None:
        directions = QBoxLayout.Direction
        for layout, groups in ((self._lines, self._groups), (self._first_line, self._groups[:2])):
            needed = sum(group.sizeHint().width() + 6 for group in groups)
            layout.setDirection(directions.LeftToRight if needed <= self.width() else directions.TopToBottom)

    def show_areas(self, areas: Sequence[Area], panel: object) -> None:
        """Paint a panel's areas on the slide and in the overview, until it gives others or the slide changes."""
        if areas or self._areas_of.get(id(panel)):
            self._areas_of[id(panel)] = areas
            self._repaint_areas()

    def _repaint_areas(self) -> None:
        areas = [area for own in self._areas_of.values() for area in own]
        self._areas.show_areas(areas)
        self.overview.areas.show_areas(areas)
        self.overlay.update()
        self.overview.update()

    def _paint_areas(self, painter: Any, frame: Frame) -> None:
        if self.active.overlays_shown:
            self._areas.paint(painter, frame, self.opacity.value() / 100)

    def _follow(self) -> None:
        """Show the state of the active slide, whoever changed it."""
        slide = self.active.slide
        if slide is not self._slide:
            self._slide = slide
            self._areas_of = {}
            self._repaint_areas()
            self._put_ruler_away()
            self._recolouring.start()
            if quarter_turns(self.viewer):
                turn_view(self.viewer, 0)
        self.setVisible(slide is not None)
        self.side_by_side.setVisible(slide is not None and self.side_by_side_button.isChecked())
        self.legend.setVisible(slide is not None)
        self.overview.wanted = self.overview_button.isChecked()
        self.overview.show_slide(slide, self.active.top("slide").name if slide else "")
        self.overlay_button.setChecked(self.active.overlays_shown)
        self.profile_button.setVisible(bool(slide and slide.has_icc))
        for objective in self.objectives.values():
            objective.setEnabled(bool(slide and slide.mpp))
        fill = self.active.top("probability")
        self.outline_button.setEnabled(fill is not None)
        if fill is not None:
            outlined = any(map(is_wanted, self.active.layers("outline")))
            self.outline_button.setChecked(outlined and not is_wanted(fill))
            with QSignalBlocker(self.opacity):
                self.opacity.setValue(round(100 * fill.opacity))
        self._show_power()
        self._wrap()
        self.parentWidget().layout().activate()

    def _show_power(self) -> None:
        power = magnification(self.viewer)
        digits = f"{power:.0f}" if power >= 10 else f"{power:.2g}"
        self.power.setText(f"{digits}x" if self._slide and self._slide.mpp else "?x")

    def _step_power(self, *, up: bool) -> None:
        now = magnification(self.viewer)
        beyond = [power for power in OBJECTIVES if (power > 1.02 * now if up else power < now / 1.02)]
        if not (self._slide and self._slide.mpp):
            self.viewer.scene.camera.zoom *= 2 if up else 0.5
        elif beyond:
            set_magnification(self.viewer, beyond[0] if up else beyond[-1])
        elif not up:
            fit_slide(self.viewer)

    def _toggle_overlays(self) -> None:
        self.active.show_overlays(self.overlay_button.isChecked())

    def _toggle_outline(self) -> None:
        self.show_heatmap(self.outline_button.isChecked())

    def show_heatmap(self, outline_only: bool) -> None:
        """Show the active heatmap, whatever of it was hidden."""
        heatmap = self.active.heatmap
        if heatmap:
            with self.active.arranging():
                for layer in self.active.layers_of(heatmap, "probability"):
                    want(layer, not outline_only)
                for layer in self.active.layers_of(heatmap, "outline"):
                    want(layer, True)
                self.active.show_overlays(True)

    def _set_opacity(self, percent: int) -> None:
        for layer in self.active.layers("probability"):
            layer.opacity = percent / 100
        self.overlay.update()

    def _toggle_side_by_side(self) -> None:
        camera = self.viewer.scene.camera
        zoom = camera.zoom
        self._follow()
        camera.zoom = zoom  # a canvas of another width would keep the field of view instead

    def _toggle_ruler(self) -> None:
        self.ruler.cancel()
        if self.ruler_button.isChecked():
            self.overlay.take(self.ruler)
        else:
            self.overlay.drop(self.ruler)

    def _tool_changed(self) -> None:
        if self.overlay.tool is not self.ruler:
            self._put_ruler_away()

    def _put_ruler_away(self) -> None:
        if self.ruler_button.isChecked():
            self.ruler_button.click()

    def _apply_profile(self) -> None:
        layer = self.active.top("slide")
        slide = self.active.slide
        wanted = self.profile_button.isChecked()
        if slide and slide.has_icc and layer.data[0].icc != wanted:
            canvas.put(self.viewer, slide_layer(slide, layer.name, icc=wanted))
