"""From a model's heatmaps of slides that its weights have not seen, to its operating points."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.progress import Progress
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.info import DEFAULT_CUTOFF
from napari_softmoe.heatmaps.operating_point import (
    POOR_AUC,
    Aim,
    HeldOutSlide,
    Measured,
    Patient,
    Scenes,
    fit_operating_point,
)
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.models.folder import Model
from napari_softmoe.models.predictors import FeaturePredictor
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.scoring.feature_scoring import feature_heatmap
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.training.cutoffs import FittedLook, ValidationCounts, Weights, count_validation, fit_looks
from napari_softmoe.training.data.examples import Example, Section, undecodable
from napari_softmoe.training.data.labels import LabelMap
from napari_softmoe.training.leaks import identities

_STAGE = "Fitting the operating point"
_NOT_H_AND_E = "Too few of the validation slides look like H&E to fit a threshold on, so the model gives no verdicts."


class ScoredScene(NamedTuple):
    """A heatmap with what is known of its scene. With ``weights``, a sample of its tiles speaks for all."""

    heatmap: Heatmap
    labels: LabelMap | None = None
    weights: Weights | None = None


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
    counts: Sequence[ValidationCounts]
    """Of heatmaps with two looks."""
    scored_whole: bool
    """Whether the model gave the slide a logit of its own, as attention MIL does."""

    @staticmethod
    def of(entry: Entry, fingerprint: str, scenes: Iterable[ScoredScene]) -> "ValidationSlide":
        """Reduce the heatmaps of a slide's scenes with tissue."""
        infos = []
        tiles = 0
        logits = []
        counts = []
        for heatmap, labels, weights in scenes:
            if heatmap.count(Status.UNREADABLE):
                raise undecodable(f"Slide {entry.slide}")
            infos.append(heatmap.info)
            tiles = max(tiles, heatmap.count(Status.SCORED) if weights is None else round(float(weights.sum())))
            whole = heatmap.info.slide_logit
            logits.append(heatmap.deciding[heatmap.scored] if whole is None else np.array([whole], np.float32))
            if heatmap.patch_logits and not np.isnan(heatmap.patch_logits.wide).all():
                counts.append(count_validation(heatmap, entry.malignant, labels, weights))
        is_h_and_e = not any(info.stain_warning for info in infos)
        scored_whole = infos[0].slide_logit is not None
        return ValidationSlide(entry, fingerprint, infos[0].runtime, is_h_and_e, tiles, logits, counts, scored_whole)

    def held_out(self, scenes: Scenes) -> HeldOutSlide:
        return HeldOutSlide(self.entry.slide, patient_of(self.entry), scenes, self.tiles)


def patient_of(entry: Entry) -> Patient:
    return Patient(entry.person, entry.malignant)


def ungated_heatmap(scorer: Scorer, section: Section, within: NDArray[np.bool_] | None = None) -> Heatmap:
    """Score a scene, or the tiles ``within`` a mask, without an operating point, so that no gate skips any."""
    with open_slide(section.address) as slide:
        info = scorer.describe(slide).model_copy(update={"operating_point": None})
        found = scorer.find_tiles(slide, info)
        if within is not None:
            found = replace(found, tiles=found.tiles & within)
        return scorer.begin(slide, info, found).finish(slide, scorer)


def score_examples(
    model: Model, open_scorer: Callable[[], Scorer], examples: Sequence[Example], progress: Progress
) -> list[ValidationSlide]:
    """Score slides for calibration: from their feature files if they have such, else with a scorer of the model."""
    scorer = cache(open_scorer)
    predictor = cache(partial(FeaturePredictor, model))

    def heatmap(section: Section) -> Heatmap:
        return (
            feature_heatmap(predictor(), section.features) if section.features else ungated_heatmap(scorer(), section)
        )

    scored = []
    for done, example in enumerate(examples, 1):
        scenes = (ScoredScene(heatmap(section), section.labels) for section in example.sections)
        scored.append(ValidationSlide.of(example.entry, example.fingerprint, scenes))
        progress(_STAGE, done - 1, len(examples) + 1)
    progress(_STAGE, len(examples) + 1, len(examples) + 1)
    return scored


@dataclass(frozen=True)
class Calibration:
    """Operating points by their field in the model's spec, the slides that they were fitted on, and their measures."""

    points: dict[str, OperatingPoint]
    slides: list[ValidationSlide]
    measured: dict[str, list[Measured]]

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        # Whoever chose the checkpoint stays among those that the model has seen.
        everyone = identities(self.slides, spec.salt, spec.calibrated_on)
        return spec.model_copy(update=self.points | {"calibrated_on": everyone})


def fit_looks_of(
    slides: Sequence[ValidationSlide],
    looks: Callable[[list[ValidationSlide]], dict[str, FittedLook]],
    tile_mm2: float,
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
        point = fit_operating_point(held_out, tile_mm2, aim, look.cutoff)
        points[name] = point.model_copy(update=marks | {"gate": look.gate})
        measured[name] = [slide.measured(point, tile_mm2) for slide in held_out]
    return Calibration(points, usable, measured)


def fit_points(spec: ModelSpec, slides: Sequence[ValidationSlide], aim: Aim) -> Calibration:
    """Fit a model's operating points. Attention MIL scores the slide itself, whatever the rule."""

    def looks(usable: list[ValidationSlide], *, trust_labels: bool = True) -> dict[str, FittedLook]:
        if usable[0].counts:
            return fit_looks([slide.counts for slide in usable], spec, aim.rule, trust_labels=trust_labels)
        # A published model keeps the outline that its makers meant.
        cutoff = None if spec.training_is_known else DEFAULT_CUTOFF
        return {"operating_point": FittedLook([slide.logits for slide in usable], cutoff)}

    if slides[0].scored_whole:
        aim = replace(aim, rule="attention", k=1)
    fitted = fit_looks_of(slides, looks, spec.tile_mm2, aim)
    if (fitted.points["operating_point"].validation_auc or 0) >= POOR_AUC:
        return fitted
    # Where benign slides score as malignant ones do, a cutoff that darkens them would darken the tumour as much.
    return fit_looks_of(slides, partial(looks, trust_labels=False), spec.tile_mm2, aim)
