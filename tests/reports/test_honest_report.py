"""The report says what it left out and how the rest was made, and holds what a reviewer asks for."""

import csv
import json
import re
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import shapely
from made.slides import section, write_tiff
from made.studies import add_grades_and_regions, lesion_of

from napari_softmoe import open_heatmap, open_study, read_regions, save_heatmap
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, RegionsInfo, areas_of
from napari_softmoe.reports import figures
from napari_softmoe.reports.report import gather

TEST_SLIDES = [f"s{number}" for number in range(12, 19)]


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a small report's time."""
    for name in ("flow_chart", "roc", "precision_recall", "calibration", "strips", "learning_curve", "colour_bar"):
        monkeypatch.setattr(figures, name, lambda *_: "<svg/>")


pytestmark = pytest.mark.usefixtures("no_plots")


def report(run, study, *options, code=0):
    run("report", study.folder, *options, code=code)
    return json.loads((study.folder / "reports/report.json").read_text(encoding="utf-8"))


def edit_cohort(study, change):
    path = study.folder / "cohort.csv"
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = [row | change(row) for row in csv.DictReader(stream)]
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return open_study(study.folder)


def restamp(study, slides, **info):
    for slide in slides:
        heatmap = open_heatmap(study.heatmap_path("toy", slide))
        save_heatmap(replace(heatmap, info=heatmap.info.model_copy(update=info)), study.heatmap_path("toy", slide))


