import numpy as np
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from napari_softmoe.reports.agreement import fleiss_kappa, kappas, paired_kappas
from napari_softmoe.reports.intervals import wilson
from napari_softmoe.reports.ranking import delong
from napari_softmoe.reports.statistics import Outcome, compare, evaluate

GRADES = np.repeat([1.0, 2, 3, 4, 5] * 2, [37, 20, 3, 8, 4, 2, 12, 1, 8, 18])
POOR = np.arange(113) >= 72


def outcomes(labels, scores, threshold=0.5, patients=None):
    return [
        Outcome(str(n), bool(label), score, bool(score >= threshold), score, patients[n] if patients else "")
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
    found = evaluate([*outcomes([0, 1], [0.1, 0.9]), Outcome("x", True, None, None)])
    assert (found["slides"], found["no_verdict_malignant"], found["sensitivity"]) == (3, 1, 1)


@pytest.mark.parametrize("patients", [None, [f"p{n}" for n in range(113)]])
def test_paired_tests_tell_a_better_model_from_the_same_one(patients):
    perfect, middling = outcomes(POOR, POOR * 1.0, patients=patients), outcomes(POOR, GRADES / 5, patients=patients)
    better, same = compare(perfect, middling), compare(middling, middling)
    assert better["auc_difference"] == pytest.approx(1 - 0.8236789) and max(better["auc_p"], better["mcnemar_p"]) < 0.01
    assert (better["only_first_right"], same["auc_p"], same["mcnemar_p"]) == (29, 1, None)


def test_evaluate_reads_any_table(run, tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "Scores\nLabel;Score;Organ\n1;0,9;Lung\n0;0,5;lung\n1;0,4;Skin\n0;0,1;Skin\n"
    )
    found = run("evaluate", table, "--threshold", 0.5, "--json").json
    assert [found[name] for name in ("auc", "tp", "fp", "tn", "fn", "accuracy")] == [0.75, 1, 1, 1, 1, 0.5]
    assert list(found["organs"]) == ["Lung", "Skin"] and len(found["auc_ci"]) == 2
    table.write_text("label,score\nbenign,high\n")
    assert "line 2: the score 'high' is not a number" in run("evaluate", table, "--threshold", 0.5, code=1).err
