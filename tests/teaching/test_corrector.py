"""Strokes on a made heatmap with three kinds of tissue, each in two far-apart bands."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from made.heatmaps import fine_heatmap_of, heatmap_of
from made.slides import section, write_tiff

from napari_softmoe import SoftMoEError, open_slide
from napari_softmoe.core.geometry import Box
from napari_softmoe.heatmaps.embeddings import quantised
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.teaching.corrector import HeatmapCorrector
from napari_softmoe.teaching.patches import check_teachable, laid_out
from napari_softmoe.teaching.strokes import Strokes, agreeing_everywhere, saved_strokes

KIND = np.tile(np.repeat([0, 1, 2, 0, 1, 2], 16), (32, 1))
FALSE_ALARM, TUMOUR, MISSED = (np.s_[:, 16 * band + 4 : 16 * band + 12] for band in (3, 4, 5))


def corrector_of(probabilities=(0.9, 0.9, 0.1), glass_kind=None, mimicry=0.0, kind=KIND):
    """``mimicry`` is the cosine of the first kind's look with that of the others."""
    heatmap = fine_heatmap_of(np.choose(kind, probabilities))
    looks = np.eye(24)[:3]
    looks[1:] = mimicry * looks[0] + np.sqrt(1 - mimicry**2) * looks[1:]
    vectors = looks[kind] + np.random.default_rng(0).normal(0, 0.02, (*KIND.shape, 24))
    embeddings = quantised(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
    tiles = {(y, x): embeddings[8 * y : 8 * y + 8, 8 * x : 8 * x + 8] for y, x in np.ndindex(4, 12)}
    return HeatmapCorrector(heatmap, replace(laid_out(heatmap, tiles), on_tissue=glass_kind != kind))


def dabs(*places, radius=60):
    return Regions(tuple(Region(areas_of(shapely.Point(x, 400).buffer(radius)), kind) for kind, x in places))


def corrected(corrector, strokes, view=None):
    """The heatmap of a user who agrees to every change."""
    return corrector.taught(agreeing_everywhere(strokes, 2400, 800), view).heatmap


def test_far_from_a_dab_nothing_leaves_the_outline_until_the_user_agrees(tmp_path):
    corrector = corrector_of()
    strokes = Strokes(open_slide(write_tiff(tmp_path / "a.tif", section(2400, 800))))
    strokes.paint("other", shapely.Point(200, 400).buffer(60))
    asked = corrector.taught(strokes.regions)
    assert not asked.heatmap.outline.intersects(shapely.Point(200, 400).buffer(130))
    assert asked.heatmap.fine[FALSE_ALARM].min() == pytest.approx(0.9)
    assert asked.spared[FALSE_ALARM].all()
    assert not asked.spared[TUMOUR].any()
    strokes.agree(asked.spared_area)
    agreed = corrector.taught(strokes.regions)
    assert agreed.heatmap.fine[FALSE_ALARM].max() < 0.5
    assert not agreed.spared_words

    strokes.paint("other", shapely.Point(600, 400).buffer(60))
    assert corrector.taught(strokes.regions).heatmap.fine[TUMOUR].min() > 0.5


@pytest.mark.parametrize(
    ("dab", "changed", "kept"), [(("other", 200), FALSE_ALARM, TUMOUR), (("tumor", 1000), MISSED, TUMOUR)]
)
def test_one_dab_corrects_like_tissue_far_away_and_leaves_unlike_tissue(dab, changed, kept):
    corrector = corrector_of()
    taught = corrected(corrector, dabs(dab))
    assert ((taught.fine[changed] > 0.5) == (dab[0] == "tumor")).all()
    np.testing.assert_allclose(taught.fine[kept], corrector.untaught.fine[kept], atol=0.01)
    assert (taught.info.origin, taught.verdict.label, taught.info.title) == ("taught", "none", "made (taught)")
    assert taught.positive[:, 13].all() == (dab[0] == "tumor")


def test_what_lies_under_a_stroke_obeys_it_even_against_other_strokes_on_like_tissue():
    strokes = Regions(dabs(("other", 200)).regions + dabs(("tumor", 1404), radius=2).regions)
    taught = corrected(corrector_of(), strokes)
    assert taught.outline.contains(strokes.union("tumor"))
    assert not taught.outline.intersects(shapely.Point(200, 400).buffer(58))


def test_tumour_dabbed_over_the_edge_of_the_tissue_lights_no_other_glass():
    strokes = dabs(("tumor", 800))
    all_tissue, with_glass = (corrected(corrector_of((0.1, 0.1, 0.1), kind), strokes).fine for kind in (None, 2))
    assert with_glass[TUMOUR].min() > 0.5 and with_glass[MISSED].max() < 0.5 < all_tissue[MISSED].min()


def test_a_dab_that_agrees_with_a_sure_model_changes_nothing():
    corrector = corrector_of((0.001, 0.9, 0.1))
    np.testing.assert_allclose(corrected(corrector, dabs(("other", 200))).fine, corrector.untaught.fine, atol=1e-5)
    assert corrected(corrector, Regions()) is corrector.untaught


def test_not_tumour_alone_leaves_a_surer_tumour_that_looks_somewhat_alike():
    corrector, strokes = corrector_of((0.8, 0.95, 0.02), mimicry=0.7), dabs(("other", 200))
    taught = corrected(corrector, strokes)
    assert taught.fine[FALSE_ALARM].max() < 0.5 and taught.fine[TUMOUR].min() > 0.94
    assert "Brighter places may be tumour" in corrector.taught(strokes).caution


def test_not_tumour_on_the_surest_place_also_clears_weaker_alarms_that_look_somewhat_alike():
    corrector, strokes = corrector_of((0.8, 0.7, 0.02), mimicry=0.7), dabs(("other", 200))
    assert corrected(corrector, strokes).fine.max() < 0.5
    assert not corrector.taught(Regions(strokes.regions + dabs(("tumor", 600)).regions)).caution


def test_a_small_sure_focus_is_held_while_the_false_alarms_around_it_are_swept_away():
    focus = np.hypot(*(np.indices(KIND.shape) - 20)) < 5
    corrector, strokes = corrector_of((0.8, 0.95), mimicry=0.7, kind=focus.astype(int)), dabs(("other", 1500))
    taught = corrected(corrector, strokes)
    assert taught.fine[20, 20] > 0.93 and taught.fine[:, 40:].max() < 0.5


def test_a_dab_of_tumour_counts_for_more_near_it_than_on_the_same_tissue_far_away():
    taught = corrected(corrector_of(), dabs(("tumor", 1000)))
    assert taught.fine[24, 40] > 0.99 > taught.fine[24, 88] > 0.5


def test_the_view_alone_is_corrected_as_the_whole_slide_will_be():
    corrector, strokes = corrector_of(), dabs(("other", 200))
    early, whole = corrected(corrector, strokes, Box(0, 0, 600, 400)), corrected(corrector, strokes)
    np.testing.assert_allclose(early.fine[:16, :24], whole.fine[:16, :24], atol=1e-5)
    assert early.fine[FALSE_ALARM].min() > 0.5


def test_the_next_dab_goes_to_doubtful_tissue_unlike_any_stroke():
    corrector = corrector_of((0.5, 0.99, 0.45))
    assert corrector.most_unsure(Regions(), corrector.untaught)[0] // 400 % 3 == 0
    strokes = dabs(("other", 200))
    assert corrector.most_unsure(strokes, corrected(corrector, strokes))[0] // 400 % 3 == 2


@pytest.mark.parametrize(("origin", "cause"), [("model", "no fine map"), ("imported", "another program")])
def test_a_heatmap_that_cannot_be_taught_says_what_to_do(origin, cause):
    with pytest.raises(SoftMoEError, match=f"{cause}.*Score the slide with"):
        check_teachable(heatmap_of([[0.5]], origin=origin))


def test_strokes_replace_each_other_are_saved_at_once_and_follow_a_renamed_slide(tmp_path):
    strokes = Strokes(open_slide(write_tiff(tmp_path / "a.tif", section(256, 256))))
    strokes.paint("tumor", shapely.box(0, 0, 100, 100))
    strokes.paint("other", shapely.box(50, 0, 150, 100))
    strokes.paint("erase", shapely.box(0, 0, 256, 50))
    strokes.paint("erase", shapely.box(0, 0, 256, 256))
    strokes.undo()
    again = saved_strokes(open_slide((tmp_path / "a.tif").rename(tmp_path / "b.tif")))
    assert (again.union("tumor").area, again.union("other").area) == (2500, 5000)
