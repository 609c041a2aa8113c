"""Figures that mean what their names say."""

import numpy as np
import pytest
import shapely
from made.heatmaps import fine_heatmap_of
from made.labs import SLIDES, write_csv, write_tiles
from made.scanners import write_ome
from made.slides import section

from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.reports.statistics.overlap import measure_overlap


def boxes(*corners):
    return Regions(tuple(Region(areas_of(shapely.box(*box))) for box in corners))


def test_overlap_is_on_slides_with_tumour_and_false_area_on_the_others(small_lab, run):
    for slide in ("013", "014", "015", "016"):
        write_regions(boxes(*[(64, 0, 128, 128)] * (int(slide) % 2)), small_lab.root / "drawn" / f"{slide}.geojson")
    run("regions", small_lab.root / "drawn", "--study", small_lab.folder, "--rater", "Ann")
    exact, dark = [0, 0, 1, 1, 0, 0], [0] * 6
    tools = {"clean": {"013": exact}, "noisy": {"013": exact, "014": exact}}
    for name, lit in tools.items():
        for slide in SLIDES:
            write_tiles(small_lab.root / name / f"{slide}.csv", lit.get(slide, dark))
        run("import", small_lab.root / name, "--study", small_lab.folder, "--name", name)
    run("report", small_lab.folder)
    report = small_lab.report()
    means = [(row["slides"], row["iou"], row["precision"]) for row in report["overlap"] if row["summary"] == "mean"]
    assert means == [(2, 0.5, 0.5)] * 2
    assert [(row["slides"], row["outlined_share"]) for row in report["false_area"]] == [
        (2, 0),
        (2, pytest.approx(1 / 6)),
    ]


LESIONS = [(100 + 400 * number, 100, 200 + 400 * number, 200) for number in range(5)]


def test_a_map_that_lights_everything_finds_one_lesion_at_most():
    everything = np.full((16, 80), 0.8)
    everything[5, 5] = 0.9
    found = measure_overlap(fine_heatmap_of(everything), boxes(*LESIONS))
    assert (found.lesions, found.lesions_found, found.false_alarms) == (5, 1, 0)
    everything[14, 40] = 0.95
    found = measure_overlap(fine_heatmap_of(everything), boxes(*LESIONS))
    assert (found.lesions_found, found.false_alarms) == (0, 1)


def test_a_loose_outline_around_each_lesion_finds_them_all_and_near_deposits_are_one():
    loose = np.full((16, 80), 0.1)
    for left, *_ in LESIONS:
        loose[2:10, left // 25 - 2 : left // 25 + 6] = 0.8
    found = measure_overlap(fine_heatmap_of(loose), boxes(*LESIONS, (250, 100, 270, 120)))
    assert (found.lesions, found.lesions_found, found.false_alarms) == (5, 5, 0)


def test_each_scene_is_drawn_and_a_slide_is_measured_over_all_of_them(small_lab, run):
    second = section(192, 128, (32, 0, 192, 128), (64, 32, 160, 96), seed=1)
    write_ome(small_lab.root / "slides" / "two.ome.tif", [("a", section(256, 128), 2.0), ("b", second, 2.0)])
    write_csv(small_lab.table, [{"slide": "two", "patient": "p", "label": "malignant", "split": "test"}])
    run(*small_lab.init)
    run(*small_lab.score())
    bring = ("regions", small_lab.root / "drawn", "--study", small_lab.folder, "--rater", "Ann")
    write_regions(boxes(), small_lab.root / "drawn" / "two.geojson")
    run(*bring)
    assert "1 of its 2 scenes" in run("report", small_lab.folder).err
    assert "overlap_slides" not in small_lab.report()
    write_regions(boxes((64, 32, 160, 96)), small_lab.root / "drawn" / "two_scene2.geojson")
    run(*bring)
    run("report", small_lab.folder)
    assert [(row["slide"], row["iou"]) for row in small_lab.report()["overlap_slides"]] == [("two", 1)]


@pytest.fixture
def table(tmp_path):
    organs = ["Lung", "lung.", "ＬＵＮＧ", "Lymph  node", "lymph node"]  # noqa: RUF001
    rows = [{"label": n % 2, "score": n % 2, "organ": organs[n % 5], "Age": 30 + n, "grade": n % 3} for n in range(40)]
    return write_csv(tmp_path / "t.csv", rows)


def test_evaluate_joins_the_spellings_of_an_organ(table, run):
    organs = run("evaluate", table, "--threshold=0.5", "--json").json["organs"]
    assert {name: figures["slides"] for name, figures in organs.items()} == {"Lung": 24, "Lymph node": 16}


def test_ages_are_grouped_in_ranges_and_grades_are_not(table, run):
    groups = {
        by: run("evaluate", table, "--threshold=0.5", "--json", "--by", by).json["groups"] for by in ("Age", "grade")
    }
    assert list(groups["Age"]) == ["30 to 39", "40 to 49", "50 to 59", "60 to 69"]
    assert list(groups["grade"]) == ["0", "1", "2"]


def test_the_report_groups_ages_in_ranges_too(small_lab, run):
    write_csv(small_lab.table, [{"slide": name, "patient": name, "label": "", "Age": 3 * int(name)} for name in SLIDES])
    run(*small_lab.init)
    run(*small_lab.score())
    run("report", small_lab.folder, "--by", "age")
    assert [row["group"] for row in small_lab.report()["groups"]] == ["39 to 42", "45 to 48"]
