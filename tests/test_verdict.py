from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_softmoe.errors import StudyError
from napari_softmoe.operating_point import Aim, fit_operating_point
from napari_softmoe.verdict import OperatingPoint, Rule, judge

LOW, HIGH = np.float32([0.1, 0.2, 0.3]), np.float32([0.9, 0.8, 0.7])


def fit(slides, malignant, cell_mm2=1, rule="top_k", **aim):
    return fit_operating_point(
        [[np.array(slide, np.float32)] for slide in slides], malignant, cell_mm2, Aim(rule, **aim)
    )


def point(rule="top_k", **changes):
    return OperatingPoint(**{"rule": rule, "cutoff": 0.5, "threshold": 0.5, "max_area_mm2": 5} | changes)


@pytest.mark.parametrize(("rule", "score"), [("top_k", 0.6), ("area", 4.0), ("selected_mean", 0.7)])
def test_the_three_rules(rule, score):
    assert point(rule).score([0.1, 0.4, 0.5, 0.9], cell_mm2=2) == pytest.approx(score)


def test_a_score_at_the_threshold_is_malignant():
    assert judge(np.float32([0.5] * 3), 1, point()).label == "malignant"


@pytest.mark.parametrize("unseen", ["pending", "unreadable"])
def test_unseen_tissue_forbids_benign_but_not_malignant(unseen):
    assert judge(LOW, 1, point()).label == "benign"
    assert judge(LOW, 1, point(), **{unseen: 1}).label == "none"
    assert judge(HIGH, 1, point(), **{unseen: 1}).label == "malignant"
    assert judge(HIGH, 1, point("selected_mean"), **{unseen: 1}).label == "none"


@given(st.lists(st.floats(0, 1, width=32), min_size=2, max_size=9), st.sampled_from(get_args(Rule)))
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
    low, high = fitted.probability([fitted.score(LOW, 1), fitted.score(HIGH, 1)])
    assert low < 0.5 < high


def test_tied_scores_give_a_finite_threshold_and_one_class_none():
    assert fit([LOW, LOW], [0, 1], 1).threshold == pytest.approx(0.2)
    with pytest.raises(StudyError, match="not both"):
        fit([LOW, HIGH], [1, 1], 1)


@pytest.mark.parametrize("rule", ["area", "selected_mean"])
@pytest.mark.parametrize("seed", range(5))
def test_a_sure_model_gets_a_cutoff_between_its_benign_and_its_tumour_cells(rule, seed):
    rng = np.random.default_rng(seed)
    slides = [np.float32(np.where(np.arange(300) < n, 0.95, 0.01) + rng.normal(0, 1e-6, 300)) for n in (0, 0, 9, 16)]
    assert 0.1 < fit(slides, [0, 0, 1, 1], 0.004, rule).cutoff < 0.9


RISING = [[score] for score in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)]
MIXED = [0, 1, 0, 0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("aim", "threshold"),
    [({}, 0.45), ({"sensitivity": 1}, 0.15), ({"sensitivity": 0.5}, 0.55), ({"specificity": 1}, 0.75)],
)
def test_the_threshold_reaches_the_sensitivity_or_specificity_that_was_asked_for(aim, threshold):
    assert fit(RISING, MIXED, **aim).threshold == pytest.approx(threshold)


def test_a_specificity_that_no_threshold_among_the_scores_reaches_calls_nothing_malignant():
    assert fit([[0.2], [0.9]], [1, 0], specificity=1).threshold > float(np.float32(0.9))


def test_a_poor_fit_is_told_and_its_map_is_never_inverted():
    point = fit(RISING, [1, 1, 1, 0, 1, 0, 0, 0])
    assert point.validation_auc == 1 / 16 and "only 0.06" in point.warnings[0] and len(point.warnings) == 2
    assert point.slope > 0 and point.probability(point.threshold) == pytest.approx(0.5)
    assert not fit(RISING, [0, 0, 0, 0, 1, 1, 1, 1]).warnings


def test_a_slide_has_the_score_of_its_highest_scene():
    slides = [[np.float32([0.2])], [np.float32([0.1]), np.float32([0.8])]]
    assert fit_operating_point(slides, [0, 1], 1, Aim()).threshold == pytest.approx(0.5)


def test_a_verdict_in_words():
    assert str(judge(HIGH, 1, point())) == "Malignant (score 0.8000, threshold 0.5000)"
    assert str(judge(LOW, 1, None)).startswith("No verdict: ")


def test_top_k_takes_its_cutoff_from_benign_slides_and_records_the_largest_area():
    fitted = fit([np.linspace(0, 0.2, 21), [0.9] * 40], [False, True], cell_mm2=0.5)
    assert (fitted.cutoff, fitted.max_area_mm2) == pytest.approx((0.19, 20))


def test_a_model_without_a_rule_for_tiles_is_calibrated_with_the_default():
    assert Aim.of(None) == Aim.of(point("attention", k=1)) == Aim()
