"""Whether a grade is saved, and as what. The window, QuPath, a link and a folder all come through `submit`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self, get_args

from napari_softmoe.grading.blind import TELL_THE_OWNER, BlindError, blind_case, case_heatmap
from napari_softmoe.grading.rounds import Round
from napari_softmoe.grading.store import GivenIn, GradeBook, GradeName, GradeRecord, Reason
from napari_softmoe.grading.tally import (
    consensus_folder,
    consensus_grades,
    heatmap_alias,
    revealed_cases,
    round_raters,
)
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap
from napari_softmoe.study.names import name_key, usual_spelling

Part = Literal["grade", "comment", "flagged"]
"""What can be changed without the rest. The reason goes with the grade."""
Outcome = Literal["saved", "repeated", "outdated"]
MAX_COMMENT_CHARACTERS = 2000
_FIELDS: dict[Part, tuple[str, ...]] = {"grade": ("grade", "reason"), "comment": ("comment",), "flagged": ("flagged",)}


@dataclass(frozen=True)
class Grade:
    """What a rater says of a case."""

    grade: GradeName | None
    reason: Reason = ""
    comment: str = ""
    flagged: bool = False

    @classmethod
    def of(cls, record: GradeRecord | None) -> Self:
        return cls(record.grade, record.reason, record.comment, record.flagged) if record else cls(None)

    def differences(self, other: "Grade") -> frozenset[Part]:
        return frozenset(part for part in _FIELDS if self.taking(frozenset({part}), other) != self)

    def taking(self, parts: frozenset[Part], other: "Grade") -> "Grade":
        """Return this grade with those parts of another."""
        return replace(self, **{name: getattr(other, name) for part in parts for name in _FIELDS[part]})


@dataclass(frozen=True)
class GradeContext:
    """How a grade was given."""

    given_in: GivenIn = "napari"
    parts: frozenset[Part] = frozenset(get_args(Part))
    """What the rater set. The rest stays as it is on disk, where another window may have changed it."""
    display: Mapping[str, object] = field(default_factory=dict)
    seconds: float = 0.0
    time: datetime | None = None
    """When it was given, if that was before now. It then replaces nothing that was given later."""


@dataclass(frozen=True)
class SubmitResult:
    outcome: Outcome
    before: Grade


def refusals(heatmap: Heatmap) -> dict[GradeName, BlindError]:
    """Return the grades that a heatmap cannot be given."""
    remedy = "Press S to go to it. If there is no tumour, choose 6: limited, with no visible lesion."
    refusal = BlindError("This heatmap", "has an outline, so it is not rightly empty", remedy)
    return {} if heatmap.outline.is_empty else {"rightly_empty": refusal}


def _set_after(time: datetime, history: Sequence[GradeRecord]) -> set[Part]:
    """Return the parts that were set after a time. A record that changes nothing gave the same grade again."""
    parts: set[Part] = set()
    for earlier, record in zip([None, *history], history, strict=False):
        if datetime.fromisoformat(record.time) > time:
            parts |= Grade.of(record).differences(Grade.of(earlier)) or {"grade"}
    return parts


class GradeStore:
    """A folder of grade books, as it is outside a round: any case can be graded, and none blind."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._books: dict[str, GradeBook] = {}

    def spelling(self, rater: str) -> str:
        return rater

    def book(self, rater: str) -> GradeBook:
        """Open a rater's book, which begins it if they are new."""
        key = name_key(rater)
        return self._books.get(key) or self._books.setdefault(key, GradeBook(self.folder, self.spelling(rater)))

    def heatmap_path(self, heatmap_hash: str) -> Path:
        """Return where a heatmap that was graded outside a round is kept."""
        return self.folder / "heatmaps" / f"{heatmap_hash}{SUFFIX}"

    def submit(
        self, rater: str, case: str, heatmap_hash: str, grade: Grade, request_id: str, how: GradeContext | None = None
    ) -> SubmitResult:
        """Save what a rater says of the heatmap with that hash. When this returns, it is on disk.

        A request that is sent again saves nothing more.

        Raises
        ------
        BlindError
            If the rules refuse it.
        StorageError
            If it cannot be written.
        """
        how = how or GradeContext()
        heatmap_hash = self.own_hash(case, heatmap_hash)
        book = self.book(rater)
        with book.locked():
            earlier = self._current_record(book, case)
            before = Grade.of(earlier)
            if request_id in book.requests:
                return SubmitResult("repeated", before)
            parts = how.parts - _set_after(how.time, book.history.get(case, [])) if how.time else how.parts
            after = before.taking(parts, grade)
            is_grading = "grade" in parts
            if after == before and not is_grading:
                return SubmitResult("repeated" if before.taking(how.parts, grade) == before else "outdated", before)
            newly_empty = after.grade == "rightly_empty" != before.grade
            if newly_empty and (refused := refusals(self._heatmap(case, heatmap_hash))):
                raise refused["rightly_empty"]
            present = datetime.now(UTC)
            record = GradeRecord(
                rater=book.rater,
                case=case,
                heatmap_hash=heatmap_hash,
                **vars(after),
                blinded=self._check_blinding(book, case, after, how.given_in),
                display=json.dumps(dict(how.display)),
                seconds=round(how.seconds, 2),
                time=min(how.time or present, present).astimezone(UTC).isoformat(timespec="milliseconds"),
                given_in=earlier.given_in if earlier and earlier.grade and not is_grading else how.given_in,
                request_id=request_id,
            )
            book.append(record)
        return SubmitResult("saved", before)

    def own_hash(self, case: str, heatmap_hash: str) -> str:
        """Return the hash to record for a heatmap that was shown as this case."""
        return heatmap_hash

    def _heatmap(self, case: str, heatmap_hash: str) -> Heatmap:
        return open_heatmap(self.heatmap_path(heatmap_hash))

    def _current_record(self, book: GradeBook, case: str) -> GradeRecord | None:
        return book.latest.get(case)

    def _check_blinding(self, book: GradeBook, case: str, grade: Grade, given_in: GivenIn) -> bool:
        """Refuse a grade that may not replace the earlier one. Tell whether it is a blinded one."""
        return False


