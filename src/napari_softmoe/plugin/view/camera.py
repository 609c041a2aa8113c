"""Where a viewer's camera looks: its field, its magnification and its quarter turns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_softmoe.core.geometry import MPP_AT_1X, Box, slide_to_world, world_to_slide
from napari_softmoe.plugin.view.active_slide import active_slide_of

_HOTSPOT_TILES = 4
_LEAST_FIELD_UM = 600.0
_TURNS = ((False, "down", "right"), (True, "down", "left"), (False, "up", "left"), (True, "up", "right"))
"""For each quarter turn: whether the axes are swapped, and which way each of them runs."""


def _is_transposed(viewer: Any) -> bool:
    return bool(viewer.dims.displayed[-2] > viewer.dims.displayed[-1])


def as_displayed(viewer: Any, yx: Any) -> Any:
    """Convert between a world position's order of axes and the camera's, which differ in a view that is turned."""
    return np.asarray(yx)[::-1] if _is_transposed(viewer) else np.asarray(yx)


def visible_box(viewer: Any, mpp: float | None) -> Box:
    """Return the level-0 pixels that are on screen."""
    camera = viewer.scene.camera
    half = np.array(viewer.canvas.size) / 2 / camera.zoom
    centre = np.array(camera.center[-2:])
    corners = world_to_slide([as_displayed(viewer, centre + side * half) for side in (-1, 1)], mpp)
    return Box(*corners.round().astype(int).ravel().tolist())


def fit_slide(viewer: Any) -> None:
    """Show the whole of the active slide."""
    if layers := active_slide_of(viewer).layers("slide"):
        viewer.fit_to_view(layers=layers[-1:])


def fly_to(viewer: Any, xy: tuple[float, float], mpp: float | None, tile_px: float | None = None) -> None:
    """Centre the camera on a slide position; given a tile's size, zoom until a few tiles fill the canvas."""
    camera = viewer.scene.camera
    camera.center = (0, *as_displayed(viewer, slide_to_world(xy, mpp)))
    if tile_px:
        camera.zoom = min(viewer.canvas.size) / (_HOTSPOT_TILES * tile_px * (mpp or 1))


def fly_around(viewer: Any, bounds: Sequence[float], mpp: float) -> None:
    """Show a box of level-0 pixels with some room around it."""
    left, top, right, bottom = bounds
    side_px = max(1.5 * max(right - left, bottom - top), _LEAST_FIELD_UM / mpp)
    fly_to(viewer, ((left + right) / 2, (top + bottom) / 2), mpp, side_px / _HOTSPOT_TILES)


def quarter_turns(viewer: Any) -> int:
    """Return how often the view is turned clockwise."""
    way = _is_transposed(viewer), *map(str, viewer.scene.camera.orientation2d)
    return _TURNS.index(way) if way in _TURNS else 0


def turn_view(viewer: Any, quarters: int) -> None:
    """Turn the view clockwise from upright, about its centre. Only the camera turns, so no layer can come adrift."""
    camera = viewer.scene.camera
    transposed, *orientation = _TURNS[quarters % 4]
    centre = as_displayed(viewer, camera.center[-2:])
    zoom = camera.zoom
    if transposed != _is_transposed(viewer):
        viewer.dims.transpose()
    camera.orientation2d = tuple(orientation)
    camera.center = (0, *as_displayed(viewer, centre))
    camera.zoom = zoom


def magnification(viewer: Any) -> float:
    """Return the objective that the view stands for. It means something only on a slide with a resolution."""
    return float(viewer.scene.camera.zoom * MPP_AT_1X)


def set_magnification(viewer: Any, power: float) -> None:
    viewer.scene.camera.zoom = power / MPP_AT_1X
