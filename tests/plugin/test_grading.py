import shutil

import numpy as np
import pytest
from made.processes import python
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QLabel, QMainWindow

from napari_softmoe import read_regions
from napari_softmoe.core.storage import data_folder
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.grading.store import cases_shown, read_grades
from napari_softmoe.grading.tally import consensus_grades, latest_grades
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.legend import legend_entries


@pytest.fixture
def round_(study):
    return draw_round(study, "r", RoundOptions(["toy"]))[0]


def begin(user, window):
    user.take_time(window.panel.session.worklist)
    user.wait(lambda: window.panel.ready)
    return window


@pytest.fixture
def window(round_, focused, user):
    window = focused(windows.grading_window, round_)
    user.sign_in(window.panel, "Dr Synthetic")
    return begin(user, window)


def give(user, window, *keys):
    for key in keys:
        user.press(key)
        user.wait(lambda: window.panel.ready)


def records(round_):
    return read_grades(round_.grades_folder / "Dr Synthetic.sqlite")


def graded(round_):
    """Return (case number, grade, reason) for each grade that was saved."""
    aliases = [case.alias for case in round_.plan.order("Dr Synthetic")]
    return [(aliases.index(record.case) + 1, record.grade, record.reason) for record in records(round_) if record.grade]


def test_a_whole_round_with_a_skip_a_break_changes_and_a_consensus(window, round_, user, focused):
    give(user, window, "1", "q", "2", "Right", "5", "6")
    window.close()
    window = focused(windows.grading_window, round_)
    user.sign_in(window.panel, "Synthetic")
    assert "already work by Dr Synthetic" in window.panel.sign_in.question.text.text()
    user.click(window.panel.sign_in.question.yes)
    panel = begin(user, window).panel
    assert panel.title.text() == "Case 3 of 6" and panel.cases.rows.item(1).text() == "2.  Moderate, flagged"
    user.click_row(panel.cases.rows, 4)
    user.wait(lambda: panel.ready)
    assert panel.buttons.by_key["6"].isChecked()
    give(user, window, "Right", "0", "Left")
    assert panel.title.text() == "Case 6 of 6"
    give(user, window, "6", "3", "1")
    assert "All cases are graded" in panel.caption.text()
    assert graded(round_) == [
        *[(1, "high", ""), (2, "moderate", ""), (4, "limited", "artefact"), (5, "limited", "no_visible_lesion")],
        *[(6, "cannot_assess", ""), (6, "limited", "no_visible_lesion"), (3, "limited", ""), (3, "high", "")],
    ]
    assert all(record.blinded and '"fill": true' in record.display for record in records(round_))
    window.close()
    window = focused(windows.grading_window, round_)
    window.panel.consensus.setChecked(True)
    user.click(window.panel.sign_in.known_buttons[0])
    assert "Dr Synthetic: Moderate, flagged" in begin(user, window).panel.caption.text()
    give(user, window, "1")
    assert [record.grade for record in consensus_grades(round_).values()] == ["high"] and len(graded(round_)) == 8


def test_limited_waits_for_its_reason_and_undo_takes_a_grade_back(window, round_, user):
    panel = window.panel
    give(user, window, "3")
    assert panel.title.text() == "Case 1 of 6"
    give(user, window, "5", "3", "3")
    assert graded(round_) == [(1, "limited", ""), (1, "limited", "artefact"), (2, "limited", "")]
    assert panel.title.text() == "Case 3 of 6"
    give(user, window, "ctrl+z")
    assert panel.title.text() == "Case 2 of 6"
    assert [record.reason for _, record in latest_grades(round_) if record.grade] == ["artefact"]


def test_nothing_but_the_heatmap_tells_two_models_apart(study, fine_toy, focused, user, run):
    run("score", study.folder, "--model", fine_toy.folder)
    mixed = draw_round(study, "mixed", RoundOptions(["toy", "fine"], cases=1, labels=["malignant"]))[0]
    window = focused(windows.grading_window, mixed)
    user.sign_in(window.panel)
    begin(user, window)
    seen = []
    for _ in mixed.plan.cases:
        give(user, window, "s")
        layers = [(layer.name, layer.visible) for layer in window.viewer.layers[1:]]
        seen.append((list(legend_entries(window.panel.toolbar.active)), layers, window.panel.toolbar.power.text()))
        give(user, window, "1")
    assert seen[0] == seen[1]


def test_a_comment_keeps_the_keyboard_through_a_zoom_and_a_drag(window, round_, user):
    def type_(text):
        for character in text:
            QTest.keyClick(window.windowHandle(), character)

    zoom = window.viewer.scene.camera.zoom
    user.click(window.panel.comment)
    type_("<b>fold, ")
    user.wheel(window.panel.toolbar.canvas_widget)
    type_("10% at ")
    user.mouse(window.viewer).drag((300, 300), (350, 330))
    user.press("3", "Return")
    assert window.viewer.scene.camera.zoom > zoom
    assert [(record.grade, record.comment) for record in records(round_)] == [(None, "<b>fold, 10% at 3")]
    give(user, window, "2")
    assert graded(round_) == [(1, "moderate", "")] and records(round_)[-1].comment == "<b>fold, 10% at 3"


