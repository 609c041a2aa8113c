"""What the Grade widget does, without the widget: one rater going through cases."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from napari_softmoe.core.errors import HeatmapError, StudyError
from napari_softmoe.core.storage import write_csv
from napari_softmoe.grading.blind import blind_case, cases_of, open_case
from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.store import GradeRecord, cases_shown, grade_files, grade_words, merged_grades
from napari_softmoe.grading.submission import (
    ConsensusStore,
    Grade,
    GradeContext,
    GradeStore,
    Part,
    RoundStore,
)
from napari_softmoe.grading.tally import consensus_grades, disputes, latest_grades, round_raters, ungraded_cases
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import save_heatmap
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.names import name_key
from napari_softmoe.study.worklist import Worklist

SETTLE_S = 0.12
"""A key that was on its way while a case was being drawn arrives within this."""
UNDO_STEPS = 10
Display = Mapping[str, object]


@dataclass(frozen=True)
class ShownCase:
    """A heatmap that is on screen, and the name under which it is graded."""

    case: str
    heatmap: Heatmap


class GradingSession:
    """A rater's grade book, and the heatmap that is in front of them. Its store decides what may be saved."""

    def __init__(self, store: GradeStore, rater: str) -> None:
        self.store = store
        self.book = store.book(rater)
        self.shown: ShownCase | None = None
        self._since = 0.0
        self._on_form = Grade(None)
        self._undoable: list[tuple[ShownCase, Grade]] = []

    def show(self, case: str, heatmap: Heatmap) -> None:
        """Start the clock: this heatmap is on screen now."""
        self.book.refresh()
        self.shown = ShownCase(case, heatmap)
        self._on_form = self.saved
        self._since = time.monotonic()

    def hide(self) -> None:
        self.shown = None

    def grade_of(self, case: str) -> Grade:
        """Return the last thing that was saved about a case."""
        return Grade.of(self.book.latest.get(case))

    @property
    def saved(self) -> Grade:
        """The last thing that was saved about the heatmap on screen."""
        return self.grade_of(self.shown.case) if self.shown else Grade(None)

    def _submit(self, shown: ShownCase, grade: Grade, parts: frozenset[Part], display: Display) -> Grade:
        """Save some parts of a grade. Return what stood before."""
        moment = time.monotonic()
        how = GradeContext("napari", parts, display, moment - self._since)
        rater = self.book.rater
        result = self.store.submit(rater, shown.case, shown.heatmap.content_hash, grade, uuid.uuid4().hex, how)
        self._since = moment
        return result.before

    def save(self, grade: Grade, display: Display) -> None:
        """Save a grade of the heatmap on screen, and its comment and flag if the rater has changed those here."""
        if self.shown is None:
            raise StudyError("The grade", "was not saved, because no heatmap is on screen", "Show one first.")
        before = self._submit(self.shown, grade, grade.differences(self._on_form) | {"grade"}, display)
        self._on_form = grade
        if "grade" in grade.differences(before):
            self._undoable = [*self._undoable[1 - UNDO_STEPS :], (self.shown, before)]

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    def undo(self) -> str:
        """Give the case that was graded last the grade that it had before, or none. Return that case."""
        shown, earlier = self._undoable[-1]
        self._submit(shown, earlier, frozenset({"grade"}), {"undo": True})
        self._undoable.pop()
        return shown.case

    def answer(self, grade: Grade, display: Display) -> bool:
        """Take a grade from a key or a click. Tell whether it counted."""
        self.save(grade, display)
        return True

    def remark(self, comment: str, flagged: bool, display: Display) -> None:
        """Save a comment and a flag if they have changed, and keep the grade."""
        remarked = replace(self._on_form, comment=comment, flagged=flagged)
        if self.shown and remarked != self._on_form:
            self._submit(self.shown, remarked, remarked.differences(self._on_form), display)
            self._on_form = remarked


class UnblindedSession(GradingSession):
    """Grading outside a round. Each graded heatmap is kept beside the grades, since it may exist nowhere else."""

    def __init__(self, folder: Path, rater: str) -> None:
        super().__init__(GradeStore(folder), rater)

    @staticmethod
    def case_of(heatmap: Heatmap) -> str:
        return f"{heatmap.info.slide} / {heatmap.info.model} / {heatmap.content_hash[:8]}"

    def answer(self, grade: Grade, display: Display) -> bool:
        if self.shown and not (display["fill"] or display["outline"]):
            raise StudyError("The grade", "was not saved, because the heatmap is hidden", "Show it, then grade it.")
        return super().answer(grade, display)

    def _submit(self, shown: ShownCase, grade: Grade, parts: frozenset[Part], display: Display) -> Grade:
        if not shown.heatmap.finished:
            raise HeatmapError("This heatmap", "is not finished", "Score the rest of the slide, then grade it.")
        copy = self.store.heatmap_path(shown.heatmap.content_hash)
        if not copy.exists():
            save_heatmap(shown.heatmap, copy)
        return super()._submit(shown, grade, parts, display)

    def export(self, path: Path) -> None:
        """Write all raters' records as CSV."""
        records = merged_grades(grade_files(self.book.path.parent).values())
        write_csv(path, list(GradeRecord.model_fields), (record.model_dump() for record in records))


