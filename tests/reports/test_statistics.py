import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made.cohorts import Design, coverage, kappa_coverage
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from napari_softmoe.reports.statistics.agreement import fleiss_kappa, kappas, paired_kappas
from napari_softmoe.reports.statistics.classification import SlideOutcome, compare, evaluate, per_patient
from napari_softmoe.reports.statistics.intervals import wilson
from napari_softmoe.reports.statistics.kappa import cohens_kappa, kappa_interval
from napari_softmoe.reports.statistics.ranking import delong, score_interval

GRADES = np.repeat([1.0, 2, 3, 4, 5] * 2, [37, 20, 3, 8, 4, 2, 12, 1, 8, 18])
POOR = np.arange(113) >= 72


def outcomes(labels, scores, threshold=0.5, patients=None):
    return [
        SlideOutcome(str(n), bool(label), score, bool(score >= threshold), score, patients[n] if patients else "")
        for n, (label, score) in enumerate(zip(labels, scores, strict=True))
    ]


def test_delong_matches_proc_on_the_asah_data():
    auc, variance = delong(POOR, GRADES)
    assert (auc.item(), variance.item()) == pytest.approx((0.823678861788618, 0.00146991470882363), rel=1e-12)


def test_wilson_matches_newcombe():
    assert (*wilson(81, 263), *wilson(0, 20)) == pytest.approx((0.2553, 0.3662, 0, 0.1611), abs=5e-5)


def test_kappa_matches_sas():
    found = kappas([[0, 4, 1], [0, 8, 0], [0, 1, 5]])
    values = found["kappa"], found["weighted_kappa"], *found["weighted_kappa_ci"]
    assert values == pytest.approx((0.4842, 0.4701, 0.1845, 0.7558), abs=5e-5)


def test_kappa_without_variation_is_undefined():
    assert paired_kappas([("high", "high")] * 4)["kappa"] is None
    assert fleiss_kappa([["high"] * 3] * 2) is None
    assert fleiss_kappa([["high"] * 3, ["limited"] * 3]) == 1


def test_the_papers_breast_row():
    found = evaluate(outcomes([1] * 35 + [0] * 138, [0.9] * 45 + [0.1] * 128))
    assert [found[name] for name in ("tp", "fn", "tn", "fp")] == [35, 0, 128, 10]
    assert (found["sensitivity"], found["specificity"], found["lr_positive"]) == pytest.approx(
        (1, 0.9275, 13.8), abs=1e-4
    )


def test_areas_and_brier_match_scikit_learn_with_ties():
    found = evaluate(outcomes(POOR, GRADES / 5))
    expected = [measure(POOR, GRADES / 5) for measure in (roc_auc_score, average_precision_score, brier_score_loss)]
    assert [found["auc"], found["pr_auc"], found["brier"]] == pytest.approx(expected)


def test_copies_of_one_patients_slide_do_not_narrow_the_interval():
    labels, scores = np.tile(POOR, 4), np.tile(GRADES / 5, 4)
    once, blind = evaluate(outcomes(POOR, GRADES / 5)), evaluate(outcomes(labels, scores))
    known = evaluate(outcomes(labels, scores, patients=[f"p{n}" for n in range(113)] * 4))
    for name in ("auc_ci", "sensitivity_ci"):
        assert np.ptp(known[name]) == pytest.approx(np.ptp(once[name]), rel=0.2)
        assert np.ptp(blind[name]) < 0.6 * np.ptp(once[name])


def test_slides_without_a_verdict_are_counted_beside_the_figures():
    found = evaluate([*outcomes([0, 1], [0.1, 0.9]), SlideOutcome("x", True, None, None)])
    assert (found["slides"], found["no_verdict_malignant"], found["sensitivity"]) == (3, 1, 1)


@pytest.mark.parametrize("patients", [None, [f"p{n}" for n in range(113)]])
def test_paired_tests_tell_a_better_model_from_the_same_one(patients):
    perfect, middling = outcomes(POOR, POOR * 1.0, patients=patients), outcomes(POOR, GRADES / 5, patients=patients)
    better, same = compare(perfect, middling), compare(middling, middling)
    assert better["auc_difference"] == pytest.approx(1 - 0.8236789) and max(better["auc_p"], better["mcnemar_p"]) < 0.01
    assert (better["only_first_right"], same["auc_p"], same["mcnemar_p"]) == (29, 1, None)


def test_on_enough_patients_the_intervals_are_the_published_ones():
    margin = 1.959964 * 0.00146991470882363**0.5
    assert evaluate(outcomes(POOR, GRADES / 5))["auc_ci"] == pytest.approx((0.823679 - margin, 0.823679 + margin))
    assert kappa_interval([[0, 4, 1], [0, 8, 0], [0, 1, 5]]).ends == pytest.approx((0.1845, 0.7558), abs=5e-5)


@pytest.mark.parametrize("patients", [None, list("abcd")])
def test_four_slides_give_no_interval_and_no_p_value(patients):
    right, wrong = (outcomes([0, 0, 1, 1], scores, patients=patients) for scores in ([0, 0, 1, 1], [1, 1, 0, 0]))
    found, compared = evaluate(right), compare(right, wrong)
    assert (found["auc"], found["auc_ci"], found["pr_auc_ci"]) == (1, None, None)
    assert (compared["auc_difference"], compared["auc_difference_ci"], compared["auc_p"]) == (1, None, None)
    assert "3 patients of each label" in found["interval_note"]


