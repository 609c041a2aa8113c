"""``calibrate``: a model's copy, or imported heatmaps, with an operating point of this study's own."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_softmoe.errors import StudyError, UsageError
from napari_softmoe.features.studies import FeatureSlide, feature_slide
from napari_softmoe.heatmaps.heatmap import UNFITTED
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.importing.folders import study_folder
from napari_softmoe.model_spec import ModelSpec, SeenPatients
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, copy_credits, load_model
from napari_softmoe.operating_point import Aim, fit_threshold
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import Engine
from napari_softmoe.storage import locked, replacing_folder, write_record, write_text
from napari_softmoe.study.folds import FOLDS_FILE, read_folds
from napari_softmoe.study.places import fingerprint_of
from napari_softmoe.study.scores import merge_scores, score_row
from napari_softmoe.study.standing import ModelHeatmaps, left_out, name_slides
from napari_softmoe.study.study import Study
from napari_softmoe.training.card import calibration_card
from napari_softmoe.training.fine_points import FittedLook
from napari_softmoe.training.recipe import Sources
from napari_softmoe.training.slides import (
    Identified,
    gather_slides,
    identities,
    require_both_labels,
)
from napari_softmoe.training.truth import gather_truths
from napari_softmoe.training.validation import (
    Calibration,
    ValidationSlide,
    fit_looks_of,
    fit_points,
    patient_of,
    score_feature_files,
    score_pixels,
)
from napari_softmoe.verdict import OperatingPoint, Rule


def check_name_is_free(study: Study, name: str) -> Path:
    """Return the folder for a new model. An existing model is never replaced: heatmaps and grades rest on it."""
    folder = study.model_folder(name)
    if name.strip().casefold() in map(str.casefold, study.model_names()):
        raise StudyError(folder, "already holds a model", "Choose another name, or delete that folder.")
    return folder


def gather_features(study: Study, split: str, folder: Path) -> list[FeatureSlide]:
    entries = sorted(study.entries(split), key=lambda entry: entry.slide)
    require_both_labels(study, split, entries)
    return [feature_slide(study, entry, folder) for entry in entries]


def refuse_training_patients(study: Study, seen: SeenPatients, whose: str, slides: Sequence[Identified]) -> None:
    """Refuse to fit or measure on slides that shaped the weights."""
    trained_on = set(seen.trained_on)
    leaking = [slide.entry.slide for slide in slides if identities([slide], seen.salt) & trained_on]
    if leaking:
        cause = (
            f"{name_slides(leaking).lower()[0]}{name_slides(leaking)[1:]}, or the patient, was used to train {whose}"
        )
        raise StudyError(study.folder, cause, "Exclude those slides, or use a model that has not seen them.")


def _is_own_ensemble(study: Study, model: Model) -> bool:
    """Tell an ensemble of folds that was trained here: no validation patient is left that it has not seen."""
    spec = model.spec
    trained_on = set(spec.trained_on)
    entries = study.entries("validation")
    seen = [bool(one.identities(fingerprint_of(study.slide_path(one)), spec.salt) & trained_on) for one in entries]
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
    if spec.reads_features:
        files = gather_features(study, "validation", features or study.folder / spec.features_folder)
        refuse_training_patients(study, spec.seen_patients, model.name, files)
        scored = score_feature_files(model, files)
    else:
        slides = gather_slides(study, "validation", spec, progress)
        refuse_training_patients(study, spec.seen_patients, model.name, slides)
        truths = gather_truths(study, slides, Sources(regions=1)) if spec.looks_twice else {}
        scored = score_pixels(Scorer(model, engine), slides, truths, progress)
    return fit_points(spec, scored, aim).applied_to(spec)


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
    aim = replace(Aim.of(model.spec.operating_point), sensitivity=sensitivity, specificity=specificity)
    if rule:
        aim = replace(aim, rule=rule)
    with locked(folder):
        spec = _refitted(study, model, engine, aim, features, progress).model_copy(update={"name": name.strip()})
        with replacing_folder(folder) as scratch:
            shutil.copyfile(model.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
            copy_credits(model, scratch)
            write_record(scratch / SPEC_FILE, spec)
            write_text(scratch / CARD_FILE, calibration_card(spec, model))
    return load_model(folder)


def _validation_of_import(study: Study, door: ModelHeatmaps, aim: Aim) -> Calibration:
    slides = []
    infos = []
    unusable = []
    for checked in door.each("validation"):
        if not checked.usable:
            unusable.append(checked)
            continue
        infos += [scene.info for scene in checked.scenes]
        if infos[-1].ranked:
            cause = (
                "holds ranks within each slide, and every slide has a highest one, so no threshold can tell them apart"
            )
            raise StudyError(door.folder, cause, "Import the tool's probabilities or logits.")
        ruled = [
            replace(one, info=one.info.model_copy(update={"operating_point": _unfitted(aim)})) for one in checked.scenes
        ]
        slides.append(ValidationSlide.of(checked.entry, infos[-1].fingerprint, ((one, None) for one in ruled)))
    if unusable:
        raise StudyError(door.folder, "lacks validation slides to calibrate on", "\n".join(left_out(unusable)))
    cutoffs = {(info.operating_point or UNFITTED).cutoff for info in infos}
    if len(cutoffs) > 1:
        raise StudyError(
            door.folder, "mixes heatmaps of different cutoffs", "Import them all again, with one --cutoff."
        )

    def looks(usable: list[ValidationSlide]) -> dict[str, FittedLook]:
        return {"operating_point": FittedLook([slide.logits for slide in usable], min(cutoffs))}

    return fit_looks_of(slides, looks, float(np.median([info.cell_mm2 for info in infos])), aim)


def _unfitted(aim: Aim) -> OperatingPoint:
    return UNFITTED.model_copy(update={"rule": aim.rule})


def calibrate_import(study: Study, source: str, name: str, aim: Aim) -> OperatingPoint:
    """Fit a threshold on the validation slides' imported heatmaps, and store all of the tool's heatmaps with it.

    They are stored under ``name``, which may be the one that they have. Their outlines stay as they were imported.
    """
    require_both_labels(study, "validation", study.entries("validation"))
    aim.require_support(map(patient_of, study.entries("validation")))
    door = study.heatmaps(source)
    folder = study_folder(study, name)
    if folder != door.folder and folder.exists():
        raise StudyError(folder, "already holds heatmaps", "Choose another --name, or leave it out.")
    point = _validation_of_import(study, door, aim).points["operating_point"]
    rows = []
    for heatmap in (scene for checked in door.each() for scene in checked.scenes):
        own = point.model_copy(update={"cutoff": heatmap.cutoff})
        calibrated = replace(heatmap, info=heatmap.info.model_copy(update={"operating_point": own, "model": name}))
        target = folder / f"{heatmap.info.slide}{SUFFIX}"
        with locked(target):
            save_heatmap(calibrated, target)
        rows.append(score_row(calibrated))
    merge_scores(folder, rows)
    return point