class RoundSession(GradingSession):
    """A rater's way through a round. It starts at their first case without a grade."""

    _store_type = RoundStore

    def __init__(self, round_: Round, rater: str) -> None:
        self.round = round_
        self._awaiting = ""
        store = self._store_type(round_)
        rater = store.spelling(rater)
        self.cases = self._cases(rater)
        places = {case.alias: index for index, case in enumerate(self.cases)}
        earlier = [places[alias] for alias in cases_shown(store.folder, rater) if alias in places]
        super().__init__(store, rater)
        self.worklist = Worklist(len(self.cases), self._is_open, SETTLE_S, earlier)

    def _cases(self, rater: str) -> list[Case]:
        return cases_of(self.round, rater)

    def _is_open(self, index: int) -> bool:
        return self.grade_of(self.cases[index].alias).grade is None

    @property
    def index(self) -> int:
        return self.worklist.index

    @property
    def graded(self) -> int:
        return self.worklist.finished

    def show(self, case: str, heatmap: Heatmap) -> None:
        """Record that the rater sees this heatmap, whether or not they grade it. Call it before they do."""
        self.book.note_showing(case)
        super().show(case, heatmap)

    @property
    def awaits_reason(self) -> bool:
        """Whether the case on screen has just been graded limited, and stays for a reason to be given."""
        return self.shown is not None and self._awaiting == self.shown.case

    def hide(self) -> None:
        super().hide()
        self._awaiting = ""

    def answer(self, grade: Grade, display: Display) -> bool:
        """Save a grade, unless it came too soon to be about this case. A second "limited" gives no reason."""
        key = grade.grade, grade.reason
        is_plainly_limited = key == ("limited", "")
        confirms = is_plainly_limited and self.awaits_reason
        if not confirms:
            if not self.worklist.accepts(key):
                return False
            self.save(grade, display)
        self.worklist.answered(key)
        self._awaiting = self.cases[self.index].alias if is_plainly_limited and not confirms else ""
        return True

    def undo(self) -> str:
        """Also turn to that case."""
        alias = super().undo()
        self._awaiting = ""
        self.worklist.go([case.alias for case in self.cases].index(alias))
        return alias

    def status(self, index: int) -> str:
        """Say how far a case is, and nothing that would unblind it."""
        grade = self.grade_of(self.cases[index].alias)
        words = [
            grade_words(grade.grade or "not graded"),
            "flagged" if grade.flagged else "",
            "comment" if grade.comment else "",
        ]
        return ", ".join(filter(None, words))

    def caption(self, index: int) -> str:
        """Say what the round lets a rater know of a case."""
        return blind_case(self.round, self.cases[index]).caption

    def load(self, index: int) -> tuple[Slide, Heatmap]:
        """Open a case. A failure names the case by its alias, never by its file."""
        return open_case(self.round, self.cases[index])


class ConsensusSession(RoundSession):
    """A second look at the cases on which raters differ, or which one flagged. The first grades stay as they are."""

    _store_type = ConsensusStore

    def _cases(self, rater: str) -> list[Case]:
        # Others' grades are in view here, and would sway a first grade that is still to come.
        waiting = {name: aliases for name, aliases in ungraded_cases(self.round).items() if aliases}
        finished = {name_key(record.rater) for _, record in latest_grades(self.round) if record.grade}
        finished -= set(map(name_key, waiting))
        if name_key(rater) in set(map(name_key, round_raters(self.round))) - finished:
            cause = f"cannot be opened by {rater}, who has cases left to grade"
            raise StudyError("The consensus", cause, "Untick the box, and finish your own grades first.")
        disputed = disputes(self.round)
        self._disputes = [one for one in disputed if not any(one.case.alias in own for own in waiting.values())]
        self._agreed = consensus_grades(self.round)
        if disputed and not self._disputes:
            cause = f"must wait for the first grades of {' and '.join(waiting)}"
            remedy = "If a rater has left for good, move their file out of the round's folder."
            raise StudyError("The consensus", cause, remedy)
        if not self._disputes:
            cause = "has no disagreement and no flag among the cases that are graded"
            raise StudyError("This round", cause, "Come back when the raters have finished.")
        return [dispute.case for dispute in self._disputes]

    def show(self, case: str, heatmap: Heatmap) -> None:
        self._agreed = consensus_grades(self.round)
        super().show(case, heatmap)

    def grade_of(self, case: str) -> Grade:
        """Return the standing consensus, whoever entered it."""
        return Grade.of(self._agreed.get(case) or self.book.latest.get(case))

    def _submit(self, shown: ShownCase, grade: Grade, parts: frozenset[Part], display: Display) -> Grade:
        before = super()._submit(shown, grade, parts, display)
        self._agreed = consensus_grades(self.round)
        return before

    def caption(self, index: int) -> str:
        """Add what each rater said."""
        # Only once the showing is on record, which is what closes the first grades.
        said = self._disputes[index].remarks() if self.shown and self.shown.case == self.cases[index].alias else []
        return "\n".join(filter(None, [super().caption(index), *said]))


def grade_unblinded(round_: Round, rater: str, slide: str, heatmap_hash: str, grade: Grade) -> Case:
    """Record a grade that was given in QuPath, where the slide's name is in view, for the heatmap that was shown."""
    cases = [case for case in round_.plan.cases if case.slide == slide and not case.repeat_of]
    if not cases:
        raise StudyError(round_.folder, f"has no case of slide {slide}", "Choose another round.")
    case = next((case for case in cases if case.heatmap_hash == heatmap_hash), None)
    if case is None:
        cause = f"froze another heatmap of slide {slide} than the one on screen"
        raise StudyError(round_.folder, cause, "Load the round's own heatmaps, and look again.")
    store = RoundStore(round_)
    store.book(rater).note_showing(case.alias)
    how = GradeContext("qupath", grade.differences(Grade(None)) | {"grade"}, {"program": "QuPath"})
    store.submit(rater, case.alias, heatmap_hash, grade, uuid.uuid4().hex, how)
    return case