class RoundStore(GradeStore):
    """A round's first grades."""

    def __init__(self, round_: Round) -> None:
        super().__init__(round_.grades_folder)
        self.round = round_
        self._cases = {case.alias: case for case in round_.plan.cases}

    def spelling(self, rater: str) -> str:
        return usual_spelling(rater, round_raters(self.round))

    def own_hash(self, case: str, heatmap_hash: str) -> str:
        """Take the heatmap's own hash, or that of its `BlindCase`. Refuse any other."""
        known = self._cases.get(case)
        if known is None or heatmap_hash not in (known.heatmap_hash, blind_case(self.round, known).heatmap_hash):
            raise BlindError("The grade", "is of a heatmap that this round does not have", TELL_THE_OWNER)
        return known.heatmap_hash

    def _heatmap(self, case: str, heatmap_hash: str) -> Heatmap:
        return case_heatmap(self.round, self._cases[case])

    def _check_blinding(self, book: GradeBook, case: str, grade: Grade, given_in: GivenIn) -> bool:
        """A first grade is blinded if its rater can have seen neither the slide's name nor a colleague's grade."""
        sees_name = given_in == "qupath"
        earlier = book.latest.get(case)
        if earlier and earlier.grade and "grade" not in grade.differences(Grade.of(earlier)) and not sees_name:
            return earlier.blinded
        revealed = heatmap_alias(self._cases[case]) in revealed_cases(self.round)
        of_this_slide = [alias for alias, one in self._cases.items() if one.slide == self._cases[case].slide]
        knew_more = any(one.grade and not one.blinded for alias in of_this_slide for one in book.history.get(alias, []))
        blinded = not (sees_name or revealed or knew_more)
        if earlier and earlier.grade and revealed:
            cause = "has been opened for a consensus grade, so your first grade is kept"
            raise BlindError("This case", cause, "Go on with another.")
        if earlier and earlier.grade and earlier.blinded and not blinded:
            cause = "has your blinded grade, which stays now that you have seen the slide's name"
            raise BlindError("This case", cause, "Go on with another.")
        return blinded


class ConsensusStore(RoundStore):
    """A round's consensus grades. They are not blinded, and any meeting can revise them."""

    def __init__(self, round_: Round) -> None:
        super().__init__(round_)
        self.folder = consensus_folder(round_)

    def _current_record(self, book: GradeBook, case: str) -> GradeRecord | None:
        return consensus_grades(self.round).get(case) or book.latest.get(case)

    def _check_blinding(self, book: GradeBook, case: str, grade: Grade, given_in: GivenIn) -> bool:
        return False
