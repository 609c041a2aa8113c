"""The plain viewer, and which slides it opens."""

import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from made.predictors import Purple
from made.slides import section, write_tiff
from PIL import Image
from qtpy.QtCore import QPoint
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QInputDialog

from napari_softmoe import SoftMoEError
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.score import summary
from napari_softmoe.plugin.state.opening import open_viewing
from napari_softmoe.plugin.view.camera import fly_to, visible_box

LARGE, SMALL = (320, 160, 448, 288), (128, 352, 192, 416)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Whichever model is chosen, it finds exactly the purple."""
    monkeypatch.setattr("napari_softmoe.plugin.state.scoring_queue.open_predictor", lambda model: Purple())
    two = section(640, 512, (32, 32, 608, 480), LARGE)
    two[SMALL[1] : SMALL[3], SMALL[0] : SMALL[2]] = two[160:224, 320:384]
    write_tiff(tmp_path / "slides" / "case1-a.tif", two)
    write_tiff(tmp_path / "slides" / "case1-b.tif", section(256, 256))
    write_tiff(tmp_path / "slides" / "case12.tif", section(128, 128))
    (tmp_path / "slides" / "damaged.svs").write_bytes(b"no slide")
    return tmp_path / "slides"


@pytest.fixture
def window(folder, toy, focused, user):
    window = focused(windows.viewing_window, open_viewing(folder, case="case1", model=str(toy.folder)))
    user.wait(lambda: window.panel.slide)
    return window


@pytest.fixture
def scored(window, user):
    user.click(window.panel.find_button)
    user.wait(lambda: window.panel.measures.findings and not window.panel.busy)
    return window.panel


def centre(window):
    box = visible_box(window.viewer, 2)
    return (box.left + box.right) / 2, (box.top + box.bottom) / 2


def test_it_opens_on_plain_he_and_one_button_scores_the_case(window, user):
    panel = window.panel
    assert [layer.name for layer in window.viewer.layers] == ["case1-a"]
    user.click(panel.find_button)
    user.wait(lambda: panel.measures.findings and not panel.busy)
    assert panel.measures.sentence.text().startswith("Two suspicious areas")
    assert "on 1 of 2 slides. " in panel.about_case.text()
    assert "verdict on the case is malignant" in panel.about_case.text()
    for lesion in (LARGE, SMALL, LARGE):
        user.press("s")
        assert centre(window) == pytest.approx(np.reshape(lesion, (2, 2)).mean(0), abs=2)
    user.press("Next")
    user.wait(lambda: "No suspicious area" in panel.measures.sentence.text())
    assert panel.toolbar.active.heatmap.info.slide == panel.title.text() == "case1-b"
    assert not panel.measures.lesions.count()


def test_it_says_why_the_first_tiles_take_long(window, user, monkeypatch):
    loaded, predict = threading.Event(), Purple.predict
    monkeypatch.setattr(Purple, "predict", lambda *given: loaded.wait() and predict(*given))
    user.click(window.panel.find_button)
    try:
        user.wait(lambda: "tiles" in window.panel.measures.sentence.text())
        assert "Loading the model" in window.panel.measures.sentence.text()
    finally:
        loaded.set()
    user.wait(lambda: window.panel.measures.findings and not window.panel.busy)


def test_a_marked_margin_is_measured_to_and_comes_back(scored, window, user):
    def distance():
        user.wait(lambda: scored.measures.findings and not scored.busy)
        return scored.measures.findings.lesions[0].to_edge_mm

    assert distance() == pytest.approx(0.256, abs=0.01)
    user.press("m")
    user.mouse(window.viewer).drag((250, 250), (250, 300))
    assert "covers none of the section's outer edge" in scored.measures.notice.text()
    user.mouse(window.viewer).drag((32, 100), (32, 300))
    assert distance() == pytest.approx(0.576, abs=0.01)
    user.press("Next", "Prior")
    assert distance() == pytest.approx(0.576, abs=0.01)
    user.click(scored.measures.clear_button)
    assert distance() == pytest.approx(0.256, abs=0.01)


def test_turned_the_heatmap_stays_on_its_tissue_and_the_arrows_follow_the_screen(scored, window, user):
    def colour(across, down):
        at = window.panel.toolbar.canvas_widget.mapTo(
            window, window.panel.toolbar.canvas_widget.rect().center()
        ) + QPoint(across, down)
        image = window.grab().toImage()
        return np.mean([image.pixelColor(at + QPoint(x, 0)).getRgb()[:3] for x in range(-4, 5)], 0)

    scored.measures.lesions.setCurrentRow(1)  # its lines are out of the way
    fly_to(window.viewer, (256, 224), 2)
    window.viewer.scene.camera.zoom = 0.5
    # The large lesion lies to the right, and then below, to the left and above.
    for way, key in (((1, 0), "Right"), ((0, 1), "Down"), ((-1, 0), "Left"), ((0, -1), "Up")):
        assert centre(window) == pytest.approx((256, 224), abs=2)
        assert colour(*np.multiply(way, 128))[2] < 100  # yellow on purple
        assert colour(*np.multiply(way, -128))[2] > 160
        user.press("h")
        assert colour(*np.multiply(way, 128)) == pytest.approx((120, 60, 150), abs=20)
        user.press("h", key)
        assert centre(window)[0] > 300
        fly_to(window.viewer, (256, 224), 2)
        user.press("shift+r")


def test_one_click_saves_one_page(scored, user, monkeypatch):
    opened, pages, write = [], [], summary._write_page
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    monkeypatch.setattr(summary, "_write_page", lambda html, *rest: (pages.append(html), write(html, *rest)))
    user.press("Next")
    user.click(scored.case_button)
    user.wait(lambda: opened)
    assert len(re.findall(rb"/Type /Page\b", Path(opened[0].toLocalFile()).read_bytes())) == 1
    assert "The deciding slide: case1-a" in pages[0]
    assert "Two suspicious areas" in pages[0]
    assert "Model: purple" in pages[0]


def test_a_field_is_asked_its_resolution(toy, focused, user, tmp_path, monkeypatch):
    Image.fromarray(section(128, 96)).save(tmp_path / "field.png")
    panel = focused(windows.viewing_window, open_viewing(tmp_path / "field.png", model=str(toy.folder))).panel
    user.wait(lambda: panel.slide)
    monkeypatch.setattr(QInputDialog, "getDouble", lambda *_: (2.0, True))
    user.click(panel.find_button)
    user.wait(lambda: panel.measures.findings and not panel.busy)
    assert panel.measures.findings.measures.tissue_mm2 == pytest.approx(0.256 * 0.192)


def test_the_slide_on_screen_is_scored_first_and_a_bad_one_stops_nothing(folder, toy):
    session = open_viewing(folder, model=str(toy.folder))
    steps = session.score_all()
    order = [next(steps).address.id]
    session.turn_to(2)
    order += [viewed.address.id for viewed in steps]
    assert order == ["case1-a", "case12", "damaged", "case1-b"]
    assert session.status(session.slides[3]) == "could not be scored"
    assert not session.is_case


def test_a_case_of_a_study_comes_with_its_heatmaps(study):
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace("patient 13,", "patient 12,"))
    session = open_viewing(study.folder, case="Patient 12", model="toy")
    assert [(one.slide, one.verdict.label) for one in session.case.slides] == [("s12", "benign"), ("s13", "malignant")]


def test_another_slides_heatmap_is_refused(study, folder):
    shutil.copytree(study.heatmap_path("toy", "s13"), folder / "h.ome.zarr")
    with pytest.raises(SoftMoEError, match="is not the slide"):
        open_viewing(folder / "case1-a.tif", heatmap=folder / "h.ome.zarr")
