"""Fitting a model's operating point on a study's validation slides."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_softmoe.errors import StudyError
from napari_softmoe.features.scoring import FeatureScorer
from napari_softmoe.features.studies import FeatureSlide, feature_slide
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.model_spec import ModelSpec
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, copy_credits, load_model
from napari_softmoe.operating_point import Aim, fit_operating_point
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import Engine
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.storage import locked, replacing_folder, write_record, write_text
from napari_softmoe.study.study import Study
from napari_softmoe.training.card import calibration_card
from napari_softmoe.training.fine_points import Evidence, FinePoints, fit_fine_points, gather_evidence
from napari_softmoe.training.reading import undecodable
from napari_softmoe.training.recipe import Sources
from napari_softmoe.training.slides import Section, TrainingSlide, gather_slides, identities, require_both_labels
from napari_softmoe.training.truth import Truth, gather_truths
from napari_softmoe.verdict import Rule

_STAGE = "Fitting the operating point"


def check_name_is_free(study: Study, name: str) -> Path:
    """Return the folder for a new model. An existing model is never replaced: heatmaps and grades rest on it."""
    folder = study.model_folder(name)
    if name.strip().casefold() in map(str.casefold, study.model_names()):
        raise StudyError(folder, "already holds a model", "Choose another name, or delete that folder.")
    return folder


def _heatmap(scorer: Scorer, section: Section) -> Heatmap:
    """Score a scene without an operating point, so that no gate skips any of it."""
    with open_slide(section.address) as slide:
        run = scorer.begin(slide, scorer.describe(slide).model_copy(update={"operating_point": None}))
        for _ in run.steps(slide, scorer):
            pass
    heatmap = run.snapshot()
    if heatmap.count(Status.UNREADABLE):
        raise undecodable(section.address)
    return heatmap


def _counting(slides: Sequence[TrainingSlide], progress: Progress) -> Iterator[TrainingSlide]:
    for done, slide in enumerate(slides):
        progress(_STAGE, done, len(slides))
        yield slide
    progress(_STAGE, len(slides), len(slides))


def _evidence(scorer: Scorer, slide: TrainingSlide, truth: Truth | None) -> list[Evidence]:
    return [
        gather_evidence(_heatmap(scorer, section), slide.entry.malignant, truth if section.address.scene == 1 else None)
        for section in slide.sections
        if section.tissue.any()
    ]


def calibrated(
    scorer: Scorer, slides: Sequence[TrainingSlide], truths: Mapping[str, Truth], aim: Aim, progress: Progress
) -> ModelSpec:
    """Score the validation slides, and return the model's spec with operating points fitted on them."""
    spec = scorer.model.spec
    cell_mm2 = (spec.cell_um / 1000) ** 2
    malignant = [slide.entry.malignant for slide in slides]
    if spec.looks_twice:
        evidence = [_evidence(scorer, slide, truths.get(slide.entry.slide)) for slide in _counting(slides, progress)]
        earlier = (
            FinePoints(spec.operating_point, spec.quick_point) if spec.operating_point and spec.quick_point else None
        )
        fitted = fit_fine_points(evidence, malignant, cell_mm2, aim, earlier)
        points = {"operating_point": fitted.full, "quick_point": fitted.quick}
    else:
        cells = []
        for slide in _counting(slides, progress):
            heatmaps = [_heatmap(scorer, section) for section in slide.sections if section.tissue.any()]
            cells.append([heatmap.probability[heatmap.scored] for heatmap in heatmaps])
        points = {"operating_point": fit_operating_point(cells, malignant, cell_mm2, aim)}
    stamped = {name: point.model_copy(update={"runtime": str(scorer.engine)}) for name, point in points.items()}
    # Whoever chose the checkpoint stays among those that the model has seen.
    everyone = tuple(sorted(identities(slides, spec.salt) | set(spec.calibrated_on)))
    return spec.model_copy(update=stamped | {"calibrated_on": everyone})


def gather_features(study: Study, split: str, folder: Path) -> list[FeatureSlide]:
    entries = sorted(study.entries(split), key=lambda entry: entry.slide)
    require_both_labels(study, split, entries)
    return [feature_slide(study, entry, folder) for entry in entries]


def calibrated_on_features(model: Model, slides: Sequence[FeatureSlide], aim: Aim) -> ModelSpec:
    """Return the model's spec with an operating point fitted on these slides."""
    spec = model.spec
    scorer = FeatureScorer(model)
    heatmaps = [[scorer.heatmap(scene) for scene in slide.scenes] for slide in slides]
    malignant = [slide.entry.malignant for slide in slides]
    cell_mm2 = (spec.cell_um / 1000) ** 2
    if heatmaps[0][0].info.slide_score is None:
        cells = [[heatmap.probability[heatmap.scored] for heatmap in scenes] for scenes in heatmaps]
        point = fit_operating_point(cells, malignant, cell_mm2, aim)
    else:
        own = [[np.array([heatmap.info.slide_score], np.float32) for heatmap in scenes] for scenes in heatmaps]
        point = fit_operating_point(own, malignant, cell_mm2, Aim("top_k", 1, aim.sensitivity, aim.specificity), 0.5)
        largest_mm2 = max(heatmap.scored.sum() for scenes in heatmaps for heatmap in scenes) * cell_mm2
        point = point.model_copy(update={"rule": "attention", "max_area_mm2": float(largest_mm2)})
    point = point.model_copy(update={"runtime": heatmaps[0][0].info.runtime})
    everyone = tuple(sorted(identities(slides, spec.salt) | set(spec.calibrated_on)))
    return spec.model_copy(update={"operating_point": point, "calibrated_on": everyone})


def _refuse_training_patients(study: Study, model: Model, slides: Sequence[TrainingSlide | FeatureSlide]) -> None:
    trained_on = set(model.spec.trained_on)
    for slide in slides:
        if identities([slide], model.spec.salt) & trained_on:
            cause = f"validation slide {slide.entry.slide}, or its patient, was used to train {model.name}"
            raise StudyError(study.folder, cause, "Exclude it, or calibrate on another study.")


def calibrate(
    study: Study,
    model: Model,
    name: str,
    engine: Engine,
    rule: Rule | None = None,
    progress: Progress = silent,
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    features: Path | None = None,
) -> Model:
    """Add to the study a model with the same weights and an operating point fitted on its validation slides.

    The threshold is Youden's, unless a ``sensitivity`` or a ``specificity`` is asked for. Finished drawings of
    validation slides help to set the cutoff of a fine map.
    """
    folder = check_name_is_free(study, name)
    old = model.spec.operating_point
    aim = replace(Aim.of(old), sensitivity=sensitivity, specificity=specificity)
    if rule:
        aim = replace(aim, rule=rule)
    require_both_labels(study, "validation", study.entries("validation"))
    with locked(folder):
        if model.spec.reads_features:
            files = gather_features(study, "validation", features or study.folder / model.spec.features_folder)
            _refuse_training_patients(study, model, files)
            spec = calibrated_on_features(model, files, aim)
        else:
            slides = gather_slides(study, "validation", model.spec, progress)
            _refuse_training_patients(study, model, slides)
            truths = gather_truths(study, slides, Sources(regions=1)) if model.spec.looks_twice else {}
            spec = calibrated(Scorer(model, engine), slides, truths, aim, progress)
        spec = spec.model_copy(update={"name": name.strip()})
        with replacing_folder(folder) as scratch:
            shutil.copyfile(model.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
            copy_credits(model, scratch)
            write_record(scratch / SPEC_FILE, spec)
            write_text(scratch / CARD_FILE, calibration_card(spec, model, study))
    return load_model(folder)