def set_point(study, name, point):
    for path in (study.model_folder("toy") / "model.json", study.heatmap_folder("toy") / "model.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {name: point.model_dump(mode="json")}))


def add_drawings(study, *raters):
    """Each synthetic rater draws the true lesions."""
    for rater, entry in product(raters, study.entries("test")):
        box = lesion_of(int(entry.slide[1:]))
        regions = (Region(areas_of(shapely.box(*box))),) if box else ()
        info = RegionsInfo(status="done" if box else "no_tumor")
        write_regions(Regions(regions, info), study.folder / "regions" / rater / f"{entry.slide}.geojson")


def replace_the_slide(study):
    write_tiff(study.folder / "new" / "s13.tif", section(768, 512, (32, 32, 736, 480), None, 99))
    edit_cohort(study, lambda row: {"file": "new/s13.tif"} if row["slide"] == "s13" else {})


def halve_its_mpp(study):
    edit_cohort(study, lambda row: {"mpp": "1.0"} if row["slide"] == "s13" else {})


def stop_half_way(study):
    heatmap = open_heatmap(study.heatmap_path("toy", "s13"))
    heatmap.status[:8] = 0
    heatmap.probability[:8] = heatmap.logit[:8] = np.nan
    save_heatmap(heatmap, study.heatmap_path("toy", "s13"))


def teach(study):
    restamp(study, ["s13"], origin="taught")


@pytest.mark.parametrize("change", [replace_the_slide, halve_its_mpp, stop_half_way, teach])
def test_a_heatmap_that_no_longer_belongs_enters_no_figure(change, study, run):
    add_drawings(study, "synthetic")
    change(study)
    found = report(run, study, code=1)
    model = found["models"][0]
    assert (model["scored"], model["tp"], model["no_verdict_malignant"]) == (5, 2, 1)
    assert "s13" not in [row["slide"] for row in found["overlap_slides"]]
    assert any("Slide s13, model toy" in said and "napari-softmoe " in said for said in found["problems"])


def test_options_that_changed_the_heatmaps_are_shown_and_never_mixed(study, run):
    restamp(study, TEST_SLIDES[:1], exclude_flagged=True)
    found = report(run, study, code=1)
    assert "models" not in found and "--exclude-flagged" in found["problems"][0]
    set_point(study, "quick_point", study.scored_with("toy").operating_point)
    restamp(study, TEST_SLIDES, exclude_flagged=True, quick=True, mpp=2.5)
    found = report(run, edit_cohort(study, lambda _: {"mpp": "2.5"}))
    shown = [found["models"][0][name] for name in ("exclude_flagged", "quick", "mpp_given", "mpp_highest")]
    assert shown == [True, True, 7, 2.5]
    said = ("--exclude-flagged", "--quick", "for 7 slides the µm per pixel was typed in")
    assert all(words in " ".join(found["warnings"]) for words in said)


def test_imported_heatmaps_are_marked(study, run):
    for entry in study.entries("test"):
        heatmap = open_heatmap(study.heatmap_path("toy", entry.slide))
        theirs = replace(heatmap, info=heatmap.info.model_copy(update={"model": "theirs", "model_key": "their key"}))
        save_heatmap(theirs, study.heatmap_path("theirs", entry.slide))
    found = report(run, study)
    assert {row["model"]: row["checked_for_leaks"] for row in found["models"]} == {"theirs": False, "toy": True}
    assert found["answer"][0].startswith("Model theirs (not checked for leaks)")


def test_a_poor_validation_auc_and_a_falling_calibration_are_warned_of(study):
    point = study.scored_with("toy").operating_point.model_copy(update={"slope": -1.0, "validation_auc": 0.11})
    restamp(study, TEST_SLIDES, operating_point=point)
    set_point(study, "operating_point", point)
    contents = gather(study)
    assert "AUC is only 0.11" in contents.warnings[0] and "no better than chance" in contents.warnings[1]
    assert [row["probability"] for row in contents.tables["slides"]] == [None] * 7


def test_evaluate_gives_the_report_again_from_its_own_table(study, run):
    shared = {"s13": "P", "s12": "p", "s14": "NA", "s16": "NA"}
    study = edit_cohort(study, lambda row: {"patient": shared.get(row["slide"], row["patient"])})
    restamp(study, ["s15"], stain_warning="it is not H&E.")
    found = report(run, study)
    model = found["models"][0]
    again = run("evaluate", study.folder / "reports/slides.csv", "--threshold", model["threshold"], "--json").json
    common = model.keys() & again.keys()
    assert {"auc_ci", "brier", "sensitivity_ci", "no_verdict"} <= common
    assert {name: again[name] for name in common} == {name: model[name] for name in common}
    assert (model["patients"], model["no_verdict"], found["patients"][0]["slides"]) == (5, 1, 5)


def test_figures_by_a_column_of_the_cohort(study, run):
    study = edit_cohort(study, lambda row: {"Site": "north" if row["slide"] < "s14" else "south"})
    found = report(run, study, "--by", "site")
    assert [(row["by"], row["group"], row["tp"], row["tn"]) for row in found["groups"]] == [
        ("Site", "north", 1, 1),
        ("Site", "south", 2, 2),
    ]
    assert (study.folder / "reports/roc_by_site_toy.svg").exists()
    assert "Site" in run("report", study.folder, "--by", "sex", code=2).err


def test_validation_results_the_learning_curve_and_methods(study, run):
    run("score", study.folder, "--model", "toy", "--split", "validation", "--exact")
    found = report(run, study)
    assert (found["validation"][0]["slides"], found["validation"][0]["auc"]) == (4, 1)
    assert found["learning_curves"][-1]["step"] == 120
    methods = " ".join(found["methods"])
    for fact in ("8 training slides of 8 patients (4 malignant)", "steps 120", "seed 0", "3 highest", "scipy"):
        assert fact in methods


def test_an_external_cohort_counts_whole_under_the_same_operating_point(study, run, tmp_path):
    other = tmp_path / "elsewhere"
    shutil.copytree(study.folder, other, ignore=shutil.ignore_patterns("models"))
    edit_cohort(open_study(other), lambda row: {"excluded": "x"} if row["split"] != "test" else {"split": "train"})
    shutil.rmtree(other / "heatmaps/toy/s17.ome.zarr")
    found = report(run, study, "--external", other)
    sides = [(row["cohort"], row["slides"], row["tp"], row["threshold"]) for row in found["external"]]
    threshold = found["models"][0]["threshold"]
    assert sides == [("test slides", 6, 3, threshold), ("elsewhere", 6, 2, threshold)]
    assert "Slide s17" in found["warnings"][0] and "--split all" in found["warnings"][0]
    edit_cohort(open_study(other), lambda row: {"patient": "patient 0"} if row["slide"] == "s12" else {})
    assert "trained or calibrated" in report(run, study, "--external", other, code=1)["problems"][0]


def test_an_anonymous_report_names_no_slide_and_no_one(study, run):
    add_grades_and_regions(study, ("Secret One", "Secret; Two: x"))
    changes = {"s12": {"label": "malignant"}, "s00": {"excluded": "secret reason"}, "s17": {"mpp": "1"}}
    study = edit_cohort(study, lambda row: changes.get(row["slide"], {}))
    named = report(run, study, code=1)
    run("report", study.folder, "--anonymous", code=1)
    folder = study.folder / "reports-anonymous"
    for path in folder.glob("[!.]*"):
        text = re.sub(r"base64,[^\"]+", "", path.read_text(encoding="utf-8"))
        assert not re.search(r"(?i)secret|\bs\d\d\b|patient \d", text), path
    found = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    with (study.folder / "reports-anonymous-key.csv").open(encoding="utf-8-sig") as stream:
        key = {row["alias"]: row["name"] for row in csv.DictReader(stream)}
    assert found["models"] == named["models"] and key[found["errors"][0]["slide"]] == "s12"


def test_copies_and_other_spellings_of_a_folder_are_no_annotators(study, run):
    add_drawings(study, "Ann")
    regions = study.folder / "regions"
    shutil.copytree(regions / "Ann", regions / "Ann - Copy")
    (regions / "ann").mkdir(exist_ok=True)
    (regions / "Ann/s13.geojson").rename(regions / "ann/s13.geojson")
    found = report(run, study, code=1)
    assert [(row["annotator"].casefold(), row["done"]) for row in found["annotators"]] == [("ann", 3)]
    assert "annotator_agreement" not in found and "Ann - Copy" in found["problems"][0]


def test_model_assisted_drawings_are_kept_apart(study):
    add_drawings(study, "one", "two")
    path = study.folder / "regions/one/s13.geojson"

    write_regions(read_regions(path).after_model_assistance(), path)
    tables = gather(study).tables
    pooled = [(row["annotator"], row["model_assisted"], row["slides"]) for row in tables["overlap"][1::2]]
    assert pooled == [("one", False, 2), ("one", True, 1), ("two", False, 3)]
    assert tables["annotator_agreement"][0]["slides"] == 5


def test_folds_give_their_mean_and_spread_and_pool_by_probability(study, run):
    rows = ["1,a,benign,5,0.1,benign", "1,b,malignant,6,0.9,malignant", "2,c,benign,2,0.6,malignant"]
    rows.append("2,d,malignant,1,0.4,benign")
    header = "seed,fold,slide,label,score,probability,verdict,patient\n"
    (study.model_folder("toy") / "folds.csv").write_text(header + "".join(f"0,{row},\n" for row in rows))
    found = report(run, study)
    summary = found["cross_validation"][0]
    assert (summary["folds"], summary["auc_mean"], summary["auc_sd"]) == pytest.approx((2, 0.5, 0.5**0.5))
    assert found["out_of_fold"][0]["auc"] == 0.75
