"""What the Grade widget does, without the widget: one rater going through cases."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from napari_softmoe.core.errors import HeatmapError, SoftMoEError, StudyError
from napari_softmoe.core.storage import write_csv
from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.store import (
    GradeBook,
    GradeName,
    GradeRecord,
    Reason,
    cases_shown,
    grade_files,
    grade_words,
    merged_grades,
    raters_in,
)
from napari_softmoe.grading.tally import (
    cases_in_play,
    consensus_folder,
    consensus_grades,
    disputes,
    heatmap_alias,
    revealed_cases,
    standing_grades,
    ungraded_cases,
)
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.names import distinct, name_key, usual_spelling
from napari_softmoe.study.worklist import Worklist

__all__ = [
    "ConsensusSession",
    "Grade",
    "GradingSession",
    "LooseSession",
    "RoundSession",
    "grade_unblinded",
    "standing_grades",
]

SETTLE_S = 0.12
"""A key that was on its way while a case was being drawn arrives within this."""
_UNDO_STEPS = 10
Display = Mapping[str, object]


@dataclass(frozen=True)
class Grade:
    """What a rater says of a case."""

    grade: GradeName | None
    reason: Reason = ""
    comment: str = ""
    flagged: bool = False


@dataclass(frozen=True)
class ShownCase:
    """A heatmap that is on screen, and the name under which it is graded."""

    case: str
    heatmap: Heatmap


class GradingSession:
    """A rater's grade book, and the heatmap that is in front of them."""

    def __init__(self, folder: Path, rater: str, *, blinded: bool) -> None:
        self.book = GradeBook(folder, rater)
        self.shown: ShownCase | None = None
        self._blinded = blinded
        self._since = 0.0
        self._undoable: list[tuple[ShownCase, Grade]] = []

    def show(self, case: str, heatmap: Heatmap) -> None:
        """Start the clock: this heatmap is on screen now."""
        self.shown = ShownCase(case, heatmap)
        self._since = time.monotonic()

    def hide(self) -> None:
        self.shown = None

    def opinion(self, case: str) -> Grade:
        """Return the last thing that was saved about a case."""
        last = self.book.latest.get(case)
        return Grade(last.grade, last.reason, last.comment, last.flagged) if last else Grade(None)

    @property
    def saved(self) -> Grade:
        """The last thing that was saved about the heatmap on screen."""
        return self.opinion(self.shown.case) if self.shown else Grade(None)

    def _admit(self, shown: ShownCase, opinion: Grade) -> bool:
        """Refuse an opinion that may not be saved. Tell whether it is a blinded one."""
        earlier = self.opinion(shown.case)
        if opinion.grade == "rightly_empty" and earlier.grade != opinion.grade and shown.heatmap.outlined:
            remedy = "Press S to go to it. If there is no tumour, choose 6: limited, with no visible lesion."
            raise StudyError("This heatmap", "has an outline, so it is not rightly empty", remedy)
        return self._blinded

    def _append(self, shown: ShownCase, opinion: Grade, display: Display) -> None:
        moment = time.monotonic()
        record = GradeRecord(
            rater=self.book.rater,
            case=shown.case,
            heatmap_hash=shown.heatmap.content_hash,
            blinded=self._admit(shown, opinion),
            display=json.dumps(display),
            seconds=round(moment - self._since, 2),
            **vars(opinion),
        )
        self.book.append(record)
        self._since = moment

    def save(self, opinion: Grade, display: Display) -> None:
        """Append an opinion of the heatmap that is on screen. Every grade, from any program, comes this way."""
        if self.shown is None:
            raise StudyError("The grade", "was not saved, because no heatmap is on screen", "Show one first.")
        earlier = self.saved
        self._append(self.shown, opinion, display)
        if (opinion.grade, opinion.reason) != (earlier.grade, earlier.reason):
            self._undoable = [*self._undoable[1 - _UNDO_STEPS :], (self.shown, earlier)]

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    def undo(self) -> str:
        """Give the case that was graded last the grade that it had before, or none. Return that case."""
        shown, earlier = self._undoable[-1]
        self._append(
            shown, replace(self.opinion(shown.case), grade=earlier.grade, reason=earlier.reason), {"undo": True}
        )
        self._undoable.pop()
        return shown.case

    def answer(self, opinion: Grade, display: Display) -> bool:
        """Take a grade from a key or a click. Tell whether it counted."""
        self.save(opinion, display)
        return True

    def remark(self, comment: str, flagged: bool, display: Display) -> None:
        """Save a comment and a flag if they have changed, and keep the grade."""
        remarked = replace(self.saved, comment=comment, flagged=flagged)
        if self.shown and remarked != self.saved:
            self.save(remarked, display)


