"""``export round`` and ``grades``."""

import json
import re
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
from made.rounds import SECRETS, described, entry, grades_file, records, said
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import open_slide
from napari_softmoe.grading.rounds import ColourScale, RoundOptions, draw_round
from napari_softmoe.grading.session import ConsensusSession, RoundSession
from napari_softmoe.grading.store import cases_shown
from napari_softmoe.grading.submission import Grade
from napari_softmoe.grading.tally import latest_grades
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import UNREADABLE_RGB
from napari_softmoe.web.pyramid import Pyramid


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export(round_, run, out):
    def export(*options, rater="Ann", code=0):
        return run("export", "round", round_.study.folder, "--rater", rater, "--out", out, *options, code=code)

    return export


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def tiles_in(folder):
    return {name: path.read_bytes() for name, path in files_in(folder).items() if name.endswith(".jpg")}


def test_the_size_is_told_first_and_the_folder_names_nothing(export, out, round_):
    told = float(re.match(r"The folder will take about ([\d.]+) MB", export("--dry-run").out)[1])
    assert not out.exists()
    assert not round_.grades_folder.exists()
    in_napari(round_, "secret-colleague", 0, "high")
    export()
    files = files_in(out)
    assert told == pytest.approx(sum(path.stat().st_size for path in files.values()) / 1e6, rel=0.1)
    everything = b"".join(name.encode() + path.read_bytes() for name, path in files.items()).lower()
    hashes = [case.heatmap_hash for case in round_.plan.cases]
    assert [secret for secret in (*SECRETS, *hashes) if secret.encode() in everything] == []
    assert len(cases_shown(round_.grades_folder, "Ann")) == 4


def test_20x_is_the_default_and_glass_and_repeats_cost_nothing(export, out):
    export()
    finest = [name for name in tiles_in(out) if "/0/" in name]
    # At 0.5 µm, a tile is 731 pixels of the slide. The tissue lies in columns 1 to 3 and rows 1 and 2, of 5 by 4.
    assert {name.rpartition("/")[2] for name in finest} == {f"{x}_{y}.jpg" for x in (1, 2, 3) for y in (1, 2)}
    assert len(finest) == 3 * 6


def test_a_speck_and_faint_tissue_are_not_taken_for_glass(tmp_path):
    pixels = section(2048, 512, (0, 0, 1, 1))
    pixels[:1, :1] = pixels[9, 9]
    pixels[200:220, 700:720] = (120, 60, 150)
    pixels[:, 1100:1500:40] = pixels[:, 1101:1500:40] = (225, 140, 200)
    kept = Pyramid(open_slide(write_tiff(tmp_path / "s.tif", pixels, 0.5))).worth_keeping()
    assert kept[0].tolist() == [[False, True, True, False]]


def test_a_stopped_export_is_continued_and_mended(export, out, monkeypatch):
    export()
    whole = tiles_in(out)
    lost, cut, empty, kept = (out / name for name in list(whole)[:4])
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:300])
    empty.write_bytes(b"")
    written_at = kept.stat().st_mtime_ns
    export()
    assert tiles_in(out) == whole
    assert kept.stat().st_mtime_ns == written_at


def test_tiles_that_could_not_be_read_are_named_and_tried_again(export, out, monkeypatch):
    read = Slide.read_for_display

    def drive_away(slide, level, box):
        return np.full((box.height, box.width, 3), UNREADABLE_RGB, np.uint8) if level == 0 else read(slide, level, box)

    with monkeypatch.context() as patch:
        patch.setattr(Slide, "read_for_display", drive_away)
        assert "could not be read" in export(code=1).err
    export()
    assert min(np.asarray(Image.open(path))[..., 1].mean() for path in out.glob("slides/*/0/*.jpg")) > 100


def test_a_folder_is_never_written_over_by_another_export(export, out):
    out.mkdir()
    (out / "mine.txt").touch()
    assert "not empty" in export(code=1).err
    (out / "mine.txt").unlink()
    export("--magnification=2")
    assert "another round, rater or magnification" in export("--magnification=2", rater="Bo", code=1).err
    assert "another round, rater or magnification" in export(code=1).err


def test_a_name_that_may_be_a_slip_is_pointed_out(export, round_):
    in_napari(round_, "Dr Lee", 0, "high")
    assert "If you meant Dr Lee" in export("--dry-run", "--magnification=1", rater="Lee").err


