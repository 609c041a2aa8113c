"""The drawing tools and the classes, as buttons with keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import shapely
from qtpy.QtWidgets import QButtonGroup, QGridLayout, QWidget

from napari_softmoe.annotation.editing import Ink
from napari_softmoe.annotation.wand import TOLERANCE, grow
from napari_softmoe.plugin.draw.select import Select
from napari_softmoe.plugin.parts.controls import Text, row, slider, stack, swatch
from napari_softmoe.plugin.parts.keys import bind, keyed_button
from napari_softmoe.plugin.view.overlay_widget import Frame, OverlayWidget, Point, Tool
from napari_softmoe.plugin.view.region_layers import hex_colour
from napari_softmoe.plugin.view.tools import Brush, Lasso, Pointer, Polygon, Sketch, size_slider


@dataclass(frozen=True)
class _Choice:
    name: str
    key: str
    tip: str


_INKS: dict[Ink, _Choice] = {
    "tumor": _Choice("Tumour", "T", "Tumour."),
    "cut_out": _Choice("Cut out", "X", "Take an area out of the tumour."),
    "ignore": _Choice("Ignore", "I", "An area that is left out of every figure."),
    "reviewed": _Choice("Reviewed area", "R", "If you checked only part of the slide: that part."),
}
_TOOLS = {
    "lasso": _Choice("Lasso", "L", "Hold the left button and draw around an area."),
    "brush": _Choice("Brush", "B", "Hold the left button and paint. [ and ] change the size."),
    "polygon": _Choice("Polygon", "P", "Click the corners; Enter or a double click ends. Backspace takes one back."),
    "wand": _Choice("Wand", "W", "Click to take the tissue nearby that looks alike. It does not use the model."),
    "eraser": _Choice("Eraser", "E", "Paint over what to remove from the chosen class."),
    "select": _Choice("Select", "S", "Click a region. Then drag its corners, choose another class or press Delete."),
    "move": _Choice("Move", "M", "Drag to move the view. The right button does that with any tool."),
}
_HINT_PX = 30
_MISSED = "That drag went around nothing, so nothing was drawn. To move the slide, drag with the right button."


def ink_colour(ink: Ink) -> str:
    return "#000000" if ink == "cut_out" or ink == "erase" else hex_colour(ink)


def _grid(buttons: list[Any], columns: int) -> Any:
    """Lay out buttons of which one is pressed at a time."""
    holder = QWidget()
    layout = QGridLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    group = QButtonGroup(holder)
    for place, made in enumerate(buttons):
        layout.addWidget(made, *divmod(place, columns))
        group.addButton(made)
    return holder


def _choice_button(choice: _Choice, action: Callable[[], object]) -> Any:
    return keyed_button(f"{choice.name} ({choice.key})", choice.key, action, choice.tip, checkable=True)


class Toolbox(QWidget):  # type: ignore[misc]
    """Puts the chosen tool on the overlay while it is `active`.

    ``drawn`` gets each area and whether it came from the eraser; ``picked`` each click of Select, and None when
    that tool is put down; ``ink_chosen`` each class that the user chooses; ``reshaped`` the picked region's
    area once a corner has been dragged.
    """

    def __init__(
        self,
        overlay: OverlayWidget,
        drawn: Callable[[shapely.MultiPolygon, bool], object],
        picked: Callable[[Point | None], object],
        ink_chosen: Callable[[Ink], object],
        reshaped: Callable[[shapely.MultiPolygon], object],
    ) -> None:
        super().__init__()
        self._overlay = overlay
        self._drawn = drawn
        self._picked = picked
        self._ink_chosen = ink_chosen
        self._active = False
        self.ink: Ink = "tumor"
        self.chosen = "lasso"
        self.brush = Brush(self._add)
        self.eraser = Brush(lambda area: drawn(area, True))
        self.polygon = Polygon(self._add)
        self.select = Select(picked, reshaped)
        self.tools: dict[str, Tool] = {
            "lasso": Lasso(self._add, lambda: self.hint.setText(_MISSED)),
            "brush": self.brush,
            "polygon": self.polygon,
            "wand": Pointer(self._grow),
            "eraser": self.eraser,
            "select": self.select,
        }
        self._sketches = [tool for tool in self.tools.values() if isinstance(tool, Sketch)]
        self.ink_buttons = {ink: _choice_button(one, partial(self._choose_ink, ink)) for ink, one in _INKS.items()}
        self.tool_buttons = {name: _choice_button(one, partial(self._choose, name)) for name, one in _TOOLS.items()}
        for ink, made in self.ink_buttons.items():
            made.setIcon(swatch(ink_colour(ink)))
        self.brush_size = size_slider(overlay, self.brush, self.eraser)
        self.tolerance = slider(3, 30, round(TOLERANCE), lambda _: None, "How unlike the tissue may be.")
        self._size_row = row("Size", self.brush_size)
        self._tolerance_row = row("Range", self.tolerance)
        self.hint = Text(style="font-size: 11px")
        self.hint.setFixedHeight(_HINT_PX)
        inks = _grid(list(self.ink_buttons.values()), 2)
        stack(self, inks, _grid(list(self.tool_buttons.values()), 4), self._size_row, self._tolerance_row, self.hint)
        bind(self, "Escape", self.cancel)
        bind(self, "Return Enter", self.polygon.finish)
        self.start_afresh()

    @property
    def unfinished(self) -> bool:
        return any(sketch.points for sketch in self._sketches)

    def set_active(self, active: bool) -> None:
        self._active = active
        self._overlay.drop(*self.tools.values())
        if active and self.chosen in self.tools:
            self._overlay.take(self.tools[self.chosen])

    def start_afresh(self) -> None:
        """On another slide the first stroke is tumour, and adds to it."""
        self.cancel()
        self.ink_buttons["tumor"].click()
        self.tool_buttons["lasso" if self.chosen in ("eraser", "select") else self.chosen].click()

    def cancel(self) -> None:
        for sketch in self._sketches:
            sketch.cancel()
        self.select.cancel()
        self._picked(None)
        self._overlay.update()

    def finish(self) -> None:
        """Close whatever outline is open, and hand it over."""
        for sketch in self._sketches:
            sketch.finish()
        self._overlay.update()

    def take_back_corner(self) -> bool:
        """Tell whether there was a polygon to take one from."""
        had_one = bool(self.polygon.points)
        del self.polygon.points[-1:]
        self._overlay.update()
        return had_one

    def _choose_ink(self, ink: Ink) -> None:
        self.ink = ink
        for sketch in self._sketches:
            sketch.colour = "#000000" if sketch is self.eraser else ink_colour(ink)
        self._ink_chosen(ink)
        self._overlay.update()

    def _choose(self, name: str) -> None:
        if name != "move":  # with which one moves the view in the middle of a polygon
            for sketch in self._sketches:
                if sketch is not self.tools[name]:
                    sketch.finish()
        if name != "select":
            self._picked(None)
        self.chosen = name
        self.hint.setText(_TOOLS[name].tip)
        # One of the two is always there, so that Done and No tumour stay under the mouse.
        self._size_row.setVisible(name != "wand")
        self._size_row.setEnabled(name in ("brush", "eraser"))
        self._tolerance_row.setVisible(name == "wand")
        self.set_active(self._active)

    def _add(self, area: shapely.MultiPolygon) -> None:
        self.hint.setText(_TOOLS[self.chosen].tip)
        self._drawn(area, False)

    def _grow(self, at: Point, frame: Frame) -> None:
        self._add(grow(frame.slide, *at, frame.box, self.tolerance.value()))