def test_many_slides_of_two_patients_are_still_two_patients():
    labels, patients = [0, 1] * 50, ["a", "b"] * 50
    right, wrong = outcomes(labels, labels, patients=patients), outcomes(labels, labels[::-1], patients=patients)
    assert evaluate(right)["auc_ci"] is None and evaluate(right)["sensitivity_ci"][0] < 0.3
    assert compare(right, wrong)["mcnemar_p"] == pytest.approx(0.5)


@pytest.mark.parametrize("each", [4, 50])
def test_a_perfect_or_a_constant_score_is_not_certain(each):
    labels = [0, 1] * each
    low, high = evaluate(outcomes(labels, labels))["auc_ci"]
    assert 0.5 < low < 0.97 and high == 1
    assert np.ptp(evaluate(outcomes(labels, [0.5] * 2 * each))["auc_ci"]) > 0.2


def test_on_few_patients_the_tests_are_exact():
    labels = [0, 1] * 4
    found = compare(outcomes(labels, labels), outcomes(labels, labels[::-1]))
    assert [found["auc_p"], found["mcnemar_p"]] == pytest.approx([binomtest(8, 8).pvalue] * 2)


def test_kappa_of_few_or_flawless_cases_is_not_certain():
    assert kappa_interval(np.diag([1, 1, 0])).ends is None and "5 cases" in kappa_interval(np.diag([1, 1, 0])).note
    assert kappa_interval(np.diag([3, 3, 2])).ends[0] < 0.5


@pytest.mark.parametrize(("design", "runs"), [(Design(8, 0.9), 60), (Design(20, 0.9, most_slides=4), 20)])
def test_intervals_hold_the_truth_in_simulated_cohorts(design, runs):
    """benchmarks/intervals.py does this at length."""
    held = coverage(design, runs)
    assert {name: share for name, share in held.items() if share < 0.9} == {} and "auc" in held


@pytest.mark.parametrize("cases", [8, 20, 100])
def test_kappas_interval_holds_the_truth(cases):
    assert kappa_coverage(cases, 0.8, (0.42, 0.37, 0.21), 100) >= 0.9


def test_predictive_values_have_wilsons_intervals():
    found = evaluate(outcomes([1] * 81 + [0] * 182 + [1] * 20, [0.9] * 263 + [0.1] * 20))
    assert (found["ppv"], *found["ppv_ci"]) == pytest.approx((81 / 263, 0.2553, 0.3662), abs=5e-5)
    assert (found["npv"], *found["npv_ci"]) == pytest.approx((0, 0, 0.1611), abs=5e-5)


def test_a_patient_is_malignant_if_any_slide_is_and_benign_only_if_all_are():
    slides = outcomes([0, 1, 0, 0, 0], [0.9, 0.2, 0.1, 0.3, 0.1], patients=["a", "A", "b", "b", "c"])
    slides.append(SlideOutcome("x", False, None, None, patient="c"))
    found = [(patient.malignant, patient.score, patient.called_malignant) for patient in per_patient(slides)]
    assert found == [(True, 0.9, True), (False, 0.3, False), (False, None, None)]


def test_likelihood_ratios_match_a_hand_calculation_and_lie_inside_their_intervals():
    found = evaluate(outcomes([1] * 8 + [0] * 10, [0.9] * 6 + [0.1] * 2 + [0.9] * 2 + [0.1] * 8))
    assert (found["lr_positive"], found["lr_negative"]) == pytest.approx((0.75 / 0.2, 0.25 / 0.8))
    assert all(found[f"{name}_ci"][0] < found[name] < found[f"{name}_ci"][1] for name in ("lr_positive", "lr_negative"))


def test_the_bootstrap_of_a_likelihood_ratio_is_near_simels_interval():
    labels, scores = [1] * 100 + [0] * 100, [0.9] * 70 + [0.1] * 30 + [0.9] * 30 + [0.1] * 70
    known = outcomes(labels, scores, patients=[f"p{n // 2 if n < 2 else n}" for n in range(200)])
    assert evaluate(known)["lr_positive_ci"] == pytest.approx((1.684, 3.233), rel=0.1)


def test_one_event_gets_poissons_lower_end():
    assert wilson(1, 10)[0] == pytest.approx(-np.log(0.95) / 10)


def test_the_score_interval_of_a_coin_is_even():
    low, high = score_interval(0.5, 10, 10)
    assert 0.2 < low < 0.3 and high == pytest.approx(1 - low)


@given(st.lists(st.integers(1, 30), min_size=9, max_size=9), st.booleans())
def test_kappa_and_its_error_are_those_of_statsmodels(counts, weighted):
    from statsmodels.stats import inter_rater

    table = np.reshape(counts, (3, 3))
    expected = inter_rater.cohens_kappa(table, wt="linear" if weighted else None)
    assert cohens_kappa(table, weighted=weighted) == pytest.approx((expected.kappa, expected.std_kappa), abs=1e-9)


def test_fleiss_kappa_is_that_of_statsmodels():
    from statsmodels.stats import inter_rater

    cases = np.random.default_rng(0).choice(["high", "moderate", "limited"], (20, 4), p=[0.6, 0.3, 0.1])
    assert fleiss_kappa(cases.tolist()) == pytest.approx(
        inter_rater.fleiss_kappa(inter_rater.aggregate_raters(cases)[0])
    )