def test_a_drive_without_room_is_refused_before_anything_is_written(export, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "MB free" in export(code=1).err
    assert files_in(out) == {}


def test_a_slide_that_was_excluded_since_leaves_the_folder(export, out, round_):
    export("--magnification=2")
    cohort = round_.study.folder / "cohort.csv"
    slide = round_.plan.cases[0].slide
    cohort.write_text(
        "\n".join(line + "withdrawn" * line.startswith(slide) for line in cohort.read_text().splitlines())
    )
    export("--magnification=2")
    assert [name for name in files_in(out) if "C001" in name] == []


def test_a_round_by_rank_is_coloured_by_rank(round_, export, out):
    options = RoundOptions(["secret-model"], labels=["benign"], colours=ColourScale(shows="rank"))
    draw_round(round_.study, "ranks", options)
    export("--magnification=2", "--round=ranks")
    assert np.asarray(Image.open(out / "cases/C001.png").convert("RGBA"))[23, 36].tolist() == [255, 242, 0, 255]


@pytest.fixture
def page(export, out):
    export("--magnification=1")
    return described((out / "round.js").read_text())


@pytest.fixture
def send(page, round_, run, tmp_path):
    """Write entries as the page does, and take them in."""

    def send(*entries, code=0, **changes):
        (tmp_path / "back.json").write_text(json.dumps(grades_file(page, *entries) | changes))
        return run("grades", tmp_path / "back.json", "--study", round_.study.folder, code=code)

    return send


def in_napari(round_, rater, index, grade, kind=RoundSession):
    time.sleep(0.005)  # times have milliseconds
    window = kind(round_, rater)
    window.show(window.cases[index].alias, round_.heatmap(window.cases[index]))
    window.save(Grade(grade), {})


def standing(round_):
    return [record.grade for _, record in latest_grades(round_) if record.rater == "Ann"]


@pytest.mark.parametrize("clock_s", [0, -9e7, 9e7], ids=["right", "behind", "ahead"])
def test_files_count_once_and_in_whatever_order_they_come(send, page, round_, clock_s):
    first, second = (entry(page["cases"][0], grade=grade, in_s=clock_s) for grade in ("high", "moderate"))
    assert "1 new" in send(first).out
    assert "1 new, 1 known already" in send(first, second).out
    assert "1 known already" in send(first).out
    assert said(round_, "Ann") == [(1, "high"), (1, "moderate")]


@pytest.mark.parametrize("clock_s", [0, 9e7], ids=["right", "ahead"])
def test_an_older_file_leaves_a_newer_grade_and_adds_the_rest(send, page, round_, clock_s):
    older = [entry(case, in_s=clock_s) for case in page["cases"][:2]]
    in_napari(round_, "Ann", 0, "limited")
    assert "1 new, 1 older than the study's. Ann has graded 2 of 4" in send(*older).out
    assert said(round_, "Ann") == [(1, "limited"), (2, "high")]


def test_a_newer_file_replaces_an_older_grade(send, page, round_):
    in_napari(round_, "Ann", 0, "limited")
    send(entry(page["cases"][0], in_s=0.01))
    assert standing(round_) == ["high"]


def test_after_a_consensus_a_late_file_gives_its_last_word_unblinded(send, page, round_):
    for rater, grade in (("Bo", "high"), ("Cy", "limited")):
        for index in range(4):
            in_napari(round_, rater, index, grade)
    for index in range(3):
        in_napari(round_, "meeting", index, "high", ConsensusSession)
    send(entry(page["cases"][0], grade="high"), entry(page["cases"][0], grade="moderate"))
    assert [(record.grade, record.blinded) for record in records(round_, "Ann")] == [("moderate", False)]


def test_a_file_of_another_round_rater_or_heatmap_is_refused_whole(send, page, round_):
    good = entry(page["cases"][0])
    swapped = entry(page["cases"][1], heatmap_hash=good["heatmap_hash"])
    assert "is from no round of" in send(good, round="0" * 32, code=1).err
    assert "from another rater's folder" in send(good, rater="Bo", code=1).err
    assert "a heatmap that is not the round's" in send(good, swapped, code=1).err
    assert "is not a file of grades" in send(good, kind="other", code=1).err
    assert "Upgrade napari-softmoe" in send(good, format_version=2, code=1).err
    assert latest_grades(round_) == []


def test_one_bad_file_does_not_stop_the_others(send, page, round_, run, tmp_path):
    send(entry(page["cases"][0]))
    (tmp_path / "cut.json").write_bytes((tmp_path / "back.json").read_bytes()[:99])
    ran = run("grades", tmp_path / "cut.json", tmp_path / "back.json", "--study", round_.study.folder, code=1)
    assert "cut.json: cannot be parsed" in ran.err
    assert "back.json: 1 known already" in ran.out
