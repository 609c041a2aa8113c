"""From a model's heatmaps of slides that its weights have not seen, to its operating points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_softmoe.features.scoring import FeatureScorer
from napari_softmoe.features.studies import FeatureSlide
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.model_spec import ModelSpec
from napari_softmoe.models.folder import Model
from napari_softmoe.operating_point import Aim, HeldOutSlide, Measured, Patient, Scenes, fit_operating_point
from napari_softmoe.progress import Progress
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.training.fine_points import Evidence, FittedLook, fit_looks, gather_evidence
from napari_softmoe.training.slides import Section, TrainingSlide, identities, undecodable
from napari_softmoe.training.truth import Truth
from napari_softmoe.verdict import OperatingPoint

_STAGE = "Fitting the operating point"
_NOT_H_AND_E = "Too few of the validation slides look like H&E to fit a threshold on, so the model gives no verdicts."


@dataclass(frozen=True)
class ValidationSlide:
    """What calibration needs of one slide's heatmaps, which would themselves fill the memory."""

    entry: Entry
    fingerprint: str
    runtime: str
    is_h_and_e: bool
    tiles: int
    """Of its largest scene."""
    logits: Scenes
    evidence: Sequence[Evidence]
    """Of a model with two looks."""

    @staticmethod
    def of(entry: Entry, fingerprint: str, scenes: Iterable[tuple[Heatmap, Truth | None]]) -> "ValidationSlide":
        """Reduce the heatmaps of a slide's scenes with tissue, each with what is known of that scene."""
        infos = []
        tiles = 0
        logits = []
        evidence = []
        for heatmap, truth in scenes:
            if heatmap.count(Status.UNREADABLE):
                raise undecodable(f"Slide {entry.slide}")
            infos.append(heatmap.info)
            tiles = max(tiles, heatmap.count(Status.SCORED))
            whole = heatmap.info.slide_logit
            logits.append(heatmap.deciding[heatmap.scored] if whole is None else np.array([whole], np.float32))
            if heatmap.patch_logits:
                evidence.append(gather_evidence(heatmap, entry.malignant, truth))
        is_h_and_e = not any(info.stain_warning for info in infos)
        return ValidationSlide(entry, fingerprint, infos[0].runtime, is_h_and_e, tiles, logits, evidence)

    def held_out(self, scenes: Scenes) -> HeldOutSlide:
        return HeldOutSlide(self.entry.slide, patient_of(self.entry), scenes, self.tiles)


def patient_of(entry: Entry) -> Patient:
    return Patient(entry.person, entry.malignant)


def _ungated(scorer: Scorer, section: Section) -> Heatmap:
    """Score a scene without an operating point, so that no gate skips any of it."""
    with open_slide(section.address) as slide:
        run = scorer.begin(slide, scorer.describe(slide).model_copy(update={"operating_point": None}))
        for _ in run.steps(slide, scorer):
            pass
    return run.snapshot()


def score_pixels(
    scorer: Scorer, slides: Sequence[TrainingSlide], truths: Mapping[str, Truth], progress: Progress
) -> list[ValidationSlide]:
    """Score slides for calibration."""
    scored = []
    for done, slide in enumerate(slides):
        progress(_STAGE, done, len(slides))
        sections = (section for section in slide.sections if section.tissue.any())
        scenes = ((_ungated(scorer, section), truths.get(slide.id_of(section))) for section in sections)
        scored.append(ValidationSlide.of(slide.entry, slide.fingerprint, scenes))
    progress(_STAGE, len(slides), len(slides))
    return scored


def score_feature_files(model: Model, slides: Sequence[FeatureSlide]) -> list[ValidationSlide]:
    """Score slides' feature files for calibration."""
    scorer = FeatureScorer(model)
    return [
        ValidationSlide.of(slide.entry, slide.fingerprint, ((scorer.heatmap(scene), None) for scene in slide.scenes))
        for slide in slides
    ]


@dataclass(frozen=True)
class Calibration:
    """Operating points by their field in the model's spec, the slides that they were fitted on, and their measures."""

    points: dict[str, OperatingPoint]
    slides: list[ValidationSlide]
    measured: dict[str, list[Measured]]

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        # Whoever chose the checkpoint stays among those that the model has seen.
        everyone = tuple(sorted(identities(self.slides, spec.salt) | set(spec.calibrated_on)))
        return spec.model_copy(update=self.points | {"calibrated_on": everyone})


def fit_looks_of(
    slides: Sequence[ValidationSlide],
    looks: Callable[[list[ValidationSlide]], dict[str, FittedLook]],
    cell_mm2: float,
    aim: Aim,
) -> Calibration:
    """Fit a threshold for each look. An immunostain gets no verdict, so it has no say in anyone else's."""
    usable = [slide for slide in slides if slide.is_h_and_e]
    marks: dict[str, object] = {"runtime": slides[0].runtime}
    if len({slide.entry.malignant for slide in usable}) < 2 and len(usable) < len(slides):
        usable = list(slides)
        marks |= {"uncalibrated": True, "warnings": (_NOT_H_AND_E,)}
    points = {}
    measured = {}
    for name, look in looks(usable).items():
        held_out = [slide.held_out(scenes) for slide, scenes in zip(usable, look.slides, strict=True)]
        point = fit_operating_point(held_out, cell_mm2, aim, look.cutoff)
        points[name] = point.model_copy(update=marks | {"gate": look.gate})
        measured[name] = [slide.measured(point, cell_mm2) for slide in held_out]
    return Calibration(points, usable, measured)


def fit_points(spec: ModelSpec, slides: Sequence[ValidationSlide], aim: Aim) -> Calibration:
    """Fit a model's operating points. Attention MIL scores the slide itself, whatever the rule."""

    def looks(usable: list[ValidationSlide]) -> dict[str, FittedLook]:
        if spec.looks_twice:
            return fit_looks([slide.evidence for slide in usable], spec, aim.rule)
        return {"operating_point": FittedLook([slide.logits for slide in usable])}

    if getattr(spec.architecture.backbone, "attention", False):
        aim = replace(aim, rule="attention", k=1)
    return fit_looks_of(slides, looks, spec.cell_mm2, aim)
