"""What the page sends back: an entry for each grade, comment or flag. From a folder they come in a file."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.storage import Record, parse_record, read_document
from napari_softmoe.grading.blind import BlindError
from napari_softmoe.grading.rounds import Round, open_rounds
from napari_softmoe.grading.store import GivenIn, GradeName, Reason
from napari_softmoe.grading.submission import MAX_COMMENT_CHARACTERS, Grade, GradeContext, Outcome, Part, RoundStore
from napari_softmoe.grading.tally import heatmap_alias, revealed_cases
from napari_softmoe.study.study import Study
from napari_softmoe.web.contents import rater_key

MAX_ENTRIES = 50_000
_KIND = "napari-softmoe grades"
_CLOCKS_DIFFER = timedelta(minutes=5)
_SAVE_AGAIN = "Ask the rater for the file that 'Save my grades' gives, unchanged."


class Display(Record):
    """How the heatmap was shown, in the grading window's terms."""

    colours: Literal["probability", "rank"] | None = None
    fill: bool | None = None
    outline: bool | None = None
    opacity: float | None = None
    view_px: tuple[int, int, int, int] | None = None
    undo: bool | None = None


class GradeEntry(Record):
    request_id: str = Field(pattern=r"^\w{1,64}$")
    case: str = Field(pattern=r"^\w{1,64}$")
    heatmap_hash: str = Field(pattern=r"^\w{1,64}$")
    parts: frozenset[Part] = Field(min_length=1)
    grade: GradeName | None
    reason: Reason
    comment: str = Field(max_length=MAX_COMMENT_CHARACTERS)
    flagged: bool
    time: AwareDatetime
    seconds: float = Field(ge=0)
    display: Display

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.reason and self.grade != "limited":
            raise ValueError("only a limited grade has a reason")
        if not 2000 < self.time.year < 9000:
            raise ValueError("no grade was given in that year")
        return self

    def submit(self, store: RoundStore, rater: str, given_in: GivenIn, time: datetime) -> Outcome:
        grade = Grade(self.grade, self.reason, self.comment, self.flagged)
        how = GradeContext(given_in, self.parts, self.display.model_dump(exclude_none=True), self.seconds, time)
        return store.submit(rater, self.case, self.heatmap_hash, grade, self.request_id, how).outcome


class GradesFile(Record):
    """What a rater saves from a folder: all that their browser has kept, oldest first."""

    format_version: int = 1
    kind: Literal["napari-softmoe grades"]
    round: str
    rater: str
    rater_key: str
    exported: AwareDatetime
    entries: tuple[GradeEntry, ...] = Field(max_length=MAX_ENTRIES)


@dataclass
class ImportedGrades:
    """What became of a file's entries."""

    round: Round
    rater: str
    outcomes: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)


def _read(path: Path, study: Study) -> tuple[GradesFile, RoundStore]:
    """Read a file, and refuse the whole of it unless its round, its rater and its heatmaps are the study's."""
    document = read_document(path)
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise StudyError(path, "is not a file of grades", _SAVE_AGAIN)
    file = parse_record(GradesFile, document, path)
    round_ = next((one for one in open_rounds(study) if one.key == file.round), None)
    if round_ is None:
        raise StudyError(path, f"is from no round of {study.folder}", "Give the study that its folder was made from.")
    if file.rater_key != rater_key(round_, file.rater):
        raise StudyError(path, f"names {file.rater}, but is from another rater's folder", _SAVE_AGAIN)
    store = RoundStore(round_)
    for entry in file.entries:
        try:
            store.own_hash(entry.case, entry.heatmap_hash)
        except BlindError:
            cause = f"has a grade of case {entry.case} for a heatmap that is not the round's"
            raise StudyError(path, cause, _SAVE_AGAIN) from None
    return file, store


def _in_order(file: GradesFile, round_: Round) -> list[GradeEntry]:
    """A case that a consensus has opened takes one grade and no change, so there the rater's last word goes first."""
    revealed = revealed_cases(round_)
    closed = {case.alias for case in round_.plan.cases if heatmap_alias(case) in revealed}
    last_first = [entry for entry in reversed(file.entries) if entry.case in closed]
    return [entry for entry in file.entries if entry.case not in closed] + last_first


def _times(file: GradesFile, store: RoundStore, *, trusted: bool) -> dict[str, datetime]:
    """Date each entry after those before it in the file, whatever its clock or an earlier import made of them."""
    known = store.book(file.rater).requests
    times = {}
    time = min(file.exported, datetime.now(UTC))
    for entry in file.entries:
        if entry.request_id in known:
            time = max(time, datetime.fromisoformat(known[entry.request_id].time))
        elif trusted:
            time = max(time + timedelta(milliseconds=1), entry.time)
        else:
            time += timedelta(milliseconds=1)
        times[entry.request_id] = time
    return times


def import_file(path: Path, study: Study) -> ImportedGrades:
    """Save a file's entries. None is saved twice, and none replaces what the rater said later."""
    file, store = _read(path, study)
    imported = ImportedGrades(store.round, store.book(file.rater).rater)
    trusted = all(entry.time < datetime.now(UTC) + _CLOCKS_DIFFER for entry in file.entries)
    if not trusted:
        imported.remarks.append("it is dated in the future. Its grades count as given when the folder was made.")
    times = _times(file, store, trusted=trusted)
    for entry in _in_order(file, store.round):
        try:
            imported.outcomes[entry.submit(store, file.rater, "folder", times[entry.request_id])] += 1
        except BlindError as refusal:
            imported.outcomes["refused"] += 1
            imported.remarks.append(f"a grade of case {entry.case} is refused. {refusal.subject} {refusal.cause}.")
    return imported
