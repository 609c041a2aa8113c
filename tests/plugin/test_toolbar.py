"""What is the same in every window."""

import numpy as np
import pytest
from made.heatmaps import fine_heatmap_of
from qtpy.QtCore import QPoint

from napari_softmoe.plugin import windows
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import fly_to
from napari_softmoe.plugin.view.layers import heatmap_layers


def colour(widget, at):
    """Return the mean colour around a point, since the tissue is speckled."""
    image = widget.grab().toImage()
    return np.mean([image.pixelColor(at + QPoint(x, y)).getRgb()[:3] for x in range(-3, 4) for y in range(-3, 4)], 0)


def test_magnification_opacity_overview_ruler_and_side_by_side(study, focused, user):
    window = focused(windows.drawing_window, study)
    user.sign_in(window.panel)
    user.wait(lambda: window.panel.drawing)
    toolbar, camera, slide = window.panel.toolbar, window.viewer.scene.camera, window.panel.slide
    fine = np.full((64, 96), 0.01)
    fine[28:36, 44:46] = 0.99
    canvas.show_heatmap(window.viewer, fine_heatmap_of(fine, 4, 32, slide))
    assert [(layer.name, layer.visible) for layer in window.viewer.layers][1:] == [
        *[("s12 heatmap", True), ("s12 outline", True), ("s12 lesions", False)]
    ]
    mouse = user.mouse(window.viewer)
    lit, dark = (colour(window, mouse.at(x, 256)) for x in (360, 378))  # within one tile
    assert lit[2] < dark[2] - 60
    toolbar.opacity.setValue(20)
    assert lit[2] + 30 < colour(window, mouse.at(360, 256))[2] < dark[2]
    toolbar.opacity.setValue(60)

    user.press("u")
    mouse.drag((100, 100), (400, 500))
    assert float(toolbar.ruler.reading(2).removesuffix(" mm")) == pytest.approx(1, abs=0.01)
    assert not window.panel.drawing.path.exists()
    user.press("l")
    assert not toolbar.ruler_button.isChecked()

    for key, power in (("F1", 2), ("plus", 5), ("F5", 40), ("minus", 20)):
        user.press(key)
        assert toolbar.power.text() == f"{power}x" and 1 / camera.zoom == pytest.approx(10 / power)
    trail, zoom = toolbar.overview.trail, toolbar.overview.width() / slide.width
    user.wait(lambda: trail.power.max() > 19)
    assert trail.power[0, 0] < 19
    lit, dark = (toolbar.overview.grab().toImage().pixelColor(int(zoom * x), int(zoom * 256)) for x in (360, 420))
    assert lit.blue() < dark.blue() - 60

    user.press("v")
    assert (
        toolbar.power.text() == "20x"
        and abs(toolbar.side_by_side.width() - window.panel.toolbar.canvas_widget.width()) <= 1
    )
    fly_to(window.viewer, (32, 256), slide.mpp)  # the tissue's left edge
    user.wait(lambda: not toolbar.side_by_side._loader.busy)
    middle = toolbar.side_by_side.rect().center()
    glass, tissue = (colour(toolbar.side_by_side, middle + QPoint(step, 0)) for step in (-9, 9))
    assert glass[1] > 235 and tissue[1] < 170
    fly_to(window.viewer, (360, 256), slide.mpp)
    user.wait(lambda: not toolbar.side_by_side._loader.busy)
    assert colour(toolbar.side_by_side, middle)[2] > colour(window, mouse.at(360, 256))[2] + 60


def test_a_heatmaps_layers_are_few_and_say_what_sets_it_apart():
    heatmap = fine_heatmap_of(np.full((8, 8), 0.7), origin="taught")
    assert [options["name"] for _, options, _ in heatmap_layers(heatmap)] == [
        "s heatmap (taught)",
        "s outline (taught)",
        "s lesions (taught)",
    ]
