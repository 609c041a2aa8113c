import csv
import os
import time

import numpy as np
import pytest
from made.processes import python
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import load_model, open_slide, score_slide
from napari_softmoe.geometry import world_to_slide
from napari_softmoe.model_spec import hashed_id
from napari_softmoe.plugin.view import canvas
from napari_softmoe.scoring import pipeline

PLUGIN = "napari-softmoe"


@pytest.fixture
def widget(viewer, dock, toy, user, tmp_path):
    widget = dock("Score")
    widget.use_model(toy)
    viewer.open(write_tiff(tmp_path / "s.tif", section(640, 512, lesion=(320, 160, 448, 288))), plugin=PLUGIN)
    user.wait(lambda: "to go" in widget.status.text())
    return widget


@pytest.fixture
def running(widget, user, monkeypatch):
    infer = pipeline._infer
    monkeypatch.setattr(pipeline, "_infer", lambda *arguments: time.sleep(0.1) or infer(*arguments))
    user.click(widget.score_button)
    user.wait(lambda: widget.results.heatmap and widget.results.heatmap.scored.any())
    return widget


def test_score_cancel_continue_and_fly_to_a_hotspot(running, viewer, user, toy, monkeypatch):
    user.click(running.cancel_button)
    user.wait(lambda: running.score_button.text == "Continue")
    assert viewer.layers["pending or unreadable"].data.any()
    monkeypatch.undo()
    user.click(running.score_button)
    user.wait(lambda: not running.running)
    assert running.results.verdict.text().startswith("Malignant (score")
    np.testing.assert_array_equal(
        viewer.layers["probability"].data, score_slide(running.session.slide, toy).probability
    )
    assert not viewer.layers["pending or unreadable"].data.any()
    assert viewer.layers["lesions"].features["area_mm2"].max() >= 16 * 0.064**2 - 1e-9
    running.results.hotspots.setCurrentRow(0)
    assert world_to_slide(viewer.scene.camera.center[-2:], 2) == pytest.approx((384, 224), abs=64)
    running.results.style_box.setCurrentText("outline")
    assert viewer.layers["outline"].visible and not viewer.layers["probability"].visible


@pytest.mark.parametrize("action", ["delete the heatmap", "delete the slide", "switch slide", "close the dock"])
def test_interfering_mid_run_stops_the_run(action, running, viewer, user, tmp_path):
    session = running.session
    if action == "switch slide":
        viewer.open(write_tiff(tmp_path / "other.tif", section(128, 128)), plugin=PLUGIN)
        user.wait(lambda: "16 instances" in running.status.text())
        assert not viewer.layers["probability"].visible
    elif action == "close the dock":
        viewer.window.remove_dock_widget(running)
    else:
        viewer.layers.remove("probability" if action == "delete the heatmap" else "s")
    user.pause(1000)
    done = session.done
    user.pause(600)
    assert session.done == done < session.wanted
    assert ("probability" in viewer.layers) == (action != "delete the heatmap")


def test_a_first_run_works_when_the_window_was_there_before_torch(toy, tmp_path):
    code = """
import sys, napari, napari_softmoe
viewer = napari.Viewer()
assert "torch" not in sys.modules
print(napari_softmoe.score_slide(*sys.argv[1:]).scored.sum())
viewer.close()
"""
    slide, empty = write_tiff(tmp_path / "s.tif", section(128, 128)), {"NAPARI_SOFTMOE_CACHE": str(tmp_path / "cache")}
    assert python(code, slide, toy.folder, env=os.environ | empty).strip() == "16"


def test_only_a_dragged_region_is_scored(widget, viewer, user):
    user.click(widget.region_button)
    screen = viewer.window._qt_viewer.canvas.native
    x, y = screen.width() / 2, screen.height() / 2
    user.drag(screen, (x - 30, y - 30), (x, y), (x + 30, y + 30))
    user.click(widget.score_button)
    user.wait(lambda: widget.results.heatmap and not widget.running)
    assert widget.results.heatmap.scored[7:9, 9:11].all() and widget.results.heatmap.scored.sum() <= 36


def test_an_unknown_mpp_is_asked_for(widget, viewer, user, tmp_path):
    Image.fromarray(section(128, 96)).save(tmp_path / "field.png")
    viewer.open(tmp_path / "field.png", plugin="napari")
    user.wait(lambda: "Type its mpp" in widget.status.text())
    assert not widget.score_button.enabled
    widget.mpp.value = 2
    user.wait(lambda: "12 instances" in widget.status.text())


def test_a_mosaic_of_unseen_fields_lights_up_where_the_masks_have_cancer(viewer, dock, user, data, tmp_path):
    with (data / "ocelot" / "labels.csv").open() as stream:
        unseen = [row for row in csv.DictReader(stream) if hashed_id(row["patient"]) not in load_model().spec.seen]
    names = [row["slide"].removesuffix(".jpg") for row in unseen[::5]][:9]
    pixels, cancer = (
        np.vstack([np.hstack([Image.open(data / "ocelot" / form.format(n)) for n in names[r::3]]) for r in range(3)])
        for form in ("images/{}.jpg", "masks/{}.png")
    )
    widget = dock("Score")
    viewer.open(write_tiff(tmp_path / "mosaic.tif", pixels, 0.778), plugin=PLUGIN)
    user.click(widget.score_button)
    user.wait(lambda: widget.results.heatmap and not widget.running, 240)
    share, lit = (cancer == 2).reshape(12, 256, 12, 256).mean((1, 3)), viewer.layers["lesions"].data > 0
    assert lit[share >= 0.5].mean() > 0.7 and lit[share == 0].mean() < 0.3


def test_experts_colour_the_visible_patches(viewer, dock, toy, user, tmp_path):
    canvas.show_slide(viewer, open_slide(write_tiff(tmp_path / "s.tif", section(128, 96, lesion=(0, 0, 64, 64)))))
    widget = dock("Experts")
    widget.model = toy
    user.click(widget.show_button)
    user.wait(lambda: "experts" in viewer.layers)
    assert viewer.layers["experts"].data.shape == (12, 16) and widget.rows.layout().count() == 4
