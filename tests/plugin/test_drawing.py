import errno

import pytest
import shapely
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QInputDevice, QPointingDevice, QTabletEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_softmoe import read_regions
from napari_softmoe.annotation.drawings import regions_path, slide_notes
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import fit_slide


@pytest.fixture
def window(study, focused, user):
    window = focused(windows.drawing_window, study)
    user.sign_in(window.panel)
    user.take_time(window.panel.session.worklist)
    user.wait(lambda: window.panel.ready)
    return window


@pytest.fixture
def mouse(window, user):
    return user.mouse(window.viewer)


@pytest.fixture
def saved(study):
    return lambda slide="s12": read_regions(regions_path(study, "synthetic", slide))


def arrive(user, window, number):
    user.wait(lambda: window.panel.ready and window.panel.title.text() == f"Slide {number} of 6")


def colour_at(window, mouse, point):
    return window.grab().toImage().pixelColor(mouse.at(*point))


def test_draw_cut_out_finish_and_undo_after_going_back(window, mouse, saved, user):
    panel, plain = window.panel, colour_at(window, mouse, (300, 200))
    assert [layer.name for layer in window.viewer.layers] == ["slide"] and "Not annotated" in panel.state.text()
    mouse.box(100, 100, 400, 300)
    assert saved().union().bounds == pytest.approx((100, 100, 400, 300), abs=2)
    assert colour_at(window, mouse, (300, 200)).red() < plain.red() - 40
    user.press("h")
    assert colour_at(window, mouse, (300, 200)) == plain
    user.press("x")
    mouse.box(150, 150, 250, 250)
    assert saved().area_px == pytest.approx(50_000, rel=0.03)
    assert shapely.get_num_interior_rings(saved().union().geoms[0])
    user.press("n")
    assert "has tumour drawn" in panel.notice.text()
    user.press("d")
    arrive(user, window, 2)
    assert panel.cases.rows.item(0).text() == "1.  done" and panel.cases.progress.value() == 1
    mouse.box(100, 100, 200, 200)  # Cut out has not come along
    assert saved("s13").union("tumor").area == pytest.approx(10_000, rel=0.03)
    user.click_row(panel.cases.rows, 4)
    arrive(user, window, 5)
    for number in (2, 1):
        user.press("Left")
        arrive(user, window, number)
    user.press("ctrl+z", "ctrl+z")
    assert saved().area_px == pytest.approx(60_000, rel=0.03) and panel.cases.rows.item(0).text() == "1.  draft"


def test_a_doubled_no_tumour_marks_one_slide(window, study, saved, user):
    walk = window.panel.session.worklist
    now = walk.clock()
    walk.clock = lambda: now
    user.press("n")
    user.wait(lambda: window.panel.drawing and walk.index == 1)
    now += 0.2
    user.press("n")
    QTest.mouseDClick(window.panel.none_button, Qt.MouseButton.LeftButton)
    assert window.panel.saved.text() == "Saved: slide 1, no tumour."
    assert saved().info.status == "no_tumor" and not regions_path(study, "synthetic", "s13").exists()


def test_a_lasso_and_a_polygon_survive_panning(window, mouse, saved, study, user):
    centre = window.viewer.scene.camera.center
    mouse.down((100, 100))
    mouse.move((300, 100), (300, 200))
    mouse.pan((300, 200), 60)
    assert window.viewer.scene.camera.center != centre and not regions_path(study, "synthetic", "s12").exists()
    mouse.move((100, 200))
    mouse.up((100, 200))
    assert saved().area_px == pytest.approx(20_000, rel=0.03)
    user.press("ctrl+z", "p")
    mouse.click((100, 300), (300, 300), (500, 480))
    mouse.pan((300, 300), -60)
    user.press("BackSpace", "m", "d", "p")
    assert "is still open" in window.panel.notice.text()
    mouse.click((300, 400), (100, 400), (100, 300))
    assert saved().union().bounds == pytest.approx((100, 300, 300, 400), abs=2)


def test_brush_and_eraser_keep_their_size_on_screen_and_a_pen_draws_too(window, mouse, saved, user):
    def diameter_on_screen(region):
        return 2 * (region.geometry.area / 3.1416) ** 0.5 * 2 * window.viewer.scene.camera.zoom

    user.press("b")
    mouse.click((200, 200))
    assert diameter_on_screen(saved().regions[0]) == pytest.approx(30, rel=0.02)
    user.press("F3", "bracketright")
    mouse.click((400, 250))
    assert diameter_on_screen(saved().regions[1]) == pytest.approx(39, rel=0.02)
    user.press("bracketright", "e")
    mouse.click((400, 250))
    assert len(saved()) == 1
    user.press("l")
    overlay, tip = mouse.toolbar.overlay, Qt.MouseButton.LeftButton
    kinds = QInputDevice.DeviceType.Stylus, QPointingDevice.PointerType.Pen, QInputDevice.Capability.Position
    pen = QPointingDevice("pen", 1, *kinds, 1, 2)
    steps = (QEvent.Type.TabletPress, QEvent.Type.TabletMove, QEvent.Type.TabletRelease)
    for step, corner in zip(steps, [(350, 200), (450, 200), (450, 300)], strict=True):
        at = QPointF(overlay.mapFrom(window, mouse.at(*corner)))
        held = Qt.MouseButton.NoButton if step == QEvent.Type.TabletRelease else tip
        state = (0.5, 0, 0, 0, 0, 0, Qt.KeyboardModifier.NoModifier, tip, held)
        QApplication.sendEvent(overlay, QTabletEvent(step, pen, at, overlay.mapToGlobal(at), *state))
    assert saved().regions[1].geometry.area == pytest.approx(5000, rel=0.03)


