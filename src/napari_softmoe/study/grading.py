"""What the Grade widget does, without the widget: one rater going through cases."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.errors import HeatmapError, SoftMoEError, StudyError
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import write_csv
from napari_softmoe.study.grades import Grade, GradeBook, GradeRecord, Reason, grade_files, read_grades
from napari_softmoe.study.rounds import Case, Round


@dataclass(frozen=True)
class Opinion:
    """What a rater says of a case."""

    grade: Grade | None
    reason: Reason = ""
    comment: str = ""
    flagged: bool = False


class Desk:
    """A rater's grade book, and the heatmap that is in front of them."""

    def __init__(self, folder: Path, rater: str, *, blinded: bool) -> None:
        self.book, self._blinded = GradeBook(folder, rater), blinded
        self.shown: tuple[str, Heatmap] | None = None
        self._since = 0.0

    def show(self, case: str, heatmap: Heatmap) -> None:
        """Start the clock: this heatmap is on screen now."""
        self.shown, self._since = (case, heatmap), time.monotonic()

    def opinion(self, case: str) -> Opinion:
        """Return the last thing that was saved about a case."""
        last = self.book.latest.get(case)
        return Opinion(last.grade, last.reason, last.comment, last.flagged) if last else Opinion(None)

    def save(self, opinion: Opinion, display: Mapping[str, object]) -> None:
        """Append an opinion of the heatmap that is on screen."""
        if self.shown is None:
            raise StudyError("The grade", "was not saved, because no heatmap is on screen", "Open one first.")
        (case, heatmap), moment = self.shown, time.monotonic()
        record = GradeRecord(
            rater=self.book.rater,
            case=case,
            heatmap_hash=heatmap.content_hash,
            blinded=self._blinded,
            display=json.dumps(display),
            seconds=round(moment - self._since, 2),
            **vars(opinion),
        )
        self.book.append(record)
        self._since = moment


class LooseDesk(Desk):
    """Grading outside a round. Each graded heatmap is kept beside the grades, since it may exist nowhere else."""

    def __init__(self, folder: Path, rater: str) -> None:
        super().__init__(folder, rater, blinded=False)

    @staticmethod
    def case_of(heatmap: Heatmap) -> str:
        return f"{heatmap.info.slide} / {heatmap.info.model} / {heatmap.content_hash[:8]}"

    def save(self, opinion: Opinion, display: Mapping[str, object]) -> None:
        if self.shown:
            heatmap = self.shown[1]
            if heatmap.count(Status.PENDING):
                raise HeatmapError("This heatmap", "is not finished", "Score the rest of the slide, then grade it.")
            if not (copy := self.book.path.parent / "heatmaps" / f"{heatmap.content_hash}{SUFFIX}").exists():
                save_heatmap(heatmap, copy)
        super().save(opinion, display)

    def export(self, path: Path) -> None:
        """Write all raters' records as CSV."""
        records = (record for file in grade_files(self.book.path.parent).values() for record in read_grades(file))
        write_csv(path, list(GradeRecord.model_fields), (record.model_dump() for record in records))


class Sitting(Desk):
    """A rater's way through a round. It starts at their first case without a grade."""

    def __init__(self, round_: Round, rater: str) -> None:
        super().__init__(round_.grades_folder, rater, blinded=True)
        self.round, self.cases = round_, round_.plan.order(self.book.rater)
        self.index = self.next_ungraded(-1) or 0

    @property
    def graded(self) -> int:
        return sum(self.opinion(case.alias).grade is not None for case in self.cases)

    def next_ungraded(self, after: int) -> int | None:
        """Return the next case without a grade, going round to the start; None when all are graded."""
        order = [*range(after + 1, len(self.cases)), *range(after + 1)]
        return next((index for index in order if self.opinion(self.cases[index].alias).grade is None), None)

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
            slide = self.round.study.open_slide(self.round.study.entry(case.slide), heatmap.info.mpp)
            heatmap.check_slide(slide.fingerprint, slide.path)
        except SoftMoEError as error:
            raise StudyError(subject, "its slide is missing, unreadable or has been replaced", tell) from error
        return slide, heatmap


def grade_unblinded(round_: Round, rater: str, slide: str, heatmap_hash: str, opinion: Opinion) -> Case:
    """Record a grade that was given in QuPath, where the slide's name is in view, for the heatmap that was shown."""
    cases = [case for case in round_.plan.cases if case.slide == slide and not case.repeat_of]
    if not cases:
        raise StudyError(round_.folder, f"has no case of slide {slide}", "Choose another round.")
    if (case := next((case for case in cases if case.heatmap_hash == heatmap_hash), None)) is None:
        cause = f"froze another heatmap of slide {slide} than the one on screen"
        raise StudyError(round_.folder, cause, "Load the round's own heatmaps, and look again.")
    desk = Desk(round_.grades_folder, rater, blinded=False)
    try:
        desk.show(case.alias, round_.heatmap(case))
        desk.save(opinion, {"program": "QuPath"})
    finally:
        desk.book.close()
    return case


def standing_grades(round_: Round) -> list[tuple[Case, GradeRecord]]:
    """Return each rater's last word on each case."""
    cases = {case.alias: case for case in round_.plan.cases}
    standing = []
    for path in grade_files(round_.grades_folder).values():
        for alias, record in {record.case: record for record in read_grades(path)}.items():
            if alias not in cases or cases[alias].heatmap_hash != record.heatmap_hash:
                cause = f"has a grade for case {alias} that belongs to no heatmap of this round"
                raise StudyError(path, cause, "Move the file back to the round that it came from.")
            standing.append((cases[alias], record))
    return standing
