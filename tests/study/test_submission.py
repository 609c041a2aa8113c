"""The one way by which a grade is saved, with the same rater in several programs at once."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from napari_softmoe import SoftMoEError, open_study
from napari_softmoe.grading.blind import blind_case
from napari_softmoe.grading.rounds import RoundOptions, draw_round, open_round
from napari_softmoe.grading.session import RoundSession, grade_unblinded
from napari_softmoe.grading.store import read_grades
from napari_softmoe.grading.submission import Grade, GradeContext, RoundStore
from napari_softmoe.grading.tally import latest_grades


@pytest.fixture
def round_(study):
    return draw_round(study, "r", RoundOptions(["toy"], repeats=1))[0]


def records(round_):
    return read_grades(round_.grades_folder / "Ann.sqlite")


def standing(round_):
    ((_, record),) = latest_grades(round_)
    return record


def submit(round_, grade, request_id, *parts, ago_s=None):
    """Send a grade of the first case, as a program that has just started."""
    case = blind_case(round_, round_.plan.cases[0])
    time = None if ago_s is None else datetime.now(UTC) - timedelta(seconds=ago_s)
    how = GradeContext("link", frozenset(parts or ["grade"]), time=time)
    return RoundStore(round_).submit("Ann", case.alias, case.heatmap_hash, grade, request_id, how).outcome


def window_on_the_first_case(round_):
    window = RoundSession(round_, "Ann")
    window.show(round_.plan.cases[0].alias, round_.heatmap(round_.plan.cases[0]))
    return window


def test_a_request_that_comes_again_saves_nothing_and_undoes_nothing(round_):
    sent = [("high", "a"), ("limited", "b"), ("high", "a")]
    assert [submit(round_, Grade(grade), request) for grade, request in sent] == ["saved", "saved", "repeated"]
    assert [record.grade for record in records(round_)] == ["high", "limited"]


def test_eight_senders_of_the_same_requests_save_each_once(round_):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: submit(round_, Grade("high"), str(number // 8)), range(24)))
    assert sorted(record.request_id for record in records(round_)) == ["0", "1", "2"]


def test_a_grade_of_another_heatmap_is_refused(round_):
    first = round_.plan.cases[0]
    other = next(case for case in round_.plan.cases if case.slide != first.slide)
    with pytest.raises(SoftMoEError, match="heatmap that this round does not have"):
        RoundStore(round_).submit("Ann", first.alias, other.heatmap_hash, Grade("high"), "a")
    assert latest_grades(round_) == []


def test_a_flag_in_the_window_keeps_a_grade_that_was_given_elsewhere_meanwhile(round_):
    window = window_on_the_first_case(round_)
    submit(round_, Grade("moderate"), "a")
    window.remark("", True, {})
    assert Grade.of(standing(round_)) == Grade("moderate", flagged=True)
    assert standing(round_).given_in == "link"


def test_a_grade_in_the_window_keeps_a_comment_that_was_written_elsewhere_meanwhile(round_):
    window = window_on_the_first_case(round_)
    submit(round_, Grade(None, comment="a fold"), "a", "comment")
    window.save(Grade("high"), {})
    window.remark("", False, {})  # as the window does whenever it leaves a case
    assert Grade.of(standing(round_)) == Grade("high", comment="a fold")


def test_what_arrives_late_replaces_only_what_is_older(round_):
    submit(round_, Grade("high"), "newer", ago_s=10)
    assert submit(round_, Grade("limited"), "older", ago_s=20) == "outdated"
    assert submit(round_, Grade(None, comment="a fold"), "remark", "comment", ago_s=20) == "saved"
    assert Grade.of(standing(round_)) == Grade("high", comment="a fold")


def test_a_grade_that_was_given_again_counts_from_the_second_time(round_):
    submit(round_, Grade("high"), "first", ago_s=30)
    submit(round_, Grade("high"), "again", ago_s=10)
    assert submit(round_, Grade("limited"), "between", ago_s=20) == "outdated"


def test_a_blind_case_names_nothing_and_hides_that_it_is_a_repeat(round_):
    repeat = next(case for case in round_.plan.cases if case.repeat_of)
    original = next(case for case in round_.plan.cases if case.alias == repeat.repeat_of)
    told = str(blind_case(round_, repeat))
    for secret in (repeat.slide, repeat.model, repeat.label, repeat.heatmap_hash, original.alias):
        assert secret not in told
    assert blind_case(round_, original).heatmap_hash not in told


def test_a_grade_from_qupath_says_so(round_):
    case = round_.plan.cases[0]
    grade_unblinded(round_, "Ann", case.slide, case.heatmap_hash, Grade("high"))
    assert (standing(round_).given_in, standing(round_).blinded) == ("qupath", False)


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_release_s_book_is_continued(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "promises" / f"version_{version}.zip", tmp_path)
    round_ = open_round(open_study(tmp_path / "study"))
    path = next(round_.grades_folder.glob("*.sqlite"))
    with closing(sqlite3.connect(path)) as old, old:
        columns = 'rater, "case", heatmap_hash, grade, reason, comment, flagged, blinded, seconds, time'
        copy = f"INSERT INTO grades ({columns}, display) SELECT {columns}, ? FROM grades LIMIT 1"
        old.execute(copy, ['{"program": "QuPath"}'])
    before = read_grades(path)
    case = round_.plan.cases[0]
    remark = GradeContext(parts=frozenset({"comment"}))
    RoundStore(round_).submit(path.stem, case.alias, case.heatmap_hash, Grade(None, comment="new"), "a", remark)
    assert read_grades(path)[:-1] == before
    assert read_grades(path)[-1].comment == "new"
    assert (before[0].given_in, before[-1].given_in) == ("napari", "qupath")
