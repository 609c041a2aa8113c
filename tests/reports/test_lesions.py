"""FROC, sizes and cases."""

import json

import numpy as np
import pytest
import shapely
from made.heatmaps import fine_heatmap_of
from made.studies import add_grades_and_regions

from napari_softmoe.annotation.drawings import regions_path
from napari_softmoe.annotation.notes import Note, write_note
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.statistics.detection import Detections, DrawnLesion, Froc
from napari_softmoe.reports.statistics.intervals import Patients
from napari_softmoe.reports.statistics.overlap import Overlap, measure_overlap, overlap_intervals
from napari_softmoe.reports.statistics.sizes import bland_altman


def detections(spots, *lesions):
    """Light one patch of 25 µm at each (x, y) with its score, on a slide with these boxes of tumour."""
    fine = np.full((80, 80), 0.01)
    for (x, y), score in spots.items():
        fine[y // 25, x // 25] = score
    drawn = Regions(tuple(Region(areas_of(shapely.box(*box))) for box in lesions))
    return measure_overlap(fine_heatmap_of(fine), drawn).detections


def test_froc_matches_a_worked_example():
    """Four slides hold four lesions that count. From the highest score down: found, false, found, false, false, found.

    With 1 false alarm (1/4 a slide) two lesions are found, with 2 still two, and from 3 on three.
    """
    slides = [
        # Two drawings 50 µm apart are one lesion. Its second detection is no false alarm.
        detections({(100, 100): 0.99, (500, 100): 0.6, (1500, 1500): 0.95}, (0, 0, 300, 300), (350, 0, 650, 300)),
        # The cluster of 0.14 mm counts neither way.
        detections({(100, 100): 0.9, (1050, 1050): 0.98}, (0, 0, 400, 400), (1000, 1000, 1100, 1100)),
        detections({(100, 100): 0.7}, (0, 0, 400, 400), (1000, 1000, 1400, 1400)),
        detections({(100, 100): 0.85, (900, 900): 0.8}),
    ]
    froc = Froc(slides)
    assert froc.sensitivities().tolist() == [0.5, 0.5, 0.75, 0.75, 0.75, 0.75]
    assert froc.score == pytest.approx(4 / 6)


def test_lighting_everything_finds_one_lesion():
    drawn = Regions(tuple(Region(areas_of(shapely.box(x, 0, x + 900, 2000))) for x in (0, 1000)))
    assert Froc([measure_overlap(fine_heatmap_of(np.full((80, 80), 0.9)), drawn).detections]).score == 0.5


def test_a_lesion_that_ties_with_false_alarms_is_found_only_with_them_all():
    froc = Froc([Detections((DrawnLesion(1, 0.9),), (0.9, 0.9, 0.9))])
    assert froc.sensitivities().tolist() == [0, 0, 0, 0, 1, 1]
    assert Froc([Detections((), (0.9,))]).score is None


def test_intervals_take_patients_as_units():
    ious = np.random.default_rng(0).uniform(0.2, 0.9, 40)
    slides = [Overlap(iou, 1 - iou, lesions=1) for iou in ious]
    patients = list(map(str, range(40)))
    once = overlap_intervals(slides, patients)["mean"]["iou_ci"]
    reach = 2.023 * ious.std(ddof=1) / 40**0.5  # Student's t
    assert once == pytest.approx((ious.mean() - reach, ious.mean() + reach), abs=0.006)
    assert overlap_intervals(slides * 3, patients * 3)["mean"]["iou_ci"] == pytest.approx(once)
    assert overlap_intervals(slides, ["a", "b"] * 20)["pooled"]["dice_ci"] is None


def test_the_interval_of_froc_is_that_of_a_share_where_nothing_is_false():
    slides = [Detections((DrawnLesion(1, 0.9 if number < 60 else None),)) for number in range(100)]
    assert Froc(slides).interval(Patients.of([""] * 100)) == pytest.approx((0.5, 0.7), abs=0.015)


def test_limits_of_agreement():
    found = bland_altman([2, 4, 6], [1, 2, 3])
    assert (found["bias"], found["lower_limit"], found["upper_limit"]) == pytest.approx((2, 0.04, 3.96), abs=1e-3)


def test_a_warning_is_given_once():
    contents = Contents(warnings=["Model a: few patients.", "Other.", "Model b: few patients.", "Other."])
    contents.merge_repeats()
    assert contents.warnings == ["Each of the models a and b: few patients.", "Other."]


def test_the_report_has_cases_sizes_and_methods_and_shares_no_name(study, run):
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace("patient 13,", "patient 12,"))
    add_grades_and_regions(study, ("private rater",))
    write_note(regions_path(study, "private rater", "s13"), Note(comment="private words", unsure=True))
    run("report", study.folder)
    found = json.loads((study.folder / "reports" / "report.json").read_text(encoding="utf-8"))
    (case,) = (row for row in found["cases"] if row["slides"] == 2)
    assert (case["slide_ids"], case["slide"], case["verdict"]) == ("s12, s13", "s13", "malignant")
    assert case["largest_lesion_mm"] == pytest.approx(0.064 * 5)  # the model lights 3 x 4 tiles
    assert [(row["lesions"], row["lesions_found"]) for row in found["lesion_sizes"]] == [(0, 0), (3, 3), (0, 0)]
    assert found["froc"][0]["froc"] == 1
    assert found["size_agreement"][0]["drawn_mean"] == pytest.approx(0.192**2, rel=0.02)
    assert found["annotator_notes"][0]["comment"] == "private words"
    methods = " ".join(found["methods"])
    assert "6 finished drawings of 6 test slides, by 1 annotator" in methods
    assert "marked unsure: 1" in methods
    assert "2 of them repeats. 1 rater gave 8 grades" in methods
    run("report", study.folder, "--anonymous")
    shared = "".join(path.read_text(encoding="utf-8") for path in (study.folder / "reports-anonymous").iterdir())
    assert "private" not in shared
    assert "s12, s13" not in shared
