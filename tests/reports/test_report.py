import json
import re
from importlib.metadata import requires

import pytest
from made.studies import add_grades_and_regions

from napari_softmoe import open_study

HOSTILE = "=1+1 <script>"


def report(run, study, code=0):
    run("report", study.folder, code=code)
    return [(study.folder / "reports" / name).read_text(encoding="utf-8") for name in ("report.json", "report.html")]


def edit_cohort(study, old, new):
    path = study.folder / "cohort.csv"
    path.write_text(path.read_text().replace(old, new))
    return open_study(study.folder)


def test_a_whole_study_gives_every_part(study, run):
    study = edit_cohort(study, "patient 12,lung,benign", f"patient 12,{HOSTILE},malignant")
    add_grades_and_regions(study, ("synthetic", HOSTILE))
    run("calibrate", study.folder, "--model", "toy", "--name", "area", "--rule", "area")
    run("score", study.folder, "--model", "area")
    text, page = report(run, study)
    found = json.loads(text)
    toy = next(row for row in found["models"] if row["model"] == "toy")
    assert [toy[name] for name in ("tp", "fp", "tn", "fn")] == [3, 0, 2, 1]
    assert {(row["error"], row["slide"]) for row in found["errors"]} == {("false negative", "s12")}
    assert found["comparisons"][0]["slides"] == 6 and any(row["split"] == "gray_zone" for row in found["slides"])
    shares = found["grade_shares"][0]
    assert (shares["grades"], shares["high"], shares["limited"], shares["no_visible_lesion"]) == (12, 6, 6, 6)
    assert [row["kappa"] for row in found["agreement"] if row["cases"] == 6] == [1]
    assert found["fleiss"][0]["fleiss_kappa"] == found["annotator_agreement"][0]["iou"] == 1
    pooled = [row for row in found["overlap"] if (row["summary"], row["model"]) == ("pooled", "toy")]
    assert [(row["recall"], row["lesions_found"]) for row in pooled] == [(1, 3)] * 2
    assert found["iou_by_grade"][0]["grade"] == "high"
    assert "<script" not in page and "&lt;script&gt;" in page and "data:image/jpeg" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page) and str(study.folder) not in page
    for table in (study.folder / "reports").glob("*.csv"):
        assert not re.search(r'(^|,)"?=', table.read_text(encoding="utf-8"), re.MULTILINE)
    assert "<script" not in "".join(path.read_text(encoding="utf-8") for path in study.folder.glob("reports/*.svg"))


@pytest.mark.parametrize(
    "change",
    [
        ("patient 0,lung,benign,train", "renamed,lung,benign,test"),
        ("patient 8,lung,benign,validation", "x,lung,benign,test"),
    ],
)
def test_a_test_slide_that_the_model_has_seen_is_left_out(change, study, run):
    study = edit_cohort(study, *change)
    run("score", study.folder, "--model", "toy")
    found = json.loads(report(run, study, code=1)[0])
    assert [row["score"] is None for row in found["slides"] if row["split"] == "test"] == [True] + [False] * 6
    assert "trained or calibrated on the test slide" in found["problems"][0]


def test_a_benchmark_names_no_one_and_scores_heatmaps(study, run, tmp_path):
    add_grades_and_regions(study, ("private rater",))
    run("export", "benchmark", study.folder, "--out", tmp_path / "b")
    files = [path for path in (tmp_path / "b").rglob("*") if path.is_file()]
    assert not any(re.search("private|patient 1", f"{p.relative_to(tmp_path)}{p.read_text()}") for p in files)
    found = run("overlap", study.heatmap_folder("toy"), tmp_path / "b", "--json").json["annotator-1"]
    assert (found["slides"], found["pooled"]["recall"]) == (3, 1)


def test_the_methods_name_only_libraries_that_an_installation_has(small_lab, run):
    run("report", small_lab.folder)
    libraries = re.search(r"made with napari-softmoe \S+ \((.+)\)", small_lab.report()["methods"][-1])[1]
    required = {re.match(r"[\w-]+", line)[0] for line in requires("napari-softmoe") if "extra ==" not in line}
    assert {library.split()[0] for library in libraries.split(", ")} <= required
