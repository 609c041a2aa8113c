"""On a laptop's screen, no caption in any window is covered or cut, and no message moves a button."""

import re

import shapely
from made.layout import moved, places, spoilt_captions
from made.studies import add_grades_and_regions
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QAbstractButton, QApplication, QComboBox, QLabel, QWidget

from napari_softmoe import open_slide, score_slide
from napari_softmoe.grading.rounds import RoundOptions, draw_round, open_round
from napari_softmoe.grading.session import RoundSession
from napari_softmoe.grading.submission import Grade
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.state.opening import open_viewing
from napari_softmoe.plugin.state.recent_models import remember_model
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.toolbar import toolbar_of


def settle():
    QApplication.processEvents()
    for _ in range(8):  # each nested layout takes a turn of its own, and no new text may arrive meanwhile
        QApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)


def assert_whole(window):
    settle()
    texts = [part.text() + " " + part.toolTip() for part in window.findChildren((QLabel, QAbstractButton))]
    assert not re.findall(r"\b(?:cells?|instances?|mpp|napari-softmoe \w+)\b|\d\.\d{4}", " ".join(texts))
    assert window.width() <= 1366
    assert window.height() <= 768
    assert not window.panel.verticalScrollBar().maximum()
    assert spoilt_captions(window) == []


def test_the_check_sees_a_covered_and_a_cut_caption(qtbot):
    qtbot.addWidget(window := QWidget())
    QLabel("under", window).setGeometry(0, 0, 100, 20)
    QComboBox(window).setGeometry(50, 0, 100, 20)
    QLabel("far too long for its room", window).setGeometry(0, 40, 40, 20)
    window.show()
    assert spoilt_captions(window) == ["cut: far too long for its room", "covered: under"]


def test_grading_to_the_last_case(study, focused, user):
    window = focused(windows.grading_window, draw_round(study, "r", RoundOptions(["toy"], 2, show_diagnosis=True))[0])
    panel = window.panel
    assert_whole(window)
    user.sign_in(panel)
    user.take_time(panel.session.worklist)
    user.wait(lambda: panel.ready)
    assert_whole(window)
    before = places(window)
    for key, graded in (("5", 1), ("1", 2)):
        user.press(key)
        user.wait(lambda graded=graded: panel.session.graded == graded and panel.ready)
    assert "All cases are graded" in panel.caption.text()
    assert panel.who.text() == "Grading as synthetic"
    assert panel.cases.rows.item(0).text() == "1.  Limited (artefact)"
    assert_whole(window)
    assert moved(before) == []


def test_the_consensus(study, focused, user):
    add_grades_and_regions(study, ("synthetic A",))
    other = RoundSession(open_round(study), "synthetic B")
    for index, case in enumerate(other.cases):
        other.show(case.alias, other.round.heatmap(case))
        other.save(Grade("moderate", comment="a long remark " * 40 * index), {})
    window = focused(windows.grading_window, open_round(study))
    window.panel.consensus.setChecked(True)
    user.sign_in(window.panel, "meeting")
    user.wait(lambda: window.panel.ready)
    before = places(window)
    for _ in range(2):
        user.press("Right")
        user.wait(lambda: window.panel.ready)
        assert_whole(window)
        assert moved(before) == []


def test_drawing_with_every_kind_of_message(study, focused, user):
    window = focused(windows.drawing_window, study)
    panel = window.panel
    user.sign_in(panel)
    user.take_time(panel.session.worklist)
    user.wait(lambda: panel.ready)
    assert_whole(window)
    before = places(window)
    panel.change(lambda drawing: drawing.apply("tumor", shapely.box(100, 100, 200, 200)))
    panel.change(lambda drawing: drawing.apply("reviewed", shapely.box(300, 100, 400, 200)))
    for step in ("n", "d", "w"):
        user.press(step)
        assert_whole(window)
        assert moved(before) == []
    user.click(panel.compare_button)
    user.click(panel.question.yes)
    user.wait(lambda: "Dice" in panel.overlap.figures.text())
    assert_whole(window)
    assert moved(before) == []


def test_the_viewer(study, focused, user):
    window = focused(windows.viewing_window, open_viewing(study.folder, case="s01", model="toy"))
    user.wait(lambda: window.panel.slide)
    assert_whole(window)
    before = places(window)
    user.press("Return")
    user.wait(lambda: window.panel.measures.findings and not window.panel.busy)
    user.click(window.panel.measures.node)
    assert_whole(window)
    assert moved(before) == []


def test_the_widgets_in_napari(viewer, dock, study, fine_toy, user, tmp_path):
    viewer.window.resize(1360, 740)
    remember_model(fine_toy)
    slide = open_slide(study.slide_path(study.entry("s13")))
    canvas.show_slide(viewer, slide)
    widgets = {name: dock(name) for name in ("Score", "Teach", "Annotate", "Grade", "Overlap", "Experts", "Study")}
    user.sign_in(widgets["Grade"])
    before = {}

    def in_front(name):
        user.wait(lambda: widgets[name].parent().raise_() or widgets[name].in_view())
        settle()
        return widgets[name]

    for name in widgets:
        before[name] = places(in_front(name))
        assert spoilt_captions(widgets[name], toolbar_of(viewer)) == []
    canvas.show_heatmap(viewer, score_slide(slide, fine_toy, quick=True))
    user.wait(lambda: in_front("Score").results.measures.findings)
    user.wait(lambda: in_front("Teach").session)
    for name in widgets:
        assert spoilt_captions(in_front(name), toolbar_of(viewer)) == []
        assert moved(before[name]) == []

    widget = in_front("Study")
    (tmp_path / "t.csv").write_text("slide,label\ns00,0\ns01,1\n")
    widget.form.table.value = tmp_path / "t.csv"
    user.click(widget.create_button)
    settle()
    assert list(widget.form.meanings) == ["0", "1"]
    assert spoilt_captions(widget) == []
    assert widget.create_button.text() not in moved(before["Study"])
    widget.open(study.folder)
    for page in range(widget.tabs.count()):
        widget.tabs.setCurrentIndex(page)
        settle()
        assert spoilt_captions(widget) == []
