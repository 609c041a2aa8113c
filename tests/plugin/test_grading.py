import numpy as np
import pytest
from made.processes import python
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QLabel

from napari_softmoe import open_heatmap
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.view import canvas
from napari_softmoe.storage import data_folder
from napari_softmoe.study.grades import read_grades
from napari_softmoe.study.rounds import RoundOptions, draw_round


@pytest.fixture
def round_(study):
    return draw_round(study, "r", RoundOptions(["toy"]))[0]


@pytest.fixture
def window(round_, focused, user):
    window = focused(windows.grading_window, round_)
    user.sign_in(window.panel)
    user.wait(lambda: window.panel.ready)
    return window


def records(round_):
    return read_grades(round_.grades_folder / "synthetic.sqlite")


def test_a_whole_round_by_keys_with_a_change_and_a_break(window, round_, user, focused):
    def give(*keys):
        for key in keys:
            user.wait(lambda: window.panel.ready)
            user.press(key)

    give("1", "2", "Left", "5")
    user.wait(lambda: window.panel.ready)
    QTest.keyClicks(window.panel.comment, "<b>1 fold")
    give("q", "0")
    window.close()
    window = focused(windows.grading_window, round_)
    user.sign_in(window.panel)
    assert window.panel.title.text() == "Case 4 of 6"
    give("3", "6", "1")
    user.press("2")
    assert "All cases are graded" in window.panel.caption.text()
    aliases, found = [case.alias for case in round_.plan.order("synthetic")], records(round_)
    assert [(aliases.index(r.case), r.grade, r.reason) for r in found if r.grade] == [
        *[(0, "high", ""), (1, "moderate", ""), (1, "limited", "artefact"), (2, "cannot_assess", "")],
        *[(3, "limited", ""), (4, "limited", "no_visible_lesion"), (5, "high", "")],
    ]
    assert (found[-4].comment, found[-4].flagged) == ("<b>1 fold", True)
    assert all(record.blinded and record.seconds > 0 and '"fill": true' in record.display for record in found)


def test_a_held_key_counts_once_and_keys_wait_for_the_case(window, round_, user):
    user.press("1", hold_ms=1800)
    assert len(records(round_)) == 1
    user.wait(lambda: window.panel.ready)
    for _ in range(3):
        window.panel.grades["2"].click()
    assert len(records(round_)) == 2


def test_nothing_unblinds_and_nothing_moves_a_layer(window, round_, user):
    def state():
        return [
            (one.name, one.data_to_world((1, 1)), getattr(one, "contrast_limits", 0)) for one in window.viewer.layers
        ]

    before = state()
    window.canvas.setFocus()
    user.press("c", "7", "ctrl+t", "ctrl+y", "ctrl+Delete", "BackSpace", "v")
    user.drag(window.canvas, (300, 300), (350, 330), (420, 380))
    assert state() == before and window.viewer.dims.order == (0, 1) and window.viewer.dims.ndisplay == 2
    case, widgets = window.panel.sitting.cases[0], window.findChildren((QLabel, QAbstractButton))
    shown = " ".join([window.windowTitle(), *(w.text() + w.toolTip() for w in widgets), *(n for n, _, _ in before)])
    assert "Case 1 of 6" in shown and not any(s in shown.lower() for s in (case.slide, "toy", "benign", "malignant"))
    zoom = window.viewer.scene.camera.zoom
    user.press("o", "s")
    assert [layer.visible for layer in window.viewer.layers][1::2] == [False, True]
    assert window.viewer.scene.camera.zoom > zoom
    user.press("h", "f")
    assert not window.viewer.layers["outline"].visible and window.viewer.scene.camera.zoom == pytest.approx(
        zoom, rel=0.1
    )


def test_a_second_window_for_one_rater_is_refused(window, round_, focused, user):
    second = focused(windows.grading_window, round_)
    user.sign_in(second.panel, "Synthetic")
    assert "in use by another window" in second.panel.sign_in.notice.text() and second.panel.desk is None


def test_in_ordinary_napari_keys_grade_whichever_layer_is_selected(viewer, dock, study, user):
    canvas.show_slide(viewer, study.open_slide(study.entry("s13")))
    canvas.show_heatmap(viewer, open_heatmap(study.heatmap_path("toy", "s13")))
    shapes = viewer.add_shapes([np.array([[0, 0], [50, 50]])], units=viewer.layers[0].units)
    shapes.selected_data = {0}
    user.sign_in(dock("Grade"))
    for layer in (viewer.layers["s13"], viewer.layers["probability"], viewer.layers["lesions"], shapes):
        viewer.layers.selection.active = layer
        viewer.window._qt_viewer.setFocus()
        user.press("2", "3")
        assert layer.mode == "pan_zoom"
    assert len(shapes.data) == 1
    found = read_grades(data_folder("grades") / "synthetic.sqlite")
    assert [(record.grade, record.blinded) for record in found] == [("moderate", False), ("limited", False)] * 4


def test_grading_drawing_and_reporting_never_import_torch():
    modules = "cli.app, plugin.windows, plugin.grade.round, plugin.draw.queue, plugin.score.widget, reports.report"
    imports = "".join(f"import napari_softmoe.{name}\n" for name in modules.split(", "))
    assert python(f"{imports}import sys; print('torch' in sys.modules)").strip() == "False"
