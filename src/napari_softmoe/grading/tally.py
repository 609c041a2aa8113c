"""Which of a round's grades stand: each rater's last word, the cases in dispute, and the consensus on those."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import StudyError
from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.store import (
    REASONS,
    GradeRecord,
    cases_shown,
    grade_files,
    grade_words,
    latest_records,
    merged_grades,
    raters_in,
)
from napari_softmoe.study.cohort import by_id
from napari_softmoe.study.names import distinct, name_key

Graded = Sequence[tuple[Case, GradeRecord]]


def heatmap_alias(case: Case) -> str:
    """Return the alias that a case shares with its repeat."""
    return case.repeat_of or case.alias


def consensus_folder(round_: Round) -> Path:
    return round_.folder / "consensus"


def round_raters(round_: Round) -> list[str]:
    """List who was named for a round or has begun it."""
    return distinct([*raters_in(round_.grades_folder), *round_.plan.orders])


def included_cases(round_: Round) -> dict[str, Case]:
    """Return the cases by alias as the cohort has them today: without excluded slides, and with corrected labels."""
    entries = by_id(round_.study.entries())
    cases = {}
    for case in round_.plan.cases:
        entry = entries.get(case.slide.casefold())
        if entry:
            cases[case.alias] = case.model_copy(update={"label": str(entry.label), "organ": entry.organ})
    return cases


def _records(round_: Round, folder: Path) -> list[GradeRecord]:
    hashes = {case.alias: case.heatmap_hash for case in round_.plan.cases}
    records = merged_grades(grade_files(folder).values())
    for record in records:
        if hashes.get(record.case) != record.heatmap_hash:
            cause = f"has a grade by {record.rater} for case {record.case} that belongs to no heatmap of this round"
            raise StudyError(folder, cause, "Move that rater's file back to the round that it came from.")
    return records


def latest_grades(round_: Round) -> list[tuple[Case, GradeRecord]]:
    """Return each rater's last word on each case that is in play."""
    cases = included_cases(round_)
    by_rater = sorted(latest_records(_records(round_, round_.grades_folder)).values(), key=lambda record: record.rater)
    return [(cases[record.case], record) for record in by_rater if record.case in cases]


def graded_counts(round_: Round) -> dict[str, int]:
    """Return how many of the cases in play each rater has graded, in whichever program."""
    counts = Counter(name_key(record.rater) for _, record in latest_grades(round_) if record.grade)
    return {rater: counts[name_key(rater)] for rater in round_raters(round_)}


def first_showings(round_: Round, standing: Graded) -> Graded:
    """Leave out repeats: of two showings of one heatmap, a rater's grade is that of the one that came first."""
    places = {
        (rater, case.alias): place
        for rater in {record.rater for _, record in standing}
        for place, case in enumerate(round_.plan.order(rater))
    }
    first: dict[tuple[str, str], tuple[Case, GradeRecord]] = {}
    for case, record in sorted(standing, key=lambda pair: places[pair[1].rater, pair[1].case]):
        if record.grade:
            first.setdefault((record.rater, heatmap_alias(case)), (case, record))
    return list(first.values())


def consensus_grades(round_: Round) -> dict[str, GradeRecord]:
    """Return the last consensus on each case that has one, by alias."""
    last = {record.case: record for record in _records(round_, consensus_folder(round_))}
    return {alias: record for alias, record in last.items() if record.grade}


def revealed_cases(round_: Round) -> set[str]:
    """Return the aliases of the cases whose first grades a consensus meeting has had on screen."""
    folder = consensus_folder(round_)
    return {alias for meeting in raters_in(folder) for alias in cases_shown(folder, meeting)}


def ungraded_cases(round_: Round) -> dict[str, set[str]]:
    """Return, for each rater who has begun to grade blind, the heatmaps that they still have to grade, by alias."""
    graded = [(case, record) for case, record in latest_grades(round_) if record.grade]
    cases = included_cases(round_)
    waiting = {}
    for rater in sorted({record.rater for _, record in graded if record.blinded}):
        done = {case.alias for case, record in graded if record.rater == rater}
        waiting[rater] = {heatmap_alias(case) for alias, case in cases.items() if alias not in done}
    return waiting


@dataclass(frozen=True)
class Dispute:
    """A case on which raters differ, or which one of them flagged, with what they said."""

    case: Case
    records: tuple[GradeRecord, ...]

    def remarks(self) -> list[str]:
        """Return a line for each record."""
        lines = []
        for record in self.records:
            words = [
                grade_words(record.grade or "no grade"),
                REASONS.get(record.reason, ""),
                "flagged" if record.flagged else "",
                f"“{record.comment}”" if record.comment else "",
            ]
            lines.append(f"{record.rater}: {', '.join(filter(None, words))}")
        return lines


def disputes(round_: Round) -> list[Dispute]:
    """List the cases that call for a consensus, by alias."""
    standing = latest_grades(round_)
    said: dict[str, list[GradeRecord]] = {}
    for case, record in first_showings(round_, standing):
        said.setdefault(heatmap_alias(case), []).append(record)
    differing = {alias for alias, records in said.items() if len({record.grade for record in records}) > 1}
    flagged = set()
    for case, record in standing:
        if record.flagged:
            flagged.add(heatmap_alias(case))
            records = said.setdefault(heatmap_alias(case), [])
            if record not in records:
                records.append(record)
    cases = included_cases(round_)
    return [
        Dispute(cases[alias], tuple(sorted(said[alias], key=lambda record: record.rater)))
        for alias in sorted(differing | flagged)
    ]
