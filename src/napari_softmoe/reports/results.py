"""One model's results on a study's slides."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from napari_softmoe.core.errors import SoftMoEError, StudyError
from napari_softmoe.core.ids import patient_key
from napari_softmoe.heatmaps.cases import SlideSummary
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.heatmaps.verdict import OperatingPoint, Verdict
from napari_softmoe.reports.statistics.classification import SlideOutcome
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folder import StudyFolder
from napari_softmoe.study.validity import HeatmapCheck, ModelHeatmaps, Validity

NO_VERDICT = Verdict("none")


@dataclass(frozen=True)
class Settings:
    """What all the heatmaps behind one figure must share."""

    model_key: str
    point: OperatingPoint | None
    exclude_flagged: bool
    quick: bool

    @staticmethod
    def of(info: HeatmapInfo) -> "Settings":
        return Settings(info.model_key, info.operating_point, info.exclude_flagged, info.quick)


@dataclass(frozen=True)
class SlideResult:
    """One slide. ``checked`` has no heatmaps, which would fill the memory; ``info`` is None if they cannot be used."""

    checked: HeatmapCheck
    outcome: SlideOutcome
    reason: str
    info: HeatmapInfo | None = None
    mpp_is_the_files: bool = True
    verdict: Verdict = NO_VERDICT
    """Its score is what is shown, where the outcome's is what ranks the slide."""
    summary: SlideSummary | None = None

    @property
    def entry(self) -> Entry:
        return self.checked.entry


@dataclass
class Results:
    """The results under one name. ``settings`` is None if no heatmap can be used."""

    name: str
    heatmaps: ModelHeatmaps
    slides: list[SlideResult] = field(default_factory=list)
    settings: Settings | None = None

    def outcomes(self, split: str = "test") -> list[SlideOutcome]:
        return [slide.outcome for slide in self.slides if slide.entry.split == split]

    @property
    def used(self) -> list[SlideResult]:
        return [slide for slide in self.slides if slide.info]

    @property
    def point(self) -> OperatingPoint | None:
        return self.settings.point if self.settings else None

    @property
    def imported(self) -> bool:
        return any(slide.checked.standing == Validity.IMPORTED for slide in self.slides)


def patient_numbers(study: StudyFolder) -> dict[str, str]:
    """Give each known patient a number, which groups slides without passing the id on."""
    keys = sorted({patient_key(entry.patient) for entry in study.entries()} - {""})
    return {key: f"P{number:0{len(str(len(keys)))}}" for number, key in enumerate(keys, 1)}


def _with_heatmap(outcome: SlideOutcome, heatmap: Heatmap) -> SlideOutcome:
    verdict = heatmap.verdict
    point = heatmap.info.operating_point
    called = {"benign": False, "malignant": True}.get(verdict.label)
    probability = None
    if point and verdict.measure is not None and called is not None:
        probability = point.probability(verdict.measure).item()
    score = None if heatmap.info.stain_warning else verdict.measure
    return replace(outcome, score=score, called_malignant=called, probability=probability)


def _mpp_is_the_files(study: StudyFolder, entry: Entry, mpp: float) -> bool:
    with suppress(SoftMoEError), study.open_slide(entry) as slide:
        return slide.header.mpp is not None and abs(slide.header.mpp / mpp - 1) < 0.01
    return True


def _slide_result(study: StudyFolder, checked: HeatmapCheck, patient: str) -> SlideResult:
    entry = checked.entry
    heatmap = checked.heatmap
    outcome = SlideOutcome(entry.slide, entry.malignant, None, None, None, patient, entry.organ)
    light = replace(checked, scenes=())
    if not checked.usable or heatmap is None:
        return SlideResult(light, outcome, f"{checked.cause}.")
    own_mpp = _mpp_is_the_files(study, entry, heatmap.info.mpp)
    verdict = NO_VERDICT if heatmap.info.stain_warning else heatmap.verdict
    outcome = _with_heatmap(outcome, heatmap)
    summary = SlideSummary.of(entry.slide, verdict, [scene.measures for scene in checked.scenes])
    return SlideResult(light, outcome, heatmap.verdict.reason, heatmap.info, own_mpp, verdict, summary)


def _mixture(heatmaps: ModelHeatmaps, kinds: dict[Settings, Entry]) -> StudyError:
    (one, first), (other, second) = list(kinds.items())[:2]
    difference = "weights or operating points"
    if one.quick != other.quick:
        difference = "looks (--quick)"
    elif one.exclude_flagged != other.exclude_flagged:
        difference = "quality options (--exclude-flagged)"
    cause = f"mixes heatmaps of different {difference}, such as {first.slide} and {second.slide}, so it is left out"
    if heatmaps.owner is None:
        return StudyError(heatmaps.folder, cause, "Import them all with one cutoff, and then calibrate them again.")
    return StudyError(heatmaps.folder, cause, f"Score them all in one way. {heatmaps.score_again(first)}")


def _judged_at(point: OperatingPoint, checked: HeatmapCheck) -> HeatmapCheck:
    """Give imported heatmaps the threshold that was fitted on another study's, if they are outlined alike."""
    scenes = (
        replace(scene, info=scene.info.model_copy(update={"operating_point": point}))
        if scene.cutoff == point.cutoff
        else scene
        for scene in checked.scenes
    )
    return replace(checked, scenes=tuple(scenes))


def read_results(study: StudyFolder, model: str, *splits: str, point: OperatingPoint | None = None) -> Results:
    """Read a model's results on some splits, or imported ones at ``point``. Refuse a mixture of settings."""
    results = Results(model, ModelHeatmaps(study, model))
    numbers = patient_numbers(study)
    kinds: dict[Settings, Entry] = {}
    for checked in results.heatmaps.each(*splits):
        entry = checked.entry
        if point:
            checked = _judged_at(point, checked)
        slide = _slide_result(study, checked, numbers.get(patient_key(entry.patient), ""))
        results.slides.append(slide)
        if slide.info:
            kinds.setdefault(Settings.of(slide.info), entry)
    if len(kinds) > 1:
        raise _mixture(results.heatmaps, kinds)
    results.settings = next(iter(kinds), None)
    return results
