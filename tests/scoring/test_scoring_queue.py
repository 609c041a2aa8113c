"""Several slides in one window, without the window."""

import numpy as np
import pytest
import shapely
from made.slides import section, write_tiff

from napari_softmoe import open_heatmap, open_slide
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.plugin.state.recent_models import recent_models, remember_model
from napari_softmoe.plugin.state.scoring_queue import Choices, ScoringQueue, Task

NOTHING = shapely.MultiPolygon()


@pytest.fixture
def slides(tmp_path):
    pixels = {"a": section(256, 128, lesion=(64, 32, 160, 128)), "b": section(128, 128)}
    return [open_slide(write_tiff(tmp_path / f"{name}.tif", pixels[name])) for name in "ab"]


def score(queue, scoring, drawn=NOTHING, **choices):
    queue.start(scoring, Choices(**choices), None, drawn)
    queue.carry_out(scoring)
    queue.ended(scoring)
    return scoring.run.snapshot()


def test_a_heatmap_and_corrected_tissue_come_back_in_another_window(slides, toy):
    queue = ScoringQueue()
    scoring = queue.open(Task(slides[0], toy))
    mask = scoring.tissue.mask.astype(np.uint8)
    mask[:, mask.shape[1] // 2 :] = 0
    queue.correct_tissue(scoring, mask)
    heatmap = score(queue, scoring)
    assert heatmap.scored.sum() == 16
    later = ScoringQueue()
    (kept,) = autosave_of(slides[0].fingerprint).offered()
    assert open_heatmap(kept.path).content_hash == heatmap.content_hash and str(kept).startswith("toy, 2 µm per pixel")
    scoring = later.open(Task(slides[0], toy))
    np.testing.assert_array_equal(later.tissue(scoring).mask, mask)
    later.correct_tissue(scoring, scoring.tissue.mask)
    later.plan(scoring, Choices(), None, None)
    assert scoring.wanted == 16


def test_a_region_stays_with_its_slide_and_going_on_scores_the_rest(slides, toy):
    queue, corner = ScoringQueue(), shapely.box(0, 0, 64, 64)
    first, second = (queue.open(Task(slide, toy)) for slide in slides)
    queue.only_region[slides[0].fingerprint] = True
    assert score(queue, second, corner).finished
    assert score(queue, first, corner).scored.sum() == 4 and first.can_continue
    assert score(queue, first, corner).finished


def test_turning_to_another_slide_stops_nothing_and_another_resolution_does(slides, toy):
    queue = ScoringQueue()
    first = queue.open(Task(slides[0], toy))
    queue.start(first, Choices(), None, NOTHING)
    queue.turn_to(Task(slides[1], toy))
    assert not first.cancelled and queue.elsewhere(None) == "Still scoring a (0%)."
    queue.turn_to(Task(open_slide(slides[0].path, 2.5), toy))
    queue.carry_out(first)
    (kept,) = autosave_of(slides[0].fingerprint).offered()
    assert first.cancelled and 0 < open_heatmap(kept.path).scored.sum() < 32


def test_the_whole_wide_look_comes_first_and_a_quick_one_can_be_continued(slides, fine_toy):
    queue = ScoringQueue()
    scoring = queue.open(Task(slides[0], fine_toy))
    quick = score(queue, scoring, quick=True)
    assert quick.info.quick and quick.finished and scoring.done == 8 and "given the wide look" in scoring.summary()
    scoring = (later := ScoringQueue()).open(Task(slides[0], fine_toy))
    later.plan(scoring, Choices(), None, None)
    assert not scoring.run.snapshot().unseen.any() and scoring.can_continue
    full = score(later, scoring)
    assert full.finished and not full.info.quick and 0 < scoring.done <= 32


def test_later_slides_start_from_the_model_chosen_last(toy):
    (packaged,) = recent_models()
    remember_model(toy)
    assert [model.folder for model in recent_models()] == [toy.folder, packaged.folder]
    remember_model(packaged)
    assert recent_models()[0].folder == packaged.folder
