"""Work that a second window, a second run or a sync tool could destroy or double."""

import shutil

import pytest
import shapely
from made.labs import draw, read_csv, write_csv

from napari_softmoe import SoftMoEError, read_regions
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.teaching.strokes import Strokes, saved_strokes

LESION = (64, 32, 160, 96)


def regions_file(path, box=LESION):
    write_regions(Regions((Region(areas_of(shapely.box(*box))),)), path)
    return path


def send(lab, run, slide):
    run("qupath", "send", lab.folder, lab.slide(slide), regions_file(lab.root / "drawn.geojson"), "--rater", "Ann")
    return lab.folder / "regions" / "Ann" / f"{slide}.geojson"


def test_two_windows_keep_each_others_strokes(small_lab):
    study = small_lab.study
    slide = study.open_slide("011")
    first, second = Strokes(slide, study), Strokes(slide, study)
    first.paint("tumor", shapely.box(0, 0, 10, 10))
    second.paint("other", shapely.box(50, 50, 70, 70))
    with pytest.raises(SoftMoEError, match="another window"):
        first.undo()
    first.paint("tumor", shapely.box(20, 0, 30, 10))
    first.undo()
    strokes = saved_strokes(slide, study)
    assert (strokes.union("tumor").area, strokes.union("other").area) == (100, 400)


def test_a_users_own_strokes_join_the_studys(small_lab):
    study = small_lab.study
    slide = study.open_slide("011")
    Strokes(slide, study).paint("tumor", shapely.box(0, 0, 10, 10))
    Strokes(slide).paint("other", shapely.box(50, 50, 70, 70))
    Strokes(slide, study).paint("tumor", shapely.box(20, 0, 30, 10))
    strokes = saved_strokes(slide, study)
    assert (strokes.union("tumor").area, strokes.union("other").area) == (200, 400)


def test_a_second_anonymous_report_keeps_the_numbers_of_the_first(small_lab, run):
    key = small_lab.folder / "reports-anonymous-key.csv"
    run(*small_lab.score())
    run("report", small_lab.folder, "--anonymous")
    first = read_csv(key)
    for name in ("017", "018"):
        draw(small_lab.slide(name), malignant=False, seed=int(name))
    write_csv(small_lab.table, [{"slide": n, "patient": n, "label": "benign", "split": "test"} for n in ("017", "018")])
    run(*small_lab.init)
    run(*small_lab.score())
    run("report", small_lab.folder, "--anonymous")
    assert read_csv(key)[:4] == first
    assert len({row["alias"] for row in read_csv(key)}) == 6
    labels = {row["slide"]: row["label"] for row in read_csv(small_lab.folder / "reports-anonymous/slides.csv")}
    assert all((labels[row["alias"]] == "malignant") == (row["name"] in ("013", "015")) for row in read_csv(key))


def test_regions_out_overwrites_no_drawing(small_lab, run):
    finished = send(small_lab, run, "013")
    other = regions_file(small_lab.root / "other.geojson", (0, 0, 5, 5))
    assert "among a study's drawings" in run("regions", other, "--out", finished, "--replace", code=1).err
    loose = shutil.copy(finished, small_lab.root / "mine.geojson")
    assert "--replace" in run("regions", other, "--out", loose, code=1).err
    assert [read_regions(path).union().bounds for path in (finished, loose)] == [LESION] * 2
    run("regions", other, "--out", loose, "--replace")
    run("regions", other, "--out", loose)
    assert read_regions(loose).union().bounds == (0, 0, 5, 5)


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        ("cohort.csv", "cohort (Ann's conflicted copy 2026-01-02).csv"),
        ("cohort.csv", "cohort-DESKTOP-7Q2.csv"),
        ("cohort.csv", "cohort.sync-conflict-20260102-ABC.csv"),
        ("regions/Ann/013.geojson", "regions/Ann/013 (conflicted copy).geojson"),
        ("regions/Ann/013.geojson", "regions/Ann/013-LAPTOP.geojson"),
        ("regions/Ann/013.geojson", "regions/013.geojson"),
        ("heatmaps/first/scores.csv", "heatmaps/first/scores (1).csv"),
    ],
)
def test_a_stray_file_is_named_by_the_report_and_by_other_commands(original, copy, small_lab, run):
    send(small_lab, run, "013")
    assert "Warning" not in run(*small_lab.score()).err
    shutil.copy(small_lab.folder / original, small_lab.folder / copy)
    assert copy in run("report", small_lab.folder, code=1).err
    assert copy in run(*small_lab.score()).err


@pytest.mark.parametrize("name", ["r1 - Copy", "old"])
def test_a_copied_round_doubles_nothing(name, small_lab, run):
    run(*small_lab.score())
    run("round", small_lab.folder, "--name=r1", "--model=first")
    shutil.copytree(small_lab.folder / "rounds/r1", small_lab.folder / "rounds" / name)
    assert "is a copy of the round r1" in run("report", small_lab.folder, code=1).err
    assert len(small_lab.report()["rounds"]) == 1
    assert "is a copy of the round r1" in run("grade", small_lab.folder / "rounds" / name, code=1).err
    shutil.rmtree(small_lab.folder / "rounds/r1")
    run("report", small_lab.folder)


@pytest.mark.parametrize("name", ["first - Copy", "backup"])
def test_a_copied_folder_of_heatmaps_is_no_model(name, small_lab, run):
    run(*small_lab.score())
    run(*small_lab.score(), "--name", "first (2)")
    shutil.copytree(small_lab.folder / "heatmaps/first", small_lab.folder / "heatmaps" / name)
    assert "is a copy of the heatmaps of first" in run("report", small_lab.folder, code=1).err
    assert [row["model"] for row in small_lab.report()["models"]] == ["first", "first (2)"]


def test_a_benchmark_passes_on_no_file_name_and_still_finds_its_slides(small_lab, run):
    slide = draw(small_lab.slide("Synthetic_Surname"), malignant=True, seed=99)
    write_csv(small_lab.table, [{"slide": slide.stem, "patient": "p", "label": "malignant", "split": "test"}])
    run(*small_lab.init)
    send(small_lab, run, slide.stem)
    out = small_lab.root / "benchmark"
    run("export", "benchmark", small_lab.folder, "--out", out)
    files = [path for path in out.rglob("*") if path.is_file()]
    assert [path for path in files if "Surname" in path.name + path.read_text(encoding="utf-8")] == []
    run(*small_lab.score())
    assert run("overlap", small_lab.folder / "heatmaps/first", out, "--json").json["annotator-1"]["mean"]["iou"] == 1
    assert (
        run("regions", out / "regions/annotator-1", "--study", small_lab.folder, "--rater=Bo", "--json").json["done"]
        == 1
    )


def test_init_keeps_a_slide_whose_id_an_excluded_row_repeats(lab, run):
    rows = read_csv(lab.cohort)
    write_csv(lab.cohort, [*rows, rows[2] | {"excluded": "entered twice"}])
    run(*lab.init)
    assert [entry.slide for entry in lab.study.entries("test")] == ["013", "014", "015", "016"]
