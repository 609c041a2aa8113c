import pytest
from made.labs import read_csv, write_model, write_tiles
from made.published import write_torchscript
from made.studies import add_grades_and_regions

from napari_softmoe.reports.comparison import paired_p


def test_each_patient_counts_once_in_the_paired_test():
    """Six patients who all lean one way have a chance of 2 in 64. Slides of one patient show nothing."""
    first = {f"s{number}": 0.5 + number / 20 for number in range(1, 7)}
    second = dict.fromkeys(first, 0.5)
    assert paired_p(first, second, {slide: slide for slide in first}) == pytest.approx(2 / 64)
    assert paired_p(first, second, dict.fromkeys(first, "one patient")) == 1
    assert paired_p(first, first, {slide: slide for slide in first}) == 1


def test_several_models_are_scored_at_once_and_compared_on_the_slides_they_share(small_lab, tmp_path, run):
    theirs = write_torchscript(tmp_path / "theirs")
    write_model(small_lab.folder / "models" / "second", variant=1)
    models = "--model", theirs, "--tumour-classes=Carcinoma", "--model=second"
    assert "to be primary" in run(*small_lab.score(), *models, "--primary=nobody", code=1).err
    run(*small_lab.score(), *models, "--primary", theirs)
    for slide in ("013", "014", "015"):
        write_tiles(tmp_path / "tool" / f"{slide}.csv", [0.1 if slide != "014" else 0.9] * 6)
    run("import", tmp_path / "tool", "--study", small_lab.folder, "--name=tool")
    run("report", small_lab.folder)
    rows = small_lab.report()["overview"]
    assert [(row["model"], row["slides"], row["auc"]) for row in rows] == [
        ("theirs", 3, 1),
        ("first", 3, 1),
        ("second", 3, 1),
        ("tool", 3, 0),
    ]
    assert [row["seconds"] is None for row in rows] == [False, False, False, True]
    page = (small_lab.folder / "reports" / "report.html").read_text(encoding="utf-8")
    assert page.index("Models side by side") < page.index("<h2>Cohort")
    assert "theirs was declared the primary model" in page


def test_overlap_is_paired_only_with_a_declared_primary(study, fine_toy, run):
    run("score", study.folder, "--model", fine_toy.folder, "--exact")
    add_grades_and_regions(study, ["synthetic"])
    assert "--primary NAME" in run("report", study.folder).err
    assert {row["iou_p"] for row in read_csv(study.folder / "reports" / "overview.csv")} == {""}
    run("report", study.folder, "--primary=toy")
    toy, fine = read_csv(study.folder / "reports" / "overview.csv")
    means = {
        row["model"]: row["iou"]
        for row in read_csv(study.folder / "reports" / "overlap.csv")
        if row["summary"] == "mean"
    }
    assert [float(row["iou"]) for row in (toy, fine)] == pytest.approx([float(means["toy"]), float(means["fine"])])
    assert (toy["iou_slides"], toy["iou_p"], toy["right_share"], fine["right_share"]) == ("3", "", "0.5", "")
    assert float(fine["iou_p"]) in (0.25, 0.5, 0.75, 1)  # all that three patients can give


def test_a_round_says_when_the_squares_give_its_models_away(study, fine_toy, run):
    run("score", study.folder, "--model", fine_toy.folder, "--exact")
    assert "toy 64 µm" in run("round", study.folder, "--name=mixed", "--model=toy", "--model=fine").err
    assert "squares" not in run("round", study.folder, "--name=alone", "--model=toy").err


def test_several_models_need_a_study(small_lab, tmp_path, run):
    slide = small_lab.slide("013")
    assert "write over each other" in run("score", slide, "--out", tmp_path, "--model=a", "--model=b", code=2).err
