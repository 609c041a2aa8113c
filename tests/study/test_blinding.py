"""What a first grade may be called, and what may replace it."""

import pytest

from napari_softmoe import SoftMoEError
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.grading.session import ConsensusSession, RoundSession
from napari_softmoe.grading.submission import Grade
from napari_softmoe.grading.tally import latest_grades

ALL = ("013", "014", "015", "016")


@pytest.fixture
def round_(small_lab, run):
    run(*small_lab.score())
    return draw_round(small_lab.study, "r", RoundOptions(["first"]))[0]


def grade(round_, rater, given, slides=ALL, kind=RoundSession):
    session = kind(round_, rater)
    for case in (case for case in session.cases if case.slide in slides):
        session.show(case.alias, round_.heatmap(case))
        if given:
            session.save(Grade(given), {})
    return [case.slide for case in session.cases]


def standing(round_, rater, slide):
    (record,) = (one for case, one in latest_grades(round_) if (one.rater, case.slide) == (rater, slide))
    return record.grade, record.blinded


@pytest.fixture
def from_qupath(round_, small_lab, run):
    def send(rater, slide, given, code=0):
        case = next(case for case in round_.plan.cases if case.slide == slide)
        options = ("--rater", rater, "--heatmap", case.heatmap_hash)
        return run("qupath", "grade", round_.folder, small_lab.slide(slide), given, *options, code=code)

    return send


def test_a_rater_who_has_not_finished_cannot_open_the_consensus(round_):
    grade(round_, "Ann", "high")
    grade(round_, "Bo", "limited", ["013"])
    with pytest.raises(SoftMoEError, match="Bo, who has cases left"):
        ConsensusSession(round_, "Bo")


def test_under_another_name_the_consensus_shows_no_case_that_a_rater_has_yet_to_grade(round_):
    grade(round_, "Ann", "high")
    grade(round_, "Cy", "moderate")
    grade(round_, "Bo", "limited", ["013"])
    assert grade(round_, "meeting", None, kind=ConsensusSession) == ["013"]


def test_once_colleagues_grades_were_on_screen_a_first_grade_stays_and_a_late_one_is_not_blinded(round_):
    grade(round_, "Ann", "high")
    grade(round_, "Bo", "limited")
    grade(round_, "meeting", None, ["013"], kind=ConsensusSession)
    with pytest.raises(SoftMoEError, match="first grade is kept"):
        grade(round_, "Bo", "high", ["013"])
    grade(round_, "Late", "high")
    assert standing(round_, "Bo", "013") == ("limited", True)
    assert (standing(round_, "Late", "013"), standing(round_, "Late", "015")) == (("high", False), ("high", True))


def test_a_grade_from_qupath_never_replaces_a_blinded_one(round_, from_qupath):
    grade(round_, "Ann", "high", ["013"])
    assert "has your blinded grade" in from_qupath("Ann", "013", "limited", code=1).err
    assert standing(round_, "Ann", "013") == ("high", True)


def test_a_slide_that_was_graded_in_qupath_is_not_blinded_again(round_, from_qupath):
    from_qupath("Ann", "013", "limited")
    grade(round_, "Ann", "high")
    assert standing(round_, "Ann", "013") == ("high", False)


def test_rightly_empty_is_refused_on_an_outline_and_earns_its_share(round_, small_lab, run):
    with pytest.raises(SoftMoEError, match="has an outline"):
        grade(round_, "Ann", "rightly_empty", ["013"])
    grade(round_, "Ann", "rightly_empty", ["014", "016"])
    grade(round_, "Ann", "high", ["013"])
    grade(round_, "Ann", "limited", ["015"])
    run("report", small_lab.folder)
    shares = small_lab.report()["grade_shares"][0]
    assert [shares[f"{name}_share"] for name in ("high", "limited", "rightly_empty", "right")] == [
        0.25,
        0.25,
        0.5,
        0.75,
    ]
