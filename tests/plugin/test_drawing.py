import errno

import numpy as np
import pytest
import shapely

from napari_softmoe import read_regions
from napari_softmoe.geometry import slide_to_world
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.view import canvas
from napari_softmoe.study.annotating import regions_path


@pytest.fixture
def window(study, focused, user):
    window = focused(windows.drawing_window, study)
    user.sign_in(window.panel)
    user.wait(lambda: window.panel.drawing)
    user.pause()
    return window


def draw_box(user, viewer, screen, left, top, right, bottom):
    """Drag around a box of slide pixels."""
    camera, world = viewer.scene.camera, slide_to_world([(left, top), (right, top), (right, bottom), (left, bottom)], 2)
    points = (world - camera.center[-2:])[:, ::-1] * camera.zoom + np.array([screen.width(), screen.height()]) / 2
    user.drag(screen, *points)


def test_draw_cut_out_undo_and_finish(window, study, user):
    def saved(slide="s12"):
        return read_regions(regions_path(study, "synthetic", slide))

    assert "probability" not in window.viewer.layers and "not annotated" in window.panel.state.text()
    draw_box(user, window.viewer, window.canvas, 100, 100, 400, 300)
    assert saved().union().bounds == pytest.approx((100, 100, 400, 300), abs=2)
    user.press("x")
    draw_box(user, window.viewer, window.canvas, 150, 150, 250, 250)
    assert saved().area_px == pytest.approx(50_000, rel=0.03)
    assert f"{saved().area_px * 4e-6:.3f} mm²" in window.panel.state.text()
    user.press("ctrl+z")
    assert saved().area_px == pytest.approx(60_000, rel=0.03)
    user.press("ctrl+shift+z", "n")
    assert "has tumour drawn" in window.panel.notice.text()
    user.press("d")
    user.wait(lambda: window.panel.drawing and window.panel.title.text() == "Slide 2 of 6")
    assert not len(window.viewer.layers["Tumor"].data)
    user.press("n")
    assert (saved().info.status, saved("s13").info.status) == ("done", "no_tumor")
    assert shapely.get_num_interior_rings(saved().union().geoms[0]) == 1 and not saved().info.heatmap_seen
    assert not regions_path(study, "synthetic", "s14").exists()


def test_showing_the_heatmap_is_recorded(window, study, user):
    user.click(window.panel.heatmap_button)
    assert read_regions(regions_path(study, "synthetic", "s12")).info.heatmap_seen
    assert "Dice" in window.panel.overlap.figures.text()


def test_a_stroke_on_a_full_disk_can_be_saved_again(window, study, user, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        draw_box(user, window.viewer, window.canvas, 100, 100, 400, 300)
    assert "No space left" in window.panel.notice.text() and "0.000 mm²" in window.panel.state.text()
    user.click(window.panel.retry_button)
    assert len(read_regions(regions_path(study, "synthetic", "s12"))) == 1


def test_behind_another_tab_neither_drags_nor_keys_draw(viewer, dock, study, user):
    canvas.show_slide(viewer, study.open_slide(study.entry("s13")))
    widget = dock("Annotate")
    user.wait(lambda: widget.drawing)
    dock("Experts")
    viewer.fit_to_view()
    draw_box(user, viewer, viewer.window._qt_viewer.canvas.native, 100, 100, 400, 300)
    user.press("n")
    assert not widget.drawing.path.exists()
    widget.parent().raise_()
    user.pause()
    user.press("n")
    assert read_regions(widget.drawing.path).info.status == "no_tumor"


def test_the_widget_draws_on_the_open_slide(viewer, dock, study, user):
    canvas.show_slide(viewer, study.open_slide(study.entry("s13")))
    widget = dock("Annotate")
    user.wait(lambda: widget.drawing)
    viewer.fit_to_view()
    draw_box(user, viewer, viewer.window._qt_viewer.canvas.native, 100, 100, 400, 300)
    assert read_regions(widget.drawing.path).union().bounds == pytest.approx((100, 100, 400, 300), abs=3)
