"""What a blind rater may know of a round. Every front end takes it from here."""

from dataclasses import dataclass

from napari_softmoe.core.errors import SoftMoEError, StudyError
from napari_softmoe.core.storage import digest
from napari_softmoe.core.words import capitalised
from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.tally import included_cases
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.slides.slide import Slide

TELL_THE_OWNER = "Tell whoever runs the round."


class BlindError(StudyError):
    """Its words name no file, slide, model or other rater. No other error may be sent to a rater's browser."""

    def __str__(self) -> str:
        return f"{self.subject} {self.cause}. {self.remedy}"


@dataclass(frozen=True)
class BlindCase:
    """A case as its rater knows it. Nothing in it names a slide or a model, or tells a repeat from its original."""

    alias: str
    heatmap_hash: str
    """Stands for the heatmap's own hash, which a repeat shares and which QuPath shows beside the slide's name."""
    caption: str


def blind_case(round_: Round, case: Case) -> BlindCase:
    diagnosis = "" if "diagnosis" in round_.plan.hidden else f"Diagnosis: {case.label}"
    caption = ". ".join(filter(None, [capitalised(case.organ), diagnosis]))
    return BlindCase(case.alias, digest(case.alias, case.heatmap_hash)[:32], caption)


def cases_of(round_: Round, rater: str) -> list[Case]:
    """Return the cases that a rater is to grade, in their own order."""
    in_play = included_cases(round_)
    if not in_play:
        raise BlindError("This round", "has no case left: its slides have been excluded from the study", TELL_THE_OWNER)
    return [in_play[case.alias] for case in round_.plan.order(rater) if case.alias in in_play]


def _unopenable(case: Case, cause: str) -> BlindError:
    tell = f"Go on with the next, and tell whoever runs the round: round.json says which slide {case.alias} is."
    return BlindError(f"Case {case.alias}", f"cannot be shown: {cause}", tell)


def case_heatmap(round_: Round, case: Case) -> Heatmap:
    try:
        return round_.heatmap(case)
    except SoftMoEError as error:
        raise _unopenable(case, "its heatmap is missing, damaged or has changed") from error


def open_case(round_: Round, case: Case) -> tuple[Slide, Heatmap]:
    """Open a case. A failure names the case by its alias, never by its file."""
    heatmap = case_heatmap(round_, case)
    try:
        return round_.study.slide_under(round_.study.entry(case.slide), heatmap), heatmap
    except SoftMoEError as error:
        raise _unopenable(case, "its slide is missing, unreadable or has been replaced") from error
