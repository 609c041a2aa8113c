"""The wide look, the gate and the close look, and the map that follows from them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made.heatmaps import POINT, fine_heatmap_of
from made.predictors import in_two_looks
from made.slides import section, spoil_tile, write_tiff
from scipy.special import expit, logit

from napari_softmoe import open_heatmap, open_slide, save_heatmap, score_slide
from napari_softmoe.heatmaps.fine_map import seamless, tile_logits
from napari_softmoe.heatmaps.heatmap import Look, Status
from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.heatmaps.operating_point import Aim
from napari_softmoe.models.spec import Architecture, ModelSpec
from napari_softmoe.scoring.pipeline import Scores
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.study.cohort import Entry
from napari_softmoe.training.calibration import ScoredScene, ValidationSlide, fit_points
from napari_softmoe.training.cutoffs import LEVELS, LookCounts, count_validation, fit_cutoff, fit_gate

LESION = (320, 160, 448, 288)


@pytest.fixture
def scorer():
    return Scorer(in_two_looks())


@pytest.fixture
def slide(tmp_path):
    return open_slide(write_tiff(tmp_path / "s.tif", section(640, 512, lesion=LESION), compression="zlib"))


def passes(run, slide, scorer, monkeypatch):
    seen, record = [], run.record
    monkeypatch.setattr(run, "record", lambda s, t: seen.extend((s.look, cell) for cell in s.tiles) or record(s, t))
    list(run.steps(slide, scorer))
    return seen


def test_all_tissue_is_seen_wide_before_the_most_suspicious_is_seen_close(scorer, slide, monkeypatch):
    run = scorer.begin(slide, scorer.describe(slide))
    seen = passes(run, slide, scorer, monkeypatch)
    assert [look for look, _ in seen] == ["wide"] * 80 + ["close"] * (len(seen) - 80)
    row, column = seen[80][1]
    assert 4 <= row <= 9 and 10 <= column <= 13
    heatmap = run.snapshot()
    assert (heatmap.look[5:9, 10:14] == Look.CLOSE).all() and heatmap.finished
    assert (heatmap.look == Look.SKIPPED).sum() == 320 - (len(seen) - 80) > 200
    assert run.progress.done == run.progress.total == len(seen)


def test_a_full_run_continues_a_stored_quick_one_to_the_same_end(scorer, slide, tmp_path, monkeypatch):
    quick = scorer.whole(slide, quick=True)
    assert quick.finished and quick.info.quick and quick.info.operating_point == scorer.predictor.wide.operating_point
    save_heatmap(quick, tmp_path / "quick.ome.zarr")
    run = scorer.begin(slide, scorer.describe(slide))
    run.adopt(open_heatmap(tmp_path / "quick.ome.zarr"))
    waiting = run.snapshot()
    assert not waiting.finished and not waiting.unseen.any() and not np.isnan(waiting.fine).any()
    assert {look for look, _ in passes(run, slide, scorer, monkeypatch)} == {"close"}
    assert run.snapshot().content_hash == scorer.whole(slide).content_hash != quick.content_hash


def test_both_engines_give_the_same_fine_map(fine_toy, slide):
    fast, exact = (score_slide(slide, fine_toy, device="cpu", exact=exact) for exact in (False, True))
    np.testing.assert_allclose(fast.fine, exact.fine, atol=0.1)


@pytest.mark.parametrize("quick", [False, True])
def test_tissue_that_cannot_be_read_is_never_skipped_as_benign(quick, scorer, tmp_path):
    path = write_tiff(tmp_path / "s.tif", section(640, 512), compression="zlib")
    spoil_tile(path, 6)
    heatmap = scorer.whole(open_slide(path), quick=quick)
    assert (heatmap.status[4:8, 4:8] == Status.UNREADABLE).all() and heatmap.count(Status.UNREADABLE) == 16
    assert heatmap.verdict.label == "none" and np.isnan(heatmap.fine[8:16, 8:16]).all()


def made_run(cells, gate=None):
    info = fine_heatmap_of(np.zeros((cells * 4,) * 2), operating_point=POINT.model_copy(update={"gate": gate})).info
    return ScoringRun(info, np.ones((cells, cells), bool))


def enter(run, look, cell, logits):
    side = 8 if look == "wide" else 4
    patches = logits[cell[0] * side : (cell[0] + 1) * side, cell[1] * side : (cell[1] + 1) * side][None]
    run.record(Scores([cell], tile_logits(patches, side).ravel(), np.zeros(1, np.uint8), look, patches), 0)


@settings(max_examples=3)
@given(st.integers(0, 2**16))
def test_the_map_does_not_depend_on_the_order_or_on_when_it_was_looked_at(seed):
    rng = np.random.default_rng(seed)
    logits = {look: rng.normal(-3, 2, (112, 112)).astype(np.float32) for look in ("wide", "close")}
    work = [("wide", cell) for cell in np.ndindex(14, 14)] + [("close", (23, column)) for column in range(20, 28)]
    watched, plain = made_run(28, gate=0.4), made_run(28, gate=0.4)
    for number, index in enumerate(rng.permutation(len(work))):
        enter(watched, *work[index], logits[work[index][0]])
        enter(plain, *work[number], logits[work[number][0]])
        if number % 25 == 0:
            watched.snapshot()
    found = watched.snapshot()
    np.testing.assert_array_equal(found.fine, plain.snapshot().fine)
    close = np.kron(found.look == Look.CLOSE, np.ones((4, 4), bool))
    whole = seamless(np.where(close, logits["close"], logits["wide"]).astype(np.float16), 4)
    np.testing.assert_allclose(found.fine, whole, atol=1e-6)


def test_steps_between_instances_go_and_a_real_slope_stays():
    slope = np.tile(np.linspace(-3, 3, 64), (64, 1))
    leaning = np.kron(np.random.default_rng(0).normal(0, 1, (8, 8)), np.ones((8, 8)))
    for axis in (0, 1):
        steps = abs(np.diff(logit(seamless(leaning, 8)), axis=axis)).mean(1 - axis)
        before = abs(np.diff(leaning, axis=axis)).mean(1 - axis)
        assert steps[7::8].mean() < before[7::8].mean() / 6
        assert steps.max() < before.max() / 4
        # A seam's step is 1.4 times its neighbour's, because it is levelled by its mean along the seam and not exactly.
        assert steps[7::8].mean() < 1.5 * steps[6:-1:8].mean()
    np.testing.assert_allclose(seamless(slope, 8)[:, 3:-3], expit(slope)[:, 3:-3], atol=1e-4)


def test_a_cell_has_the_mean_probability_of_its_patches():
    assert expit(tile_logits(logit(np.array([[0.1, 0.3], [0.5, 0.7]])), 2)).item() == pytest.approx(0.4)


def reaching(*probabilities):
    return (np.array(probabilities)[:, None] >= LEVELS).sum(0) if probabilities else np.zeros(len(LEVELS), int)


def test_the_cutoff_parts_tumour_from_the_rest_but_lights_little_of_benign_slides():
    drawn = LookCounts(None, reaching(*[0.6] * 90), reaching(*[0.2] * 10), reaching(), None)
    assert 0.2 < fit_cutoff([drawn], 0.9) < 0.6
    lit = reaching(*[0.7] * 6, *[0.01] * 94)
    one_hard_slide = LookCounts(None, reaching(), lit, lit, None)
    assert 0.2 < fit_cutoff([drawn, one_hard_slide], 0.9) < 0.6
    assert 0.7 < fit_cutoff([one_hard_slide], 0.1) < 0.75
    bright = reaching(*[0.5] * 100)
    assert 0.5 < fit_cutoff([drawn, LookCounts(None, reaching(), bright, bright, None)], 0.1) < 0.6
    dark = reaching(*[0.01] * 100)
    assert fit_cutoff([LookCounts(None, reaching(), dark, dark, None)], 0.3) == 0.3


def test_the_cutoff_moves_for_what_slides_agree_on_and_not_for_one_large_slide():
    def benign(probability, pixels):
        lit = reaching(*[probability] * pixels)
        return LookCounts(None, reaching(), lit, lit, None)

    def drawn(*tumour):
        return LookCounts(None, reaching(*tumour), reaching(*[0.1] * 10), reaching(), None)

    cohort = [drawn(0.5, *[0.9] * 9)] * 6
    assert fit_cutoff([*cohort, benign(0.6, 10_000)]) == pytest.approx(0.4, abs=0.02)
    assert 0.6 < fit_cutoff([*cohort, *[benign(0.6, 20)] * 6]) < 0.65
    assert 0.15 < fit_cutoff([drawn(*[0.2] * 10)] * 6) <= 0.2


def test_calibrating_keeps_a_cutoff_that_the_slides_do_not_speak_against():
    drawn = LookCounts(None, reaching(*[0.9] * 10), reaching(*[0.1] * 10), reaching(), None)
    undrawn = LookCounts(None, reaching(), reaching(), reaching(), None)
    assert fit_cutoff([drawn, drawn, undrawn], 0.73) == pytest.approx(0.73, abs=0.02)


@pytest.mark.parametrize(("missed", "lowest", "highest"), [(1, 0.15, 0.2), (8, 0.005, 0.01)])
def test_the_gate_may_lose_a_little_tumour_and_no_more(missed, lowest, highest):
    run = made_run(20)
    wide = np.full((80, 80), logit(0.2), np.float32)
    wide[:4, : 4 * missed] = logit(0.01)
    for cell in np.ndindex(10, 10):
        enter(run, "wide", cell, wide)
    for cell in np.ndindex(20, 20):
        enter(run, "close", cell, np.full((80, 80), 3, np.float32))
    evidence = count_validation(run.snapshot(), True, None)
    assert lowest < fit_gate([evidence], 0.8) <= highest
    assert fit_gate([replace(evidence, outlined=0 * evidence.outlined)], 0.8) is None


def run_with_a_small_focus(rule):
    """Three tiles have one sure patch each; the wide look saw a surer one in a fourth, which the close look did not."""
    point = POINT.model_copy(update={"rule": rule, "k": 3, "threshold": 0.5, "gate": 0.1, "max_area_mm2": 1e6})
    run = ScoringRun(made_run(4).info.model_copy(update={"operating_point": point}), np.ones((4, 4), bool))
    wide, close = np.full((2, 16, 16), logit(0.2), np.float32)
    wide[:8, 8:] = logit(0.05)
    wide[13, 13] = logit(0.99)
    close[[1, 5, 9], 1] = logit([0.7, 0.8, 0.9])
    close[1, 13] = logit(0.999)  # behind the gate
    for cell in np.ndindex(2, 2):
        enter(run, "wide", cell, wide)
    for cell in np.ndindex(4, 4):
        enter(run, "close", cell, close)
    return run


def test_top_peaks_scores_a_focus_that_is_smaller_than_a_tile():
    by_peaks, by_means = (run_with_a_small_focus(rule).snapshot() for rule in ("top_peaks", "top_k"))
    assert (by_peaks.verdict.label, by_peaks.verdict.score) == ("malignant", pytest.approx(0.8, abs=1e-3))
    assert (by_means.verdict.label, by_means.verdict.score) == ("benign", pytest.approx(0.2375, abs=1e-3))
    assert expit(by_peaks.deciding[0, 3]) == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize("rule", ["top_peaks", "top_k"])
def test_the_hotspots_are_the_tiles_that_made_the_score_with_the_numbers_that_the_map_shows(rule):
    heatmap = run_with_a_small_focus(rule).snapshot()
    hotspots = find_hotspots(heatmap, 3, gap_tiles=0)
    assert expit([heatmap.deciding[spot.tile] for spot in hotspots]).mean() == pytest.approx(heatmap.verdict.score)
    assert [heatmap.describe(*spot.xy) for spot in hotspots] == [f"{spot.probability:.3f}" for spot in hotspots]


def test_a_small_sure_focus_is_a_hotter_spot_than_a_broad_doubt_and_shows_while_tiles_are_pending():
    focus = run_with_a_small_focus("top_peaks").snapshot()
    means = focus.probability.copy()
    means[3, 3] = 0.3
    status = focus.status.copy()
    status[3, 2] = Status.PENDING
    whole = replace(focus, probability=means, logit=logit(means))
    assert find_hotspots(whole)[0].tile == (2, 0)
    assert [spot.tile for spot in find_hotspots(replace(whole, status=status))] == [(2, 0)]


@pytest.mark.parametrize("rule", ["top_peaks", "top_k"])
def test_thresholds_are_fitted_on_the_scores_that_the_verdicts_use(rule, scorer, slide, tmp_path):
    benign = open_slide(write_tiff(tmp_path / "benign.tif", section(640, 512), compression="zlib"))
    ungated = []
    for one in (benign, slide):
        run = scorer.begin(one, scorer.describe(one).model_copy(update={"operating_point": None}))
        list(run.steps(one, scorer))
        ungated.append(run.snapshot())
    entries = [Entry(slide=label, label=label) for label in ("benign", "malignant")]
    scored = [ValidationSlide.of(entry, "", [ScoredScene(one)]) for entry, one in zip(entries, ungated, strict=True)]
    fitted = fit_points(
        ModelSpec(name="m", mpp=2, instance_px=32, architecture=Architecture()), scored, Aim(rule)
    ).points

    def score(heatmap, point, quick):
        run = ScoringRun(heatmap.info.model_copy(update={"operating_point": point, "quick": quick}), heatmap.scored)
        run.adopt(heatmap)
        return run.snapshot().verdict.logit

    for point, quick in ((fitted["operating_point"], False), (fitted["quick_point"], True)):
        assert point.level == pytest.approx(np.mean([score(one, point, quick) for one in ungated]), abs=1e-5)
