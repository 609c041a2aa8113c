"""Fitting a model's operating point on a study's validation slides, with the engine that will score."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from napari_softmoe.errors import SlideError, StudyError
from napari_softmoe.heatmaps.heatmap import Status
from napari_softmoe.model_spec import ModelSpec
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, copy_credits, load_model
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import Engine
from napari_softmoe.slides.source import RESCAN
from napari_softmoe.storage import locked, replacing_folder, write_record, write_text
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.card import calibration_card
from napari_softmoe.verdict import Rule, fit_operating_point


def require_both_labels(study: Study, split: str, entries: Iterable[Entry]) -> None:
    """Refuse a split that lacks benign or malignant slides."""
    if missing := {"benign", "malignant"} - {entry.label for entry in entries}:
        cause = f"its {split} split has no {' and no '.join(sorted(missing))} slide with tissue"
        raise StudyError(study.folder, cause, "Add slides of more patients, or change the split.")


def check_name_is_free(study: Study, name: str) -> Path:
    """Return the folder for a new model. An existing model is never replaced: heatmaps and grades rest on it."""
    folder = study.model_folder(name)
    if name.strip().casefold() in map(str.casefold, study.model_names()):
        raise StudyError(folder, "already holds a model", "Choose another name, or delete that folder.")
    return folder


def calibrated(study: Study, model: Model, engine: Engine, rule: Rule, k: int, progress: Progress) -> ModelSpec:
    """Score the validation slides, and return the model's spec with an operating point fitted on them."""
    entries = study.entries("validation")
    require_both_labels(study, "validation", entries)
    scorer, slides, seen = Scorer(model, engine), {}, set()
    for done, entry in enumerate(entries):
        with study.open_slide(entry) as slide:
            identities = entry.identities(slide.fingerprint)
            if identities & set(model.spec.trained_on):
                cause = f"validation slide {entry.slide}, or its patient, was used to train {model.name}"
                raise StudyError(study.folder, cause, "Exclude it, or calibrate on another study.")
            run = scorer.begin(slide, scorer.describe(slide))
            for _ in run.steps(slide, scorer):
                progress("Fitting the operating point", done, len(entries))
            heatmap = run.snapshot()
            if heatmap.count(Status.UNREADABLE):
                raise SlideError(slide.path, "has tissue that cannot be decoded", f"{RESCAN} Or exclude it.")
        if heatmap.scored.any():
            slides[entry] = heatmap.probability[heatmap.scored]
            seen |= identities
    progress("Fitting the operating point", len(entries), len(entries))
    require_both_labels(study, "validation", slides)
    cell_mm2 = (model.spec.cell_um / 1000) ** 2
    point = fit_operating_point(list(slides.values()), [entry.malignant for entry in slides], cell_mm2, rule, k)
    point = point.model_copy(update={"runtime": str(scorer.engine)})
    # Whoever chose the checkpoint stays among those that the model has seen.
    everyone = tuple(sorted(seen | set(model.spec.calibrated_on)))
    return model.spec.model_copy(update={"operating_point": point, "calibrated_on": everyone})


def calibrate(
    study: Study, model: Model, name: str, engine: Engine, rule: Rule | None = None, progress: Progress = silent
) -> Model:
    """Add to the study a model with the same weights and an operating point fitted on its validation slides."""
    folder, old = check_name_is_free(study, name), model.spec.operating_point
    with locked(folder):
        spec = calibrated(study, model, engine, rule or (old.rule if old else "top_k"), old.k if old else 3, progress)
        spec = spec.model_copy(update={"name": name.strip()})
        with replacing_folder(folder) as scratch:
            shutil.copyfile(model.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
            copy_credits(model, scratch)
            write_record(scratch / SPEC_FILE, spec)
            write_text(scratch / CARD_FILE, calibration_card(spec, model, study))
    return load_model(folder)