class LooseSession(GradingSession):
    """Grading outside a round. Each graded heatmap is kept beside the grades, since it may exist nowhere else."""

    def __init__(self, folder: Path, rater: str) -> None:
        super().__init__(folder, rater, blinded=False)

    @staticmethod
    def case_of(heatmap: Heatmap) -> str:
        return f"{heatmap.info.slide} / {heatmap.info.model} / {heatmap.content_hash[:8]}"

    def answer(self, opinion: Grade, display: Display) -> bool:
        if self.shown and not (display["fill"] or display["outline"]):
            raise StudyError("The grade", "was not saved, because the heatmap is hidden", "Show it, then grade it.")
        return super().answer(opinion, display)

    def save(self, opinion: Grade, display: Display) -> None:
        if self.shown:
            heatmap = self.shown.heatmap
            if not heatmap.finished:
                raise HeatmapError("This heatmap", "is not finished", "Score the rest of the slide, then grade it.")
            copy = self.book.path.parent / "heatmaps" / f"{heatmap.content_hash}{SUFFIX}"
            if not copy.exists():
                save_heatmap(heatmap, copy)
        super().save(opinion, display)

    def export(self, path: Path) -> None:
        """Write all raters' records as CSV."""
        records = merged_grades(grade_files(self.book.path.parent).values())
        write_csv(path, list(GradeRecord.model_fields), (record.model_dump() for record in records))


def round_raters(round_: Round) -> list[str]:
    """List who was named for a round or has begun it."""
    return distinct([*raters_in(round_.grades_folder), *round_.plan.orders])


class RoundSession(GradingSession):
    """A rater's way through a round. It starts at their first case without a grade."""

    def __init__(self, round_: Round, rater: str, *, blinded: bool = True) -> None:
        self.round = round_
        self._awaiting = ""
        rater = usual_spelling(rater, round_raters(round_))
        self.cases = self._cases(rater)
        folder = self._folder()
        places = {case.alias: index for index, case in enumerate(self.cases)}
        earlier = [places[alias] for alias in cases_shown(folder, rater) if alias in places]
        super().__init__(folder, rater, blinded=blinded and folder == round_.grades_folder)
        self.walk = Worklist(len(self.cases), self._is_open, SETTLE_S, earlier)

    def _folder(self) -> Path:
        return self.round.grades_folder

    def _cases(self, rater: str) -> list[Case]:
        in_play = cases_in_play(self.round)
        if not in_play:
            cause = "has no case left: its slides have been excluded from the study"
            raise StudyError("This round", cause, "Tell whoever runs the round.")
        return [in_play[case.alias] for case in self.round.plan.order(rater) if case.alias in in_play]

    def _is_open(self, index: int) -> bool:
        return self.opinion(self.cases[index].alias).grade is None

    @property
    def index(self) -> int:
        return self.walk.index

    @property
    def graded(self) -> int:
        return self.walk.finished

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

    def answer(self, opinion: Grade, display: Display) -> bool:
        """Save a grade, unless it came too soon to be about this case. A second "limited" gives no reason."""
        key = opinion.grade, opinion.reason
        is_plainly_limited = key == ("limited", "")
        confirms = is_plainly_limited and self.awaits_reason
        if not confirms:
            if not self.walk.accepts(key):
                return False
            self.save(opinion, display)
        self.walk.answered(key)
        self._awaiting = self.cases[self.index].alias if is_plainly_limited and not confirms else ""
        return True

    def undo(self) -> str:
        """Also turn to that case."""
        alias = super().undo()
        self._awaiting = ""
        self.walk.go([case.alias for case in self.cases].index(alias))
        return alias

    def _admit(self, shown: ShownCase, opinion: Grade) -> bool:
        """A first grade is blinded if its rater can have seen neither the slide's name nor a colleague's grade."""
        blinded = super()._admit(shown, opinion)
        earlier = self.book.latest.get(shown.case)
        if earlier and earlier.grade and (earlier.grade, earlier.reason) == (opinion.grade, opinion.reason) and blinded:
            return earlier.blinded
        case = next(case for case in self.round.plan.cases if case.alias == shown.case)
        revealed = heatmap_alias(case) in revealed_cases(self.round)
        of_this_slide = {one.alias for one in self.round.plan.cases if one.slide == case.slide}
        blinded = blinded and not revealed and of_this_slide.isdisjoint(self.book.unblinded)
        if earlier and earlier.grade and revealed:
            cause = "has been opened for a consensus grade, so your first grade is kept"
            raise StudyError("This case", cause, "Go on with another.")
        if earlier and earlier.grade and earlier.blinded and not blinded:
            cause = "has your blinded grade, which stays now that you have seen the slide's name"
            raise StudyError("This case", cause, "Go on with another.")
        return blinded

    def status(self, index: int) -> str:
        """Say how far a case is, and nothing that would unblind it."""
        opinion = self.opinion(self.cases[index].alias)
        words = [
            grade_words(opinion.grade or "not graded"),
            "flagged" if opinion.flagged else "",
            "comment" if opinion.comment else "",
        ]
        return ", ".join(filter(None, words))

    def caption(self, index: int) -> str:
        """Say what the round lets a rater know of a case."""
        case = self.cases[index]
        known = [
            case.organ[:1].upper() + case.organ[1:],
            "" if "diagnosis" in self.round.plan.hidden else f"Diagnosis: {case.label}",
        ]
        return ". ".join(filter(None, known))

    def load(self, index: int) -> tuple[Slide, Heatmap]:
        """Open a case. A failure names the case by its alias, never by its file."""
        case = self.cases[index]
        subject = f"Case {case.alias}"
        tell = f"Go on with the next, and tell whoever runs the round: round.json says which slide {case.alias} is."
        try:
            heatmap = self.round.heatmap(case)
        except SoftMoEError as error:
            raise StudyError(subject, "its heatmap is missing, damaged or has changed", tell) from error
        try:
            slide = self.round.study.slide_under(self.round.study.entry(case.slide), heatmap)
        except SoftMoEError as error:
            raise StudyError(subject, "its slide is missing, unreadable or has been replaced", tell) from error
        return slide, heatmap


