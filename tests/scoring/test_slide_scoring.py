"""The order of scoring, and what the Score widget does without its widget."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from made.predictors import Purple
from made.slides import section, write_tiff

from napari_softmoe import SoftMoEError, open_slide, score_slide
from napari_softmoe.core.geometry import Box
from napari_softmoe.plugin.state.slide_scoring import SlideScoring
from napari_softmoe.scoring.expert_map import ExpertReader
from napari_softmoe.scoring.order import Order
from napari_softmoe.scoring.run import Scorer


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)), st.tuples(*[st.integers(-3, 14)] * 4))
def test_every_wanted_cell_comes_once(wanted, focus):
    order, seen = Order(wanted), []
    while cells := order.take(3, Box(*focus)):
        seen += cells
        order.learn(cells[0], len(seen) % 7 / 7)
    assert sorted(map(list, seen)) == np.argwhere(wanted).tolist()


def test_a_compact_lesion_is_found_in_the_first_quarter():
    lesion = np.hypot(*(np.indices((40, 40)) - 27)) < 5
    order, seen = Order(np.ones_like(lesion)), np.zeros_like(lesion)
    for _ in range(100):
        for cell in order.take(4):
            seen[cell] = True
            order.learn(cell, 0.9 if lesion[cell] else 0.01)
    assert seen[lesion].all()


@pytest.fixture
def scoring(tmp_path):
    slide = open_slide(write_tiff(tmp_path / "s.tif", section(640, 512, lesion=(320, 160, 448, 288))))
    return SlideScoring(slide, Scorer(Purple()))


def test_the_view_comes_first_and_the_end_is_that_of_a_plain_run(scoring):
    scoring.plan(None, None, None)
    scoring.look_at(Box(512, 384, 640, 512))
    for _ in scoring.score():
        if scoring.done >= 12:
            scoring.cancel()
    first = scoring.run.snapshot()
    assert first.scored[12:, 16:].all() and first.scored.sum() == 16 and scoring.can_continue
    scoring.plan(None, None, None)
    assert scoring.wanted == 320 - 16
    list(scoring.score())
    np.testing.assert_array_equal(scoring.run.snapshot().logit, score_slide(scoring.slide, Purple()).logit)


def test_a_region_scores_only_its_cells_and_is_never_benign(scoring):
    scoring.plan(None, shapely.box(0, 0, 64, 96), None)
    list(scoring.score())
    heatmap = scoring.run.snapshot()
    assert heatmap.scored[:3, :2].all() and heatmap.scored.sum() == 6 and heatmap.verdict.label == "none"
    with pytest.raises(SoftMoEError, match="holds no tissue"):
        scoring.plan(None, shapely.box(700, 0, 800, 96), None)


def test_corrected_tissue_is_what_gets_scored(scoring):
    mask = scoring.tissue.mask.astype(np.uint8)
    mask[:, mask.shape[1] // 2 :] = 0
    scoring.plan(mask, None, None)
    list(scoring.score())
    heatmap = scoring.run.snapshot()
    assert heatmap.scored[:, :10].all() and not heatmap.scored[:, 10:].any()
    assert heatmap.info.scoring_key != scoring.info.scoring_key


def test_experts_are_mapped_patch_by_patch(scoring, toy):
    found = ExpertReader(toy).map(scoring.slide, Box(300, 150, 380, 200))
    assert (found.leading.shape, found.origin, found.patch_px) == ((12, 12), (288, 128), 8)
    assert found.load.sum() == pytest.approx(1) and len(found.typical) == 4
    with pytest.raises(SoftMoEError, match="Zoom in"):
        ExpertReader(toy).map(scoring.slide, Box(0, 0, 640, 512))
