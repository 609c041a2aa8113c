import csv
import os
import threading

import numpy as np
import pytest
from made.processes import python
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import load_model, open_slide, score_slide
from napari_softmoe.core.geometry import world_to_slide
from napari_softmoe.models.seen import hashed_id
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.plugin.state.slide_scoring import SlideScoring
from napari_softmoe.plugin.view import canvas

PLUGIN = "napari-softmoe"


@pytest.fixture
def widget(viewer, dock, toy, user, tmp_path):
    widget = dock("Score")
    widget.chooser.use_model(toy)
    viewer.open(write_tiff(tmp_path / "s.tif", section(640, 512, lesion=(320, 160, 448, 288))), plugin=PLUGIN)
    user.wait(lambda: "to go" in widget.status.text())
    return widget


@pytest.fixture
def go_on(widget, user, monkeypatch):
    """Press Score, and hold the run after its first batch until this event is set."""
    go_on, score = threading.Event(), SlideScoring.score

    def held(scoring):
        for _ in score(scoring):
            go_on.wait()
            yield

    monkeypatch.setattr(SlideScoring, "score", held)
    user.click(widget.score_button)
    try:
        user.wait(lambda: widget.results.heatmap and widget.results.heatmap.scored.any())
        yield go_on
    finally:
        go_on.set()


def names(viewer):
    return [layer.name for layer in viewer.layers]


def test_score_stop_continue_and_fly_to_a_lesion(widget, go_on, viewer, user, toy):
    user.click(widget.cancel_button)
    go_on.set()
    user.wait(lambda: widget.score_button.text() == "Continue")
    assert viewer.layers["s not scored"].data.any()
    user.click(widget.score_button)
    user.wait(lambda: not widget.running)
    user.wait(lambda: widget.results.measures.findings)
    assert widget.results.verdict.text() == "The model's verdict is malignant."
    assert names(viewer) == ["s", "s heatmap", "s outline", "s lesions"]
    assert viewer.layers["s lesions"].data[5:9, 10:14].tolist() == [[1] * 4] * 4
    np.testing.assert_array_equal(viewer.layers["s heatmap"].data, score_slide(widget.scoring.slide, toy).probability)
    user.click(widget.results.boxes["lesions"])
    assert viewer.layers["s lesions"].features["area_mm2"].max() >= 16 * 0.064**2 - 1e-9
    assert viewer.layers["s lesions"].visible
    user.wait(widget.results.measures.lesions.count)
    user.click_row(widget.results.measures.lesions, 0)
    assert world_to_slide(viewer.scene.camera.center[-2:], 2) == pytest.approx((384, 224), abs=64)
    user.press("o")
    assert viewer.layers["s outline"].visible and not viewer.layers["s heatmap"].visible

    scored = widget.results.heatmap.content_hash
    user.wheel(widget.chooser.mpp)
    assert widget.chooser.mpp.value() == 2 and "s heatmap" in viewer.layers
    widget.chooser.mpp.setValue(2.5)
    user.wait(widget.offer.isVisible)
    user.click(widget.saved_button)
    user.wait(lambda: widget.chooser.mpp.value() == 2)
    assert widget.results.heatmap.content_hash == scored


def test_another_slide_leaves_scoring_and_corrections_as_they_were(widget, go_on, viewer, user, tmp_path):
    viewer.open(write_tiff(tmp_path / "other.tif", section(128, 128)), plugin=PLUGIN)
    user.wait(lambda: "16 tiles" in widget.status.text())
    assert "Still scoring s (" in widget.status.text() and not viewer.layers["s heatmap"].visible
    assert "other tissue" not in viewer.layers
    user.click(widget.scope.tissue_button)
    viewer.layers["other tissue"].fill((1, 1), 0)
    go_on.set()
    user.wait(lambda: not widget.queue.running)
    viewer.layers["s"].visible = True
    user.wait(lambda: "scored in" in widget.status.text())
    assert widget.results.heatmap.finished and viewer.layers["s heatmap"].visible
    viewer.layers.remove("s")
    user.wait(lambda: "No tissue was found" in widget.status.text())
    assert not viewer.layers["other tissue"].data.any() and not viewer.layers["s heatmap"].visible