def test_wand_class_change_delete_and_tumour_outside_the_reviewed_area(window, mouse, saved, user):
    panel = window.panel
    user.press("Right", "w")
    arrive(user, window, 2)
    mouse.click((590, 370))
    assert saved("s13").union().bounds == pytest.approx((544, 320, 640, 416), abs=8)
    user.press("l")
    mouse.box(100, 100, 200, 200)
    user.press("s")
    mouse.click((150, 150))
    user.press("r", "d")
    assert [region.kind for region in saved("s13").regions] == ["tumor", "reviewed"]
    assert "outside the Reviewed area" in panel.warning.text() and panel.question.isVisible()
    assert saved("s13").info.status == "draft"
    mouse.click((150, 150))
    user.press("Delete")
    assert len(saved("s13")) == 1 and not panel.warning.isVisible() and not panel.question.isVisible()


def test_a_drag_that_goes_around_nothing_draws_nothing(window, mouse):
    mouse.drag((100, 100), (250, 130), (400, 110))
    mouse.drag((100, 300), (400, 302), (102, 301))
    assert not window.panel.drawing.path.exists()
    assert "drag with the right button" in window.panel.toolbox.hint.text()


def test_one_click_of_the_wand_takes_a_small_area(window, mouse, saved, user):
    user.press("w")
    mouse.click((380, 250))
    assert saved().area_px * 0.002**2 == pytest.approx(3.1416 * 0.3**2, rel=0.02)


def test_a_corner_is_dragged_and_undone_as_one_step(window, mouse, saved, user):
    mouse.box(100, 100, 300, 300)
    user.press("s")
    mouse.click((200, 200))
    mouse.drag((300, 300), (350, 300), (400, 300))
    mouse.drag((300, 100), (350, 100), (400, 100))
    assert saved().area_px == pytest.approx(60_000, rel=0.03)
    user.press("ctrl+z")
    assert saved().area_px == pytest.approx(50_000, rel=0.03)


def test_done_is_refused_while_all_tumour_is_ignored(window, mouse, saved, user):
    mouse.box(150, 150, 200, 200)
    user.press("i")
    mouse.box(100, 100, 300, 300)
    user.press("d")
    assert window.panel.notice.text().startswith("All the tumour lies under Ignore")
    assert saved().info.status == "draft"


def test_a_comment_and_a_doubt_stay_with_their_slide(window, study, user):
    panel = window.panel
    user.press("q")
    user.click(panel.comment)
    user.press("n", "o", "d")
    user.click(panel.cases.skip_button)
    arrive(user, window, 2)
    assert (panel.comment.text(), panel.unsure.isChecked()) == ("", False)
    assert [(scene.id, note.comment, note.unsure) for _, scene, note in slide_notes(study)] == [("s12", "nod", True)]
    assert not regions_path(study, "synthetic", "s12").exists()
    user.press("Left")
    arrive(user, window, 1)
    assert (panel.comment.text(), panel.unsure.isChecked()) == ("nod", True)


def test_the_comparison_leaves_the_canvas_with_its_widget(viewer, dock, study, user):
    canvas.show_slide(viewer, study.open_slide(study.entry("s13")))
    canvas.show_heatmap(viewer, study.heatmap("toy", study.entry("s13")).require())
    dock("Annotate")
    user.wait(lambda: "s13 true and false" in viewer.layers)
    dock("Grade")
    user.wait(lambda: "s13 true and false" not in viewer.layers, 20)


def test_comparing_asks_first_and_is_recorded(window, study, saved, user):
    panel = window.panel
    user.click(panel.compare_button)
    user.click(panel.question.no)
    assert not regions_path(study, "synthetic", "s12").exists() and len(window.viewer.layers) == 1
    user.click(panel.compare_button)
    user.click(panel.question.yes)
    assert saved().info.heatmap_seen
    user.wait(lambda: "Dice" in panel.overlap.figures.text())
    user.press("Right")
    arrive(user, window, 2)
    assert len(window.viewer.layers) == 1 and not panel.compare_button.isChecked()


def test_a_stroke_on_a_full_disk_can_be_saved_again(window, mouse, saved, user, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        mouse.box(100, 100, 200, 200)
        mouse.box(300, 100, 400, 200)
    assert "No space left" in window.panel.notice.text() and "Tumour: 0\xa0mm²" in window.panel.state.text()
    user.press("Right")
    assert window.panel.session.worklist.index == 0
    user.click(window.panel.retry_button)
    assert len(saved()) == 2


def test_the_widget_draws_on_the_slide_in_view_and_only_while_it_is_in_front(viewer, dock, study, user):
    for name in ("s12", "s13"):
        canvas.add_slide(viewer, study.open_slide(study.entry(name)))
    widget = dock("Annotate")
    dock("Experts")
    fit_slide(viewer)
    user.press("n")
    assert user.mouse(viewer).toolbar.overlay.tool is None and not widget.drawing.path.exists()
    widget.parent().raise_()
    user.wait(widget.in_view)
    viewer.layers["s12"].visible = True
    user.mouse(viewer).box(100, 100, 400, 300)
    drawn = read_regions(widget.drawing.path)
    assert drawn.info.slide == "s12" and drawn.union().bounds == pytest.approx((100, 100, 400, 300), abs=3)


@pytest.mark.parametrize("ending", ["another tool", "closing"])
def test_an_open_polygon_is_saved_and_undo_takes_back_one_corner(ending, window, mouse, saved, user):
    user.press("p")
    mouse.click((100, 100), (300, 100), (300, 300), (20, 400))
    user.press("ctrl+z")
    if ending == "closing":
        window.close()
    else:
        user.press("b")
    assert saved().area_px == pytest.approx(20_000, rel=0.03)
