"""Rounds and grades, without a window."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise

import pytest

from napari_softmoe import SoftMoEError
from napari_softmoe.grading.rounds import RoundOptions, draw_round, locate_round, open_round
from napari_softmoe.grading.session import RoundSession
from napari_softmoe.grading.store import read_grades
from napari_softmoe.grading.submission import Grade
from napari_softmoe.grading.tally import latest_grades


@pytest.fixture
def round_(study):
    return draw_round(study, "r1", RoundOptions(["toy"], repeats=2))[0]


def give(session, index, *opinion):
    session.show(session.cases[index].alias, session.load(index)[1])
    session.save(Grade(*opinion), {})


def test_a_round_is_a_seeded_draw_from_the_test_slides(study, run):
    def drawn(name, *options):
        run("round", study.folder, "--name", name, "--model", "toy", *options)
        return sorted(case.slide for case in open_round(study, name).plan.cases)

    assert drawn("all") == [entry.slide for entry in study.entries("test")]
    assert drawn("a", "--cases", 3) == drawn("b", "--cases", 3) != drawn("c", "--cases", 3, "--seed", 1)
    assert drawn("../d", "--organ", "LUNG", "--label", "malignant") == ["s13", "s17"]
    assert not (study.folder / "d").exists()
    assert "already holds a round" in run("round", study.folder, "--name", "A", "--model", "toy", code=1).err


def test_each_rater_has_an_order_of_their_own_with_repeats_apart(round_):
    first, second = (round_.plan.order(name) for name in ("rater a", "rater b"))
    assert first != second and set(first) == set(second) and len(first) == 8
    assert all(one.slide != other.slide for one, other in pairwise(first))


def test_two_models_are_mixed_under_aliases(study, run):
    run("calibrate", study.folder, "--model", "toy", "--name", "other", "--rule", "area")
    run("score", study.folder, "--model", "other")
    cases = draw_round(study, "mixed", RoundOptions(["toy", "other"]))[0].plan.cases
    assert len({(case.slide, case.model) for case in cases}) == 12
    assert [case.model for case in cases] not in (["toy", "other"] * 6, ["toy"] * 6 + ["other"] * 6)


def test_a_change_appends_and_reopening_resumes(round_):
    session = RoundSession(round_, "../<b>=1+1")
    for index, grade in ((0, "high"), (1, "moderate"), (0, "limited")):
        give(session, index, grade)
    assert RoundSession(round_, "../<B>=1+1").book.path == session.book.path
    assert session.book.path.parent == round_.grades_folder
    assert [record.grade for record in read_grades(session.book.path)] == ["high", "moderate", "limited"]
    assert [record.grade for _, record in latest_grades(round_)] == ["limited", "moderate"]
    with closing(sqlite3.connect(session.book.path)) as database, pytest.raises(sqlite3.Error, match="only appended"):
        database.execute("DELETE FROM grades")
    assert RoundSession(round_, "../<b>=1+1 ").index == 2


def test_a_round_keeps_its_own_heatmaps_and_notices_a_change(round_, study):
    shutil.rmtree(study.folder / "heatmaps")
    session = RoundSession(round_, "rater")
    one, other = (round_.folder / "heatmaps" / f"{case.heatmap_hash}.ome.zarr" for case in session.cases[:2])
    shutil.rmtree(one)
    shutil.copytree(other, one)
    assert session.load(1)[1].content_hash == session.cases[1].heatmap_hash
    with pytest.raises(SoftMoEError, match="has changed") as refused:
        session.load(0)
    assert session.cases[0].slide not in str(refused.value)


def test_a_missing_slide_is_named_by_its_alias(round_, study):
    settings = study.folder / "study.toml"
    settings.write_text("format_version = 1\n")
    session = RoundSession(locate_round(round_.folder), "rater")
    with pytest.raises(SoftMoEError, match=f"Case {session.cases[0].alias} cannot be shown: its slide is missing"):
        session.load(0)


def test_a_grade_that_cannot_be_written_is_not_counted(round_, monkeypatch):
    session, connect = RoundSession(round_, "rater"), sqlite3.connect
    give(session, 0, "high")
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda path, **_: connect(f"{path.as_uri()}?mode=ro", uri=True))
        with pytest.raises(SoftMoEError, match="read-only"):
            give(session, 1, "high")
    assert session.graded == len(read_grades(session.book.path)) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="runs the shell launcher")
def test_the_launcher_opens_its_own_round(round_):
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    if sys.platform == "linux":
        ran = subprocess.run([round_.folder / "Grade on Linux.sh"], env=headless, capture_output=True, text=True)
        assert ran.returncode == 2 and "needs a screen" in ran.stderr
    assert len(list(round_.folder.glob("Grade on *"))) == 3