class ConsensusSession(RoundSession):
    """A second look at the cases on which raters differ, or which one flagged. The first grades stay as they are."""

    def _folder(self) -> Path:
        return consensus_folder(self.round)

    def _cases(self, rater: str) -> list[Case]:
        # Others' grades are in view here, and would sway a first grade that is still to come.
        waiting = {name: aliases for name, aliases in ungraded_cases(self.round).items() if aliases}
        finished = {name_key(record.rater) for _, record in standing_grades(self.round) if record.grade}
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

    def _admit(self, shown: ShownCase, opinion: Grade) -> bool:
        """A consensus can be revised."""
        return GradingSession._admit(self, shown, opinion)

    def show(self, case: str, heatmap: Heatmap) -> None:
        self._agreed = consensus_grades(self.round)
        super().show(case, heatmap)

    def opinion(self, case: str) -> Grade:
        """Return the standing consensus, whoever entered it."""
        agreed = self._agreed.get(case)
        if agreed is None:
            return super().opinion(case)
        return Grade(agreed.grade, agreed.reason, agreed.comment, agreed.flagged)

    def _append(self, shown: ShownCase, opinion: Grade, display: Display) -> None:
        super()._append(shown, opinion, display)
        self._agreed = consensus_grades(self.round)

    def caption(self, index: int) -> str:
        """Add what each rater said."""
        # Only once the showing is on record, which is what closes the first grades.
        said = self._disputes[index].remarks() if self.shown and self.shown.case == self.cases[index].alias else []
        return "\n".join(filter(None, [super().caption(index), *said]))


def grade_unblinded(round_: Round, rater: str, slide: str, heatmap_hash: str, opinion: Grade) -> Case:
    """Record a grade that was given in QuPath, where the slide's name is in view, for the heatmap that was shown."""
    cases = [case for case in round_.plan.cases if case.slide == slide and not case.repeat_of]
    if not cases:
        raise StudyError(round_.folder, f"has no case of slide {slide}", "Choose another round.")
    case = next((case for case in cases if case.heatmap_hash == heatmap_hash), None)
    if case is None:
        cause = f"froze another heatmap of slide {slide} than the one on screen"
        raise StudyError(round_.folder, cause, "Load the round's own heatmaps, and look again.")
    desk = RoundSession(round_, rater, blinded=False)
    try:
        desk.show(case.alias, round_.heatmap(case))
        desk.save(opinion, {"program": "QuPath"})
    finally:
        desk.book.close()
    return case