@pytest.mark.skipif(not shutil.which("xdotool"), reason="holds a key in the X server")
def test_a_held_key_counts_once_and_keys_wait_for_the_case(window, round_, user):
    user.xdotool("keydown", "1", "sleep", "1", "keyup", "1")
    assert len(records(round_)) == 1
    user.wait(lambda: window.panel.ready)
    for key in "232":
        window.panel.buttons.by_key[key].click()
    assert len(records(round_)) == 2


def test_nothing_unblinds_nothing_moves_a_layer_and_a_skipped_case_counts_as_seen(window, round_, user):
    def state():
        layers = window.viewer.layers
        return [(one.name, one.data_to_world((1, 1)), getattr(one, "contrast_limits", 0)) for one in layers]

    before = state()
    window.panel.toolbar.canvas_widget.setFocus()
    user.press("c", "8", "ctrl+t", "ctrl+y", "ctrl+Delete", "BackSpace")
    user.mouse(window.viewer).drag((300, 300), (350, 330), (420, 380))
    assert state() == before and window.viewer.dims.order == (0, 1) and window.viewer.dims.ndisplay == 2
    case, widgets = window.panel.session.cases[0], window.findChildren((QLabel, QAbstractButton))
    shown = " ".join([window.windowTitle(), *(w.text() + w.toolTip() for w in widgets), *(n for n, _, _ in before)])
    assert "Case 1 of 6" in shown and not any(s in shown.lower() for s in (case.slide, "toy", "benign", "malignant"))
    zoom = window.viewer.scene.camera.zoom
    user.press("o", "s")
    assert [layer.visible for layer in window.viewer.layers] == [True, False, True]
    assert window.viewer.scene.camera.zoom > zoom
    user.press("h")
    assert [layer.visible for layer in window.viewer.layers] == [True, False, False]
    give(user, window, "Right")
    assert [layer.visible for layer in window.viewer.layers] == [True, False, True]
    assert len(cases_shown(round_.grades_folder, "dr. synthetic")) == 2 and not records(round_)


@pytest.fixture
def two_slides(viewer, study):
    for name in ("s12", "s13"):
        canvas.add_slide(viewer, study.open_slide(study.entry(name)))
        canvas.show_heatmap(viewer, study.heatmap("toy", study.entry(name)).require())


def loose_grades():
    return [(one.case[:3], one.grade, one.blinded) for one in read_grades(data_folder("grades") / "synthetic.sqlite")]


def test_in_napari_overlays_and_grades_follow_the_eye_icons(viewer, two_slides, dock, user):
    def visible():
        return [layer.name for layer in viewer.layers if layer.visible and not layer.name.endswith("outline")]

    user.sign_in(widget := dock("Grade"))
    assert visible() == ["s13", "s13 heatmap"]
    viewer.layers["s13"].visible = False
    user.press("1")
    assert visible() == [] and "no heatmap is on screen" in widget.notice.text()
    viewer.layers["s12"].visible = True
    assert visible() == ["s12", "s12 heatmap"] and widget.title.text() == "s12"
    shapes = viewer.add_shapes([np.array([[0, 0], [50, 50]])], units=viewer.layers[0].units)
    shapes.selected_data = {0}
    for layer in (viewer.layers["s12 heatmap"], shapes):  # whose own keys 2 and 3 would move and delete
        viewer.layers.selection.active = layer
        viewer.window._qt_viewer.setFocus()
        user.press("2", "3")
        assert layer.mode == "pan_zoom" and len(shapes.data) == 1
    viewer.layers["s13 heatmap"].visible = True
    assert visible() == ["s13", "s13 heatmap", "Shapes"] and not widget.saved.text()
    viewer.layers["s13 heatmap"].visible = viewer.layers["s13 outline"].visible = False
    user.press("1")
    assert "heatmap is hidden" in widget.notice.text()
    assert loose_grades() == [("s12", "moderate", False), ("s12", "limited", False)] * 2


def test_all_goes_on_working_after_closing_napari_is_cancelled(viewer, two_slides, dock, study, user, monkeypatch):
    score, annotate, grade = map(dock, ("Score", "Annotate", "Grade"))
    score.chooser.use_model(study.load_model("toy"))
    user.sign_in(grade)
    main = viewer.window._qt_window
    with monkeypatch.context() as patch:
        patch.setattr(type(main), "closeEvent", lambda _, event: event.ignore())  # what napari does on Cancel
        assert not QMainWindow.close(main)
    user.press("1")
    assert loose_grades() == [("s13", "high", False)]
    annotate.parent().raise_()
    user.wait(annotate.in_view)
    canvas.add_slide(viewer, study.open_slide(study.entry("s14")))
    user.mouse(viewer).box(100, 100, 400, 300)
    assert read_regions(annotate.drawing.path).area_px == pytest.approx(60_000, rel=0.05)
    user.wait(lambda: score.scoring and score.scoring.slide.id == "s14")


def test_grading_drawing_and_reporting_never_import_torch():
    modules = "cli.app, plugin.windows, plugin.grade.round, plugin.draw.queue, plugin.score.widget, reports.report"
    imports = "".join(f"import napari_softmoe.{name}\n" for name in modules.split(", "))
    assert python(f"{imports}import sys; print('torch' in sys.modules)").strip() == "False"
