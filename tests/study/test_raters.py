"""Whose grades and drawings count, and as what."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest
import shapely

from napari_softmoe import SoftMoEError, open_study, read_regions
from napari_softmoe.annotation.drawings import Scene, annotators, drawn_files, regions_path, stray_drawings
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.grading.rounds import RoundOptions, draw_round, open_round
from napari_softmoe.grading.session import ConsensusSession, RoundSession
from napari_softmoe.grading.store import GradeBook, GradeRecord, raters_in, read_grades
from napari_softmoe.grading.submission import Grade
from napari_softmoe.grading.tally import latest_grades
from napari_softmoe.heatmaps.store import open_heatmap, save_heatmap
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.grading import add_round
from napari_softmoe.reports.prose import round_methods


@pytest.fixture
def round_(study):
    return draw_round(study, "r", RoundOptions(["toy"]))[0]


def grade(round_, rater, kind=RoundSession, **by_slide):
    session = kind(round_, rater)
    for case in session.cases:
        if case.slide in by_slide:
            given = by_slide[case.slide]
            session.show(case.alias, round_.heatmap(case))
            session.save(given if isinstance(given, Grade) else Grade(given), {})
    return session


def tables(round_):
    add_round(contents := Contents(), open_round(open_study(round_.study.folder)))
    return contents.tables | {"problems": contents.problems}


def standing(round_):
    return sorted((record.rater, case.slide, record.grade) for case, record in latest_grades(round_))


def test_a_conflicted_copy_adds_its_own_grades_and_undoes_none(round_):
    own, aside = round_.grades_folder / "Ann.sqlite", round_.folder / "aside"
    grade(round_, "Ann", s12="high")
    shutil.copy(own, aside)
    grade(round_, "Ann", s13="moderate")
    own.rename(own.with_name("Ann (conflicted copy).sqlite"))
    aside.rename(own)
    session = grade(round_, "ann", s12="limited")
    assert standing(round_) == [("Ann", "s12", "limited"), ("Ann", "s13", "moderate")]
    assert session.graded == 2 and raters_in(round_.grades_folder) == ["Ann"]


def test_two_spellings_in_two_files_are_one_rater(round_):
    case = grade(round_, "Dr Lee", s12="high").round.plan.cases[0]
    book = GradeBook(round_.folder / "elsewhere", "dr. lee")
    book.append(GradeRecord(rater="dr. lee", case=case.alias, heatmap_hash=case.heatmap_hash, grade="limited"))
    shutil.copy(book.path, round_.grades_folder)
    found = tables(round_)
    assert found["rounds"][0]["raters"] == 1 and "agreement" not in found
    assert ("Dr Lee", case.slide, "limited") in standing(round_)


def test_rightly_empty_is_counted_apart_and_as_the_paper_would(study):
    for slide in ("s12", "s14"):
        heatmap = open_heatmap(study.heatmap_path("toy", slide))
        save_heatmap(replace(heatmap, probability=heatmap.probability * 0), study.heatmap_path("toy", slide))
    round_ = draw_round(study, "r", RoundOptions(["toy"]))[0]
    grade(round_, "a", s13="high", s15="limited", s12="rightly_empty", s14="rightly_empty")
    row = tables(round_)["grade_shares"][0]
    assert (row["grades"], row["high_share"], row["rightly_empty"]) == (4, 0.25, 2)
    assert (row["paper_grades"], row["paper_high_share"], row["paper_limited"]) == (4, 0.25, 3)
    grade(round_, "b", s13="high", s12="limited")
    found = tables(round_)
    assert [row["slide"] for row in found["disagreements"]] == ["s12"]
    (pair,) = found["agreement"]
    assert (pair["same_grade"], pair["weighted_kappa"], pair["weighted_kappa_ci"]) == (0.5, 1, None)


def test_grades_follow_later_exclusions_and_corrected_labels(round_, study):
    grade(round_, "a", s12="high", s13="limited", s14="moderate")
    cohort = study.folder / "cohort.csv"
    lines = [line + "consent withdrawn" * line.startswith("s13,") for line in cohort.read_text().splitlines()]
    cohort.write_text("\n".join(lines).replace("patient 14,breast,benign", "patient 14,breast,malignant"))
    found = tables(round_)
    by_label = {row["group"]: (row["grades"], row["moderate"]) for row in found["grade_shares"] if row["by"] == "label"}
    assert by_label == {"benign": (1, 0), "malignant": (1, 1)} and found["rounds"][0]["left_out"] == 1
    assert "s13" in found["problems"][0] and "consent withdrawn" in found["problems"][0]
    assert "s13" not in [case.slide for case in grade(open_round(open_study(study.folder)), "a").cases]


def test_a_consensus_settles_disputes_and_keeps_the_first_grades(round_):
    with pytest.raises(SoftMoEError, match="no disagreement"):
        ConsensusSession(round_, "panel")
    rest = dict.fromkeys((case.slide for case in round_.plan.cases), "high")
    grade(round_, "a", **rest | {"s14": Grade("limited", flagged=True)})
    grade(round_, "b", **rest | {"s13": "limited", "s14": "limited"})
    before = standing(round_)
    assert sorted(case.slide for case in grade(round_, "panel", ConsensusSession, s13="moderate").cases) == [
        "s13",
        "s14",
    ]
    found = tables(round_)
    assert standing(round_) == before and found["rounds"][0]["raters"] == 2
    assert [(row["grade"], row["first_grades"]) for row in found["consensus"]] == [("moderate", "a: high; b: limited")]
    (settled,) = (row for row in found["grade_shares"] if row["by"] == "consensus")
    assert (settled["high"], settled["moderate"], settled["limited"]) == (len(rest) - 2, 1, 1)
    session = RoundSession(round_, "b")
    session.worklist.go([case.slide for case in session.cases].index("s13"))
    session.worklist.clock = iter(range(99)).__next__
    session.show(session.cases[session.index].alias, session.load(session.index)[1])
    session.worklist.drawn()
    with pytest.raises(SoftMoEError, match="first grade is kept"):
        session.answer(Grade("moderate"), {})


def draw(study, rater, slide, side=50):
    with closing(AnnotationSession(study, rater)) as queue:
        drawing = queue.load(Scene(study.entry(slide)))[1]
        drawing.apply("tumor", shapely.box(0, 0, side, side))
        return drawing


def test_a_case_that_was_only_paged_through_counts_as_seen(round_, study):
    session = RoundSession(round_, "Dr Lee")
    seen, unseen = session.cases[:2]
    session.show(seen.alias, round_.heatmap(seen))
    assert not read_grades(session.book.path)
    blind = [draw(study, "dr. lee", unseen.slide), draw(study, "Dr Leek", seen.slide)]
    assert read_regions(draw(study, "dr. lee", seen.slide).path).info.heatmap_seen
    assert not any(read_regions(drawing.path).info.heatmap_seen for drawing in blind)


def test_a_copied_folder_is_no_annotator(study):
    folder = draw(study, "Ann", "s13").path.parent
    draw(study, "Anna", "s13")
    for name in ("Ann - Copy", "Ann backup"):
        shutil.copytree(folder, folder.with_name(name))
    assert annotators(study) == ["Ann", "Anna"] and len(stray_drawings(study)) == 2
    other_spelling = regions_path(study, "ann.", "s15")
    other_spelling.parent.mkdir()
    draw(study, "Bo", "s15").path.rename(other_spelling)
    assert [(file.rater, file.scene.id) for file in drawn_files(study)] == [
        *[("Ann", "s13"), ("Ann", "s15"), ("Anna", "s13")]
    ]


def test_a_stale_heatmap_is_not_compared_with_and_no_command_is_asked_for(study):
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(",test,2.0,", ",test,1.0,").replace(",test,2,", ",test,1,"))
    study = open_study(study.folder)
    with (
        closing(AnnotationSession(study, "a")) as queue,
        pytest.raises(SoftMoEError, match="toy is left out") as refused,
    ):
        queue.heatmap(Scene(study.entry("s13")))
    assert "napari-softmoe" not in str(refused.value)


def test_a_comment_alone_is_no_grade_in_the_methods(round_):
    grade(round_, "Ann", s12="high", s13=Grade(None, comment="later"))
    add_round(contents := Contents(), round_)
    assert "1 rater gave 1 grade," in round_methods(contents, round_)
