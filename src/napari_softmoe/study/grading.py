"""What the Grade widget does, without the widget: one rater going through cases."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from napari_softmoe.errors import HeatmapError, SoftMoEError, StudyError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import write_csv
from napari_softmoe.study.grades import (
    Grade,
    GradeBook,
    GradeRecord,
    Reason,
    cases_shown,
    grade_files,
    grade_words,
    merged_grades,
    raters_in,
)
from napari_softmoe.study.names import distinct, name_key, usual_spelling
from napari_softmoe.study.rounds import Case, Round
from napari_softmoe.study.tally import (
    cases_in_play,
    consensus_folder,
    consensus_grades,
    disputes,
    heatmap_alias,
    standing_grades,
)
from napari_softmoe.study.walk import Walk

__all__ = ["ConsensusSitting", "Desk", "LooseDesk", "Opinion", "Sitting", "grade_unblinded", "standing_grades"]

SETTLE_S = 0.12
"""A key that was on its way while a case was being drawn arrives within this."""
Display = Mapping[str, object]


@dataclass(frozen=True)
class Opinion:
    """What a rater says of a case."""

    grade: Grade | None
    reason: Reason = ""
    comment: str = ""
    flagged: bool = False


@dataclass(frozen=True)
class Shown:
    """A heatmap that is on screen, and the name under which it is graded."""

    case: str
    heatmap: Heatmap


class Desk:
    """A rater's grade book, and the heatmap that is in front of them."""

    def __init__(self, folder: Path, rater: str, *, blinded: bool) -> None:
        self.book = GradeBook(folder, rater)
        self.shown: Shown | None = None
        self._blinded = blinded
        self._since = 0.0

    def show(self, case: str, heatmap: Heatmap) -> None:
        """Start the clock: this heatmap is on screen now."""
        self.shown = Shown(case, heatmap)
        self._since = time.monotonic()

    def hide(self) -> None:
        self.shown = None

    def opinion(self, case: str) -> Opinion:
        """Return the last thing that was saved about a case."""
        last = self.book.latest.get(case)
        return Opinion(last.grade, last.reason, last.comment, last.flagged) if last else Opinion(None)

    @property
    def saved(self) -> Opinion:
        """The last thing that was saved about the heatmap on screen."""
        return self.opinion(self.shown.case) if self.shown else Opinion(None)

    def save(self, opinion: Opinion, display: Display) -> None:
        """Append an opinion of the heatmap that is on screen."""
        if self.shown is None:
            raise StudyError("The grade", "was not saved, because no heatmap is on screen", "Show one first.")
        moment = time.monotonic()
        record = GradeRecord(
            rater=self.book.rater,
            case=self.shown.case,
            heatmap_hash=self.shown.heatmap.content_hash,
            blinded=self._blinded,
            display=json.dumps(display),
            seconds=round(moment - self._since, 2),
            **vars(opinion),
        )
        self.book.append(record)
        self._since = moment

    def answer(self, opinion: Opinion, display: Display) -> bool:
        """Take a grade from a key or a click. Tell whether it counted."""
        self.save(opinion, display)
        return True

    def remark(self, comment: str, flagged: bool, display: Display) -> None:
        """Save a comment and a flag if they have changed, and keep the grade."""
        remarked = replace(self.saved, comment=comment, flagged=flagged)
        if self.shown and remarked != self.saved:
            self.save(remarked, display)


class LooseDesk(Desk):
    """Grading outside a round. Each graded heatmap is kept beside the grades, since it may exist nowhere else."""

    def __init__(self, folder: Path, rater: str) -> None:
        super().__init__(folder, rater, blinded=False)

    @staticmethod
    def case_of(heatmap: Heatmap) -> str:
        return f"{heatmap.info.slide} / {heatmap.info.model} / {heatmap.content_hash[:8]}"

    def answer(self, opinion: Opinion, display: Display) -> bool:
        if self.shown and not (display["fill"] or display["outline"]):
            raise StudyError("The grade", "was not saved, because the heatmap is hidden", "Show it, then grade it.")
        return super().answer(opinion, display)

    def save(self, opinion: Opinion, display: Display) -> None:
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


class Sitting(Desk):
    """A rater's way through a round. It starts at their first case without a grade."""

    def __init__(self, round_: Round, rater: str) -> None:
        self.round = round_
        rater = usual_spelling(rater, round_raters(round_))
        self.cases = self._cases(rater)
        folder = self._folder()
        places = {case.alias: index for index, case in enumerate(self.cases)}
        earlier = [places[alias] for alias in cases_shown(folder, rater) if alias in places]
        super().__init__(folder, rater, blinded=folder == round_.grades_folder)
        self.walk = Walk(len(self.cases), self._is_open, SETTLE_S, earlier)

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

    def answer(self, opinion: Opinion, display: Display) -> bool:
        """Save a grade, unless it came too soon to be about this case."""
        key = opinion.grade, opinion.reason
        if not self.walk.accepts(key):
            return False
        self._check_changeable()
        self.save(opinion, display)
        self.walk.answered(key)
        return True

    def _check_changeable(self) -> None:
        if self.saved.grade and heatmap_alias(self.cases[self.index]) in consensus_grades(self.round):
            cause = "has been given a consensus grade, so your first grade is kept"
            raise StudyError("This case", cause, "Go on with another.")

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


class ConsensusSitting(Sitting):
    """A second look at the cases on which raters differ, or which one flagged. The first grades stay as they are."""

    def _folder(self) -> Path:
        return consensus_folder(self.round)

    def _cases(self, rater: str) -> list[Case]:
        self._disputes = disputes(self.round)
        self._agreed = consensus_grades(self.round)
        if name_key(rater) in map(name_key, round_raters(self.round)):
            # Others' grades are in view here, and would sway a first grade that is still to come.
            self._disputes = [dispute for dispute in self._disputes if dispute.graded_by(rater)]
        if not self._disputes:
            cause = "has no disagreement and no flag among the cases that are graded"
            raise StudyError("This round", cause, "Come back when the raters have finished.")
        return [dispute.case for dispute in self._disputes]

    def _check_changeable(self) -> None:
        """A consensus can be revised."""

    def opinion(self, case: str) -> Opinion:
        """Return the standing consensus, whoever entered it."""
        agreed = self._agreed.get(case)
        if agreed is None:
            return super().opinion(case)
        return Opinion(agreed.grade, agreed.reason, agreed.comment, agreed.flagged)

    def save(self, opinion: Opinion, display: Display) -> None:
        super().save(opinion, display)
        self._agreed = consensus_grades(self.round)

    def caption(self, index: int) -> str:
        """Add what each rater said."""
        return "\n".join(filter(None, [super().caption(index), *self._disputes[index].remarks()]))


def grade_unblinded(round_: Round, rater: str, slide: str, heatmap_hash: str, opinion: Opinion) -> Case:
    """Record a grade that was given in QuPath, where the slide's name is in view, for the heatmap that was shown."""
    cases = [case for case in round_.plan.cases if case.slide == slide and not case.repeat_of]
    if not cases:
        raise StudyError(round_.folder, f"has no case of slide {slide}", "Choose another round.")
    case = next((case for case in cases if case.heatmap_hash == heatmap_hash), None)
    if case is None:
        cause = f"froze another heatmap of slide {slide} than the one on screen"
        raise StudyError(round_.folder, cause, "Load the round's own heatmaps, and look again.")
    desk = Desk(round_.grades_folder, rater, blinded=False)
    try:
        desk.show(case.alias, round_.heatmap(case))
        desk.save(opinion, {"program": "QuPath"})
    finally:
        desk.book.close()
    return case