@pytest.mark.parametrize("action", ["delete the heatmap", "delete the slide", "close the dock"])
def test_interfering_stops_the_run_and_keeps_what_is_scored(action, widget, go_on, viewer, user):
    scoring, queue = widget.scoring, widget.queue
    if action == "close the dock":
        viewer.window.remove_dock_widget(widget)
    else:
        viewer.layers.remove("s heatmap" if action == "delete the heatmap" else "s")
    go_on.set()
    user.wait(lambda: not queue.running)
    assert scoring.done < scoring.wanted and len(autosave_of(scoring.info.fingerprint).offered()) == 1
    assert ("s heatmap" in viewer.layers) == (action != "delete the heatmap")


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


def test_only_a_dragged_region_is_scored_and_continue_does_the_rest(widget, viewer, user):
    user.click(widget.scope.region_button)
    mouse, shapes = user.mouse(viewer), viewer.layers["s region to score"]
    mouse.down((290, 230))
    # napari passes over moves that come quickly.
    user.wait(lambda: mouse.move((340, 270), (350, 280)) or (shapes.data and np.ptp(shapes.data[0], axis=0).min() > 35))
    mouse.up((350, 280))
    user.click(widget.score_button)
    user.wait(lambda: not widget.running)
    assert widget.results.heatmap.scored[7:9, 9:11].all() and widget.results.heatmap.scored.sum() == 4
    assert widget.score_button.text() == "Continue"
    user.click(widget.score_button)
    user.wait(lambda: not widget.running)
    assert widget.results.heatmap.finished


def test_an_unknown_resolution_is_asked_for(widget, viewer, user, tmp_path):
    Image.fromarray(section(128, 96)).save(tmp_path / "field.png")
    viewer.open(tmp_path / "field.png", plugin="napari")
    user.wait(lambda: "does not state its resolution" in widget.status.text())
    assert not widget.score_button.isEnabled()
    widget.chooser.mpp.setValue(2)
    user.wait(lambda: "12 tiles" in widget.status.text())


def test_a_mosaic_of_real_fields_lights_up_where_the_masks_have_cancer(viewer, dock, user, data, tmp_path):
    spec = load_model().spec
    with (data / "ocelot" / "labels.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if hashed_id(spec.salt + row["patient"]) not in spec.trained_on]
    names = [row["slide"] for row in rows[:: len(rows) // 4]][:4]
    pixels, cancer = (
        np.vstack([np.hstack([Image.open(data / "ocelot" / form.format(n)) for n in names[r::2]]) for r in range(2)])
        for form in ("images/{}.jpg", "masks/{}.png")
    )
    widget = dock("Score")
    viewer.open(write_tiff(tmp_path / "mosaic.tif", pixels, 0.778), plugin=PLUGIN)
    user.click(widget.quick)
    user.click(widget.score_button)
    user.wait(lambda: widget.results.heatmap and not widget.running, 900)
    heatmap = widget.results.heatmap
    shown = viewer.layers["mosaic heatmap (quick look)"].data
    at = ((np.arange(2048) + 0.5) / heatmap.finest_px).astype(int)
    lit = (shown >= heatmap.cutoff)[np.ix_(at, at)]
    assert lit[cancer == 2].mean() > 0.7 and lit[cancer == 1].mean() < 0.3


def test_experts_colour_the_visible_patches(viewer, dock, toy, user, tmp_path):
    canvas.show_slide(viewer, open_slide(write_tiff(tmp_path / "s.tif", section(128, 96, lesion=(0, 0, 64, 64)))))
    widget = dock("Experts")
    widget.model = toy
    user.click(widget.show_button)
    user.wait(lambda: "s experts" in viewer.layers)
    assert viewer.layers["s experts"].data.shape == (12, 16) and widget.rows.layout().count() == 4
