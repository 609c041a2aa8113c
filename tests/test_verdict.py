from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from napari_softmoe.core.errors import SoftMoEError, StudyError
from napari_softmoe.heatmaps.operating_point import Aim, HeldOutSlide, Patient, fit_operating_point
from napari_softmoe.heatmaps.verdict import OperatingPoint, Rule, judge


def logits(probabilities):
    return logit(np.float32(probabilities))


LOW, HIGH = logits([0.1, 0.2, 0.3]), logits([0.9, 0.8, 0.7])


def fit(slides, malignant, tile_mm2=1, rule="top_k", **aim):
    held_out = [
        HeldOutSlide(str(number), Patient(str(number), bool(label)), [np.float32(slide)], len(slide))
        for number, (slide, label) in enumerate(zip(slides, malignant, strict=True))
    ]
    return fit_operating_point(held_out, tile_mm2, Aim(rule, **aim))


def point(rule="top_k", **changes):
    return OperatingPoint(**{"rule": rule, "cutoff": 0.5, "threshold": 0.5, "max_area_mm2": 5} | changes)


@pytest.mark.parametrize(("rule", "score"), [("top_k", 0.6), ("area", 4.0), ("selected_mean", 0.7)])
def test_the_three_rules(rule, score):
    assert judge(logits([0.1, 0.4, 0.5, 0.9]), 2, point(rule)).score == pytest.approx(score)


def test_a_score_at_the_threshold_is_malignant():
    assert judge(logits([0.5] * 3), 1, point()).label == "malignant"


@pytest.mark.parametrize("unseen", ["pending", "unreadable"])
def test_unseen_tissue_forbids_benign_but_not_malignant(unseen):
    assert judge(LOW, 1, point()).label == "benign"
    assert judge(LOW, 1, point(), **{unseen: 1}).label == "none"
    assert judge(HIGH, 1, point(), **{unseen: 1}).label == "malignant"
    assert judge(HIGH, 1, point("selected_mean"), **{unseen: 1}).label == "none"


@given(st.lists(st.floats(-60, 60, width=32), min_size=2, max_size=9), st.sampled_from(get_args(Rule)))
def test_an_early_verdict_is_the_final_one(values, rule):
    values = np.float32(values)
    early = {judge(values[:n], 1, point(rule), pending=len(values) - n).label for n in range(len(values))}
    assert early <= {"none", judge(values, 1, point(rule)).label} - {"benign"}


def test_no_verdict_beyond_twice_the_fitted_area():
    assert judge(np.tile(HIGH, 4)[:10], 1, point()).label == "malignant"
    verdict = judge(np.tile(HIGH, 4)[:11], 1, point())
    assert (verdict.label, verdict.score) == ("none", pytest.approx(0.9))
    assert "calibrate" in verdict.reason


@pytest.mark.parametrize("rule", get_args(Rule))
def test_the_fit_separates_what_can_be_separated(rule):
    slides = [LOW, LOW + 0.1, HIGH, HIGH - 0.1]
    fitted = fit(slides, [0, 0, 1, 1], 1, rule)
    assert [judge(slide, 1, fitted).label for slide in slides] == ["benign"] * 2 + ["malignant"] * 2
    low, high = fitted.probability([fitted.measure(LOW, 1), fitted.measure(HIGH, 1)])
    assert low < 0.5 < high


def test_tied_scores_give_a_finite_threshold_and_one_class_none():
    assert fit([LOW, LOW], [0, 1], 1).threshold == pytest.approx(0.2)
    with pytest.raises(StudyError, match="not both"):
        fit([LOW, HIGH], [1, 1], 1)


@pytest.mark.parametrize("rule", ["area", "selected_mean"])
@pytest.mark.parametrize("seed", range(5))
def test_a_sure_model_gets_a_cutoff_between_its_benign_and_its_tumour_cells(rule, seed):
    rng = np.random.default_rng(seed)
    slides = [logits(np.where(np.arange(300) < n, 0.95, 0.01) + rng.normal(0, 1e-6, 300)) for n in (0, 0, 9, 16)]
    assert 0.1 < fit(slides, [0, 0, 1, 1], 0.004, rule).cutoff < 0.9


RISING = [[value] for value in range(1, 9)]
MIXED = [0, 1, 0, 0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("aim", "level"),
    [({}, 4.5), ({"sensitivity": 0.8}, 1.5), ({"sensitivity": 0.5}, 5.5), ({"specificity": 0.8}, 7.5)],
)
def test_the_threshold_reaches_the_sensitivity_or_specificity_that_was_asked_for(aim, level):
    assert fit(RISING, MIXED, **aim).threshold_logit == pytest.approx(level)


@pytest.mark.parametrize("aim", [{"sensitivity": 0.81}, {"specificity": 0.81}, {"sensitivity": 1}])
def test_four_patients_support_no_more_than_four_fifths(aim):
    with pytest.raises(SoftMoEError, match=r"0\.8 at most|no number of slides"):
        fit(RISING, MIXED, **aim)


def test_a_specificity_that_no_threshold_among_the_scores_reaches_calls_nothing_malignant():
    assert fit([[2], [9]], [1, 0], specificity=0.5).threshold_logit > 9


def test_a_poor_fit_is_told_and_its_map_is_never_inverted():
    point = fit(RISING, [1, 1, 1, 0, 1, 0, 0, 0])
    assert point.validation_auc == 1 / 16 and "only 0.06" in point.warnings[0] and len(point.warnings) == 2
    assert point.slope > 0 and point.probability(point.level) == pytest.approx(0.5)
    assert not fit(RISING, [0, 0, 0, 0, 1, 1, 1, 1]).warnings


def test_a_slide_has_the_score_of_its_highest_scene():
    scenes = [[np.float32([2])], [np.float32([1]), np.float32([8])]]
    slides = [HeldOutSlide(str(n), Patient(str(n), bool(n)), own, 1) for n, own in enumerate(scenes)]
    assert fit_operating_point(slides, 1, Aim()).threshold_logit == pytest.approx(5)


def test_a_verdict_in_words():
    assert str(judge(HIGH, 1, point())) == "Malignant (score 0.8000, threshold 0.5000)"
    assert str(judge(HIGH, 1, point(uncalibrated=True))) == "No verdict (score 0.8000)"


def test_an_uncalibrated_point_gives_no_early_verdict():
    assert judge(HIGH, 1, point(uncalibrated=True), pending=1).label == "none"


def test_top_k_takes_its_cutoff_from_benign_slides_and_records_the_largest_area():
    fitted = fit([logits(np.linspace(0, 0.2, 21)), logits([0.9] * 40)], [False, True], tile_mm2=0.5)
    assert (fitted.cutoff, fitted.max_area_mm2) == pytest.approx((0.19, 20))


def test_a_model_without_an_operating_point_is_calibrated_with_the_default():
    assert Aim.of(None) == Aim()
