"""A heatmap that no longer belongs is left out and named, and two models never share a name."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from made.labs import draw, edit, read_csv, save_as_a_spreadsheet, write_csv, write_model
from made.slides import section

from napari_softmoe import load_model, open_heatmap, open_study, save_heatmap
from napari_softmoe.grading.rounds import open_round
from napari_softmoe.models.seen import hashed_id
from napari_softmoe.plugin.state.slide_list import slide_rows

CURRENT = dict.fromkeys(["013", "014", "015", "016"], "current")


def replace_the_slide(lab, run):
    draw(lab.slide("013"), malignant=False, seed=99)


def halve_its_mpp(lab, run):
    edit(lab.cohort, "013", mpp="1.0")


def fail_to_score_it(lab, run):
    content = lab.slide("013").read_bytes()
    lab.slide("013").write_bytes(b"")
    run(*lab.score(), code=1)
    lab.slide("013").write_bytes(content)


def damage_its_heatmap(lab, run):
    shutil.rmtree(lab.folder / "heatmaps/first/013.ome.zarr/labels/status/0")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (replace_the_slide, "file has changed"),
        (halve_its_mpp, "scored at 2 µm per pixel (mpp), but the cohort says 1"),
        (fail_to_score_it, "last scoring failed"),
        (damage_its_heatmap, "damaged"),
    ],
)
def test_a_stale_heatmap_is_left_out_until_its_remedy_is_run(change, cause, scored, run, tmp_path):
    change(scored, run)
    assert scored.standings() == CURRENT | {"013": "stale"}
    checked = scored.study.heatmap("first", scored.study.entry("013"))
    assert checked.heatmap is None and cause in checked.sentence
    assert checked.sentence in run("round", scored.folder, "--name", "r", "--model", "first").err
    assert {case.slide for case in open_round(scored.study).plan.cases} == {"014", "015", "016"}
    assert checked.sentence in run("export", "qupath", scored.folder, "--out", tmp_path / "q", code=1).err
    assert sorted(path.stem for path in (tmp_path / "q").iterdir()) == ["014", "015", "016"]
    row = next(row for row in slide_rows(scored.study, "first") if row.entry.slide == "013")
    assert row.score is None and cause in row.remark

    run(*shlex.split(checked.remedy.partition("napari-softmoe ")[2].replace("\\", "/")), "--exact")
    assert scored.standings() == CURRENT


def test_a_few_changed_bytes_that_the_fingerprint_misses_make_it_stale(scored, run):
    path = scored.slide("013")
    path.write_bytes(path.read_bytes() + bytes(2**23))
    run(*scored.score())
    before = scored.study.open_slide("013").fingerprint
    with path.open("rb+") as stream:
        stream.seek(2**16 + 10)
        stream.write(bytes(500))
    assert scored.study.open_slide("013").fingerprint == before
    assert scored.standings()["013"] == "stale"


def test_a_slide_that_is_scanned_again_more_finely_is_scored_at_its_new_resolution(scored, run):
    draw(scored.slide("013"), malignant=True, seed=5, mpp=1.0)
    run(*scored.score())
    assert scored.study.heatmap("first", scored.study.entry("013")).require().info.mpp == 1


def test_recalibrating_under_the_same_name_makes_all_stale_and_inherits_no_grades(scored, run):
    calibrate = ("calibrate", scored.folder, "--model", "first", "--name", "mine", "--exact", "--rule")
    run(*calibrate, "top_k")
    run(*scored.score("mine"))
    run("round", scored.folder, "--name", "r", "--model", "mine")
    shutil.rmtree(scored.folder / "models" / "mine")
    assert scored.standings("mine") == CURRENT
    run(*calibrate, "area")
    assert set(scored.standings("mine").values()) == {"stale"}
    run(*scored.score("mine"))
    assert scored.standings("mine") == CURRENT
    round_ = open_round(scored.study)
    assert round_.model_name(round_.plan.cases[0]) == "mine (earlier operating point)"


def test_a_model_that_is_trained_again_sets_the_old_heatmaps_aside(scored, run):
    run("round", scored.folder, "--name", "r", "--model", "first")
    old = open_heatmap(scored.study.heatmap_path("first", "013"))
    write_model(scored.folder / "models" / "first", variant=1)
    assert set(scored.standings().values()) == {"stale"}
    assert "were moved to" in run(*scored.score()).err
    assert scored.standings() == CURRENT and scored.study.scored_models() == ["first"]
    (kept,) = scored.folder.glob("heatmaps/.replaced/*/013.ome.zarr")
    assert open_heatmap(kept).content_hash == old.content_hash
    round_ = open_round(scored.study)
    assert round_.model_name(round_.plan.cases[0]) == f"first (earlier model {old.info.model_key[:6]})"


def test_two_models_of_one_name_keep_their_own_heatmaps(scored, run, tmp_path):
    other = write_model(tmp_path / "b" / "first", variant=1)
    apart = f"first-{load_model(other).key[:6]}"
    assert "--name" in run(*scored.score(other)).err
    assert scored.study.scored_models() == ["first", apart]
    assert scored.standings() == scored.standings(apart) == CURRENT
    run("round", scored.folder, "--name", "r", "--model", other)
    assert {case.model for case in open_round(scored.study).plan.cases} == {apart}

    assert "Choose another --name" in run(*scored.score(other), "--name", "FIRST", code=1).err
    run(*scored.score(other), "--name", "fold 2")
    assert scored.study.heatmap("fold 2", scored.study.entry("013")).require().info.model == "fold 2"


@pytest.mark.parametrize("variant", [0, 1], ids=["same weights", "other weights"])
def test_a_clean_namesake_does_not_hide_a_leak(variant, lab, run, tmp_path):
    shutil.rmtree(lab.folder / "models")
    leaking = write_model(tmp_path / "a" / "first", trained_on=[hashed_id("013")])
    said = run(*lab.score(leaking)).err
    assert "Slide 013" in said and "leak" in said and "other patients" in said
    run(*lab.score(write_model(tmp_path / "b" / "first", variant=variant)), "--split", "validation")
    assert lab.standings() == CURRENT | {"013": "leaking"}
    said = run("round", lab.folder, "--name", "r", "--model", "first").err
    assert "Slide 013" in said and "leak" in said


def test_a_partial_heatmap_and_another_mpp_enter_no_round(lab, run):
    run(*lab.score(), "--budget", 0)
    assert set(lab.standings().values()) == {"unfinished"}
    assert "not fully scored" in run("round", lab.folder, "--name", "r", "--model", "first", code=1).err
    assert "will leave these heatmaps out" in run(*lab.score(), "--mpp", 1.9).err
    assert set(lab.standings().values()) == {"stale"}


@pytest.mark.parametrize("origin", ["taught", "imported"])
def test_scoring_leaves_a_taught_or_imported_heatmap_alone_unless_asked(origin, scored, run):
    path = scored.study.heatmap_path("first", "013")
    heatmap = open_heatmap(path)
    save_heatmap(replace(heatmap, info=heatmap.info.model_copy(update={"origin": origin})), path)
    assert "--overwrite" in run(*scored.score(), "--exclude-flagged", code=1).err
    assert scored.standings() == CURRENT | {"013": origin}
    assert not open_heatmap(path).info.exclude_flagged
    run("round", scored.folder, "--name", "r", "--model", "first")
    assert ("013" in {case.slide for case in open_round(scored.study).plan.cases}) == (origin == "imported")
    run(*scored.score(), "--overwrite")
    assert scored.standings() == CURRENT


def test_a_rounds_case_stops_counting_when_its_slide_is_excluded_or_replaced(scored, run):
    run("round", scored.folder, "--name", "r", "--model", "first")
    edit(scored.cohort, "014", excluded="consent withdrawn")
    replace_the_slide(scored, run)
    round_ = open_round(scored.study)
    faults = {case.slide: round_.fault(case) for case in round_.plan.cases}
    assert "changed" in faults.pop("013") and "consent withdrawn" in faults.pop("014")
    assert faults == {"015": "", "016": ""}


def test_a_study_without_its_slides_keeps_its_heatmaps_and_says_they_are_unchecked(scored):
    (scored.folder / "study.toml").write_text("")
    shutil.rmtree(scored.root / "slides")
    assert {(str(one.standing), one.slide_seen) for one in scored.study.heatmaps("first").each("test")} == {
        ("current", False)
    }


def test_scores_keep_added_columns_and_their_ids_through_a_spreadsheet(scored, run):
    table = scored.folder / "heatmaps/first/scores.csv"
    write_csv(table, [row | {"my note": f"seen {row['slide']}"} for row in read_csv(table)])
    save_as_a_spreadsheet(table)
    run(*scored.score(), "--split", "all")
    notes = {row["slide"]: row["my note"] for row in read_csv(table)}
    assert notes == {name: f"seen {name}" for name in CURRENT} | {"011": "", "012": ""}


def test_a_slide_is_malignant_if_any_of_its_scenes_is(lab, run, tmp_path):
    lab.slide("013").unlink()
    with tifffile.TiffWriter(lab.root / "slides" / "013.ome.tif", ome=True) as tiff:
        for lesion in (None, (64, 32, 160, 96)):
            pixels = section(192, 128, (32, 0, 192, 128), lesion)
            tiff.write(pixels, photometric="rgb", metadata={"PhysicalSizeX": 2.0, "PhysicalSizeY": 2.0})
    assert "2 scenes" in run(*lab.init, "--replace").out
    run(*lab.score())
    verdicts = {row["slide"]: row["verdict"] for row in read_csv(lab.folder / "heatmaps/first/scores.csv")}
    assert (verdicts["013"], verdicts["013_scene2"]) == ("benign", "malignant")
    entry = lab.study.entry("013")
    deciding = lab.study.heatmap("first", entry).require()
    assert deciding.verdict.label == "malignant" and lab.study.slide_under(entry, deciding).scene == 2
    run("round", lab.folder, "--name", "r", "--model", "first")
    round_ = open_round(lab.study)
    case = next(case for case in round_.plan.cases if case.slide == "013")
    assert round_.fault(case) == "" and np.array_equal(round_.heatmap(case).positive, deciding.positive)
    run("export", "qupath", lab.folder, "--out", tmp_path / "q")
    assert json.loads((tmp_path / "q" / "013_scene2.geojson").read_text())["metadata"]["verdict"] == "malignant"

    shutil.rmtree(lab.study.heatmap_path("first", "013_scene2"))
    checked = lab.study.heatmap("first", entry)
    assert (checked.standing, checked.heatmap) == ("unfinished", None)


def test_the_first_starters_heatmaps_answer_to_both_its_names(tmp_path, run):
    shutil.unpack_archive(Path(__file__).parents[1] / "promises" / "released_starter.zip", tmp_path)
    study = open_study(tmp_path / "study")
    assert study.scored_models() == ["starter"]
    for name in ("starter", "starter-1"):
        assert {str(one.standing) for one in study.heatmaps(name).each("test")} == {"current"}
    round_ = open_round(study)
    assert {(round_.model_name(case), round_.fault(case)) for case in round_.plan.cases} == {("starter", "")}
