"""``calibrate``: a model's copy, or imported heatmaps, with an operating point of this study's own."""

from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import Need, StudyError, UsageError
from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import locked, replacing_folder, write_record, write_text
from napari_softmoe.heatmaps.info import UNFITTED
from napari_softmoe.heatmaps.operating_point import Aim, fit_threshold
from napari_softmoe.heatmaps.publishing import HeatmapFiles
from napari_softmoe.heatmaps.scores import merge_scores, score_row
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.interop.imports.folders import study_folder
from napari_softmoe.models.engine import Engine
from napari_softmoe.models.folder import (
    CARD_FILE,
    SPEC_FILE,
    Model,
    copy_credits,
    copy_weights,
    load_model,
)
from napari_softmoe.models.predictors import predictor_on
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.study.folds import FOLDS_FILE, read_folds
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import ModelHeatmaps, left_out
from napari_softmoe.training.calibration import (
    Calibration,
    ScoredScene,
    ValidationSlide,
    fit_looks_of,
    fit_points,
    patient_of,
    score_examples,
)
from napari_softmoe.training.card import calibration_card
from napari_softmoe.training.cutoffs import FittedLook
from napari_softmoe.training.data.examples import gather_examples, require_both_labels
from napari_softmoe.training.leaks import refuse_training_patients
from napari_softmoe.training.recipe import Sources


def _is_own_ensemble(study: Study, model: Model) -> bool:
    """Tell an ensemble of folds that was trained here: no validation patient is left that it has not seen."""
    seen = (study.was_trained_on(entry, model.spec) for entry in study.entries("validation"))
    return (model.folder / FOLDS_FILE).exists() and any(seen)


def _refitted_out_of_fold(model: Model, aim: Aim) -> ModelSpec:
    """Fit an ensemble's thresholds anew, on what its folds said of the slides that each had left out."""
    rows = read_folds(model.folder / FOLDS_FILE)
    points = {}
    for name in ("operating_point", "quick_point"):
        point: OperatingPoint | None = getattr(model.spec, name)
        if point is None:
            continue
        if aim.rule != point.rule:
            cause = f"is an ensemble whose out-of-fold scores follow the rule {point.rule}"
            raise UsageError(model.name, cause, "Leave out --rule, or train it again with that rule in its recipe.")
        measured = [one for row in rows if (one := row.measured(point, quick=name == "quick_point"))]
        refitted = fit_threshold(point, measured, aim) if measured else point
        points[name] = refitted.model_copy(update={"out_of_fold": True, "uncalibrated": not measured})
    return model.spec.model_copy(update=points)


def _refitted(
    study: Study, model: Model, engine: Engine, aim: Aim, features: Path | None, progress: Progress
) -> ModelSpec:
    spec = model.spec
    if _is_own_ensemble(study, model):
        return _refitted_out_of_fold(model, aim)
    require_both_labels(study, "validation", study.entries("validation"))
    aim.require_support(map(patient_of, study.entries("validation")))
    inputs = study.features_of(model, features) or spec.tiles
    examples = gather_examples(study, study.entries("validation"), inputs, Sources(regions=1), progress)
    require_both_labels(study, "validation", (example.entry for example in examples))
    refuse_training_patients(study, spec, model.name, examples)
    scored = score_examples(model, lambda: Scorer(predictor_on(model, engine)), examples, progress)
    return fit_points(spec, scored, aim).applied_to(spec)


def calibrate(
    study: Study,
    model: Model,
    name: str,
    engine: Engine,
    aim: Aim,
    features: Path | None,
    progress: Progress,
) -> Model:
    """Add to the study a model with the same weights and an operating point fitted on its validation slides.

    Finished drawings of validation slides help to set the cutoff of a fine map.
    """
    folder = study.new_model_folder(name)
    with locked(folder):
        spec = _refitted(study, model, engine, aim, features, progress).model_copy(update={"name": name.strip()})
        with replacing_folder(folder) as scratch:
            copy_weights(model, scratch)
            copy_credits(model, scratch)
            write_record(scratch / SPEC_FILE, spec)
            write_text(scratch / CARD_FILE, calibration_card(spec, model))
    return load_model(folder)


def _validation_of_import(study: Study, heatmaps: ModelHeatmaps, aim: Aim) -> Calibration:
    slides = []
    infos = []
    unusable = []
    for checked in heatmaps.each("validation"):
        if not checked.usable:
            unusable.append(checked)
            continue
        infos += [scene.info for scene in checked.scenes]
        if infos[-1].ranked:
            cause = (
                "holds ranks within each slide, and every slide has a highest one, so no threshold can tell them apart"
            )
            raise StudyError(heatmaps.folder, cause, "Import the tool's probabilities or logits.")
        point = UNFITTED.model_copy(update={"rule": aim.rule})
        ruled = [one.with_info(operating_point=point) for one in checked.scenes]
        slides.append(ValidationSlide.of(checked.entry, infos[-1].fingerprint, map(ScoredScene, ruled)))
    if unusable:
        raise StudyError(heatmaps.folder, "lacks validation slides to calibrate on", "\n".join(left_out(unusable)))
    cutoffs = {(info.operating_point or UNFITTED).cutoff for info in infos}
    if len(cutoffs) > 1:
        raise StudyError(
            heatmaps.folder, "mixes heatmaps of different cutoffs", "Import them all again, with one --cutoff."
        )

    def looks(usable: list[ValidationSlide]) -> dict[str, FittedLook]:
        return {"operating_point": FittedLook([slide.logits for slide in usable], min(cutoffs))}

    return fit_looks_of(slides, looks, float(np.median([info.tile_mm2 for info in infos])), aim)


def calibrate_import(study: Study, source: str, name: str, aim: Aim) -> OperatingPoint:
    """Fit a threshold on the validation slides' imported heatmaps, and store all of the tool's heatmaps with it.

    They are stored under ``name``, which may be the one that they have. Their outlines stay as they were imported.
    """
    require_both_labels(study, "validation", study.entries("validation"))
    aim.require_support(map(patient_of, study.entries("validation")))
    heatmaps = study.heatmaps(source)
    folder = study_folder(study, name)
    if folder != heatmaps.folder and folder.exists():
        raise StudyError(folder, "already holds heatmaps", "Choose another --name, or leave it out.", Need.NAME)
    point = _validation_of_import(study, heatmaps, aim).points["operating_point"]
    rows = []
    for heatmap in (scene for checked in heatmaps.each() for scene in checked.scenes):
        own = point.model_copy(update={"cutoff": heatmap.cutoff})
        calibrated = heatmap.with_info(operating_point=own, model=name)
        files = HeatmapFiles(folder, heatmap.info.slide)
        with files.claimed("imported", overwrite=True):
            files.publish(calibrated, None)
        rows.append(score_row(calibrated))
    merge_scores(folder, rows)
    return point
