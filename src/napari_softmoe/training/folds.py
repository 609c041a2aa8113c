"""Cross-validation by patient, over the training and validation slides. Test slides take no part."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors.numpy import load_file, save_file
from sklearn.model_selection import StratifiedGroupKFold

from napari_softmoe.errors import StudyError
from napari_softmoe.model_spec import ModelSpec, member_prefix
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, load_model
from napari_softmoe.operating_point import Aim, fit_threshold
from napari_softmoe.progress import Progress
from napari_softmoe.storage import digest, locked, replacing_folder, write_record, write_text
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folds import FOLDS_FILE, FoldRow, without_ids, write_folds
from napari_softmoe.study.ids import patient_key
from napari_softmoe.study.study import Study
from napari_softmoe.training.calibration import check_name_is_free
from napari_softmoe.training.card import ensemble_card, learnt_from, slides_in_words
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.validation import Calibration, ValidationSlide, fit_points
from napari_softmoe.words import counted

_INNER_FOLDS = 5
"""One of so many parts of a fold's training patients sets its operating point."""


class Learner(Protocol):
    """A way from a study to a model: from pixels, or from feature files."""

    def fit(
        self, study: Study, recipe: Recipe, name: str, folder: Path, progress: Progress, salt: str = ""
    ) -> Model | None:
        """Train on the study's training slides and fit the operating point on its validation slides."""

    def held_out(
        self, study: Study, recipe: Recipe, model: Model, split: str, progress: Progress
    ) -> list[ValidationSlide]:
        """Score the slides of a split that the model was not trained on."""

    def key(self, study: Study, recipe: Recipe, progress: Progress) -> str:
        """Hash all that a run would learn from."""

    def sources(self, study: Study, recipe: Recipe) -> list[str]:
        """Name what each training slide is learnt from."""

    def refuse_twins(self, study: Study) -> None:
        """Refuse one file under two ids that lie in different splits."""


@dataclass(frozen=True)
class Member:
    """One model of a run, and what it says of the slides that it never saw."""

    seed: int
    fold: int
    model: Model
    slides: list[ValidationSlide]


def parts_by_patient(entries: Sequence[Entry], count: int, seed: int, strata: Sequence[object]) -> list[list[Entry]]:
    """Cut slides into parts that share no patient, each with about its share of every stratum."""
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    cuts = splitter.split(np.zeros(len(entries)), list(map(str, strata)), [entry.person for entry in entries])
    return [[entries[index] for index in part] for _, part in cuts]


def _with_both_labels(entries: Sequence[Entry], count: int, seed: int) -> list[list[Entry]] | None:
    """Return parts that each have both labels, or None if there are too few patients for that."""
    patients = [{entry.person for entry in entries if entry.malignant == label} for label in (True, False)]
    if min(map(len, patients)) < count:
        return None
    # The splitter balances slides, which with few patients can leave a part without a label. Another draw helps.
    for attempt in range(20):
        parts = parts_by_patient(entries, count, seed + 1000 * attempt, [entry.label for entry in entries])
        if all(len({entry.label for entry in part}) == 2 for part in parts):
            return parts
    return None


def with_splits(study: Study, splits: dict[str, Sequence[Entry]]) -> Study:
    """Return the study as if it held only these slides, in these splits. Nothing is written."""
    cohort = [entry.model_copy(update={"split": split}) for split, entries in splits.items() for entry in entries]
    return replace(study, cohort=tuple(cohort))


def fold_studies(study: Study, folds: int, seed: int) -> list[Study]:
    """Return one study for each fold. Its test split is that fold, and its validation split is part of the rest."""
    entries = sorted(study.entries("train", "validation"), key=lambda entry: entry.slide)
    too_few = StudyError(
        study.folder,
        f"has too few benign or malignant patients outside the test set for {folds} folds",
        "Each fold needs both, and two more of each to train and validate on. Use fewer folds, or add patients.",
    )
    parts = _with_both_labels(entries, folds, seed)
    if parts is None:
        raise too_few
    studies = []
    for held_out in parts:
        rest = [entry for part in parts if part is not held_out for entry in part]
        cuts = (_with_both_labels(rest, count, seed) for count in range(_INNER_FOLDS, 1, -1))
        inner = next(filter(None, cuts), None)
        if inner is None:
            raise too_few
        train = [entry for part in inner[1:] for entry in part]
        studies.append(with_splits(study, {"train": train, "validation": inner[0], "test": held_out}))
    return studies


def _ensemble_spec(name: str, specs: Sequence[ModelSpec]) -> ModelSpec:
    """Return the spec of the members' average, still without operating points."""
    return specs[0].model_copy(
        update={
            "name": name,
            "architecture": specs[0].architecture.model_copy(update={"members": len(specs)}),
            "operating_point": None,
            "quick_point": None,
            "trained_on": tuple(sorted({hashed for spec in specs for hashed in spec.trained_on})),
            "calibrated_on": tuple(sorted({hashed for spec in specs for hashed in spec.calibrated_on})),
        }
    )


def _fold_rows(name: str, members: Sequence[Member], fitted: Calibration, aim: Aim) -> list[FoldRow]:
    """Judge each fold at a threshold that was fitted on all the other folds, and so on none of its own labels."""
    places = {id(slide): place for place, slide in enumerate(fitted.slides)}
    measured = fitted.measured["operating_point"]
    quick = fitted.measured.get("quick_point")
    rows = []
    for member in members:
        own = {slide.entry.slide for slide in member.slides}
        others = [one for one in measured if one.slide not in own]
        point = fitted.points["operating_point"]
        if not point.uncalibrated and len({one.patient.malignant for one in others}) == 2:
            point = fit_threshold(point, others, aim)
        else:
            point = point.model_copy(update={"uncalibrated": True})
        for slide in member.slides:
            entry = slide.entry
            row = FoldRow(str(member.seed), str(member.fold), entry.slide, entry.patient, str(entry.label), model=name)
            place = places.get(id(slide))
            if place is not None and slide.is_h_and_e:
                verdict = point.verdict_at(measured[place].value)
                row = replace(
                    row,
                    verdict=verdict.label,
                    score=verdict.score,
                    threshold=verdict.threshold,
                    probability=None if point.no_verdict else float(point.probability(measured[place].value)),
                    score_logit=verdict.logit,
                    quick_measure=quick[place].value if quick else None,
                )
            rows.append(row)
    return rows


def _how_trained(study: Study, recipe: Recipe, members: Sequence[Member], sources: Sequence[str]) -> str:
    folds = max(member.fold for member in members)
    entries = study.entries("train", *["validation"] * (folds > 1))
    seeds = counted(len(members) // folds, "seed")
    how = f"in {folds} folds by patient, with {seeds}" if folds > 1 else f"with {seeds}"

    return f"{learnt_from(recipe, sources)} on {slides_in_words(study, entries)}, {how}."


def _publish(
    folder: Path, study: Study, name: str, recipe: Recipe, members: Sequence[Member], sources: Sequence[str]
) -> None:
    out_of_fold = any(member.fold > 1 for member in members)
    spec = _ensemble_spec(name, [member.model.spec for member in members])
    aim = Aim(recipe.verdict.rule, recipe.verdict.k)
    fitted = fit_points(spec, [slide for member in members for slide in member.slides], aim)
    points = {field: point.model_copy(update={"out_of_fold": out_of_fold}) for field, point in fitted.points.items()}
    spec = replace(fitted, points=points).applied_to(spec)
    weights = {
        member_prefix(number) + weight: values
        for number, member in enumerate(members)
        for weight, values in load_file(member.model.folder / WEIGHTS_FILE).items()
    }
    with replacing_folder(folder) as scratch:
        save_file(weights, scratch / WEIGHTS_FILE)
        shutil.copymode(members[0].model.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
        write_record(scratch / SPEC_FILE, spec)
        write_text(scratch / "recipe.toml", recipe.as_toml())
        write_text(scratch / CARD_FILE, ensemble_card(spec, _how_trained(study, recipe, members, sources)))
        if out_of_fold:
            rows = _fold_rows(name, members, fitted, aim)
            write_folds(study.folder / "folds" / f"{folder.name}.csv", rows)
            write_folds(
                scratch / FOLDS_FILE, without_ids([replace(row, patient=patient_key(row.patient)) for row in rows])
            )
        for member in members:
            shutil.copytree(member.model.folder, scratch / "members" / member.model.folder.name)


def _stage_of(part: str, progress: Progress) -> Progress:
    return lambda stage, done, total: progress(f"{stage} ({part})", done, total)


def train_ensemble(
    study: Study, recipe: Recipe, name: str, learner: Learner, folds: int, seeds: int, progress: Progress
) -> Model:
    """Train a model for each fold and seed, and add their ensemble to the study.

    With one fold, the study's own split is used. A stopped run keeps the members that it has finished.
    """
    folder = check_name_is_free(study, name)
    name = name.strip()
    first_seed = recipe.training.seed
    studies = fold_studies(study, folds, first_seed) if folds > 1 else [study]
    material = learner.key(study, recipe, progress)
    for part in studies if folds > 1 else ():
        learner.refuse_twins(part)
    cohorts = [[entry.model_dump() for entry in one.entries()] for one in studies]
    work = folder.with_name(f".{folder.name}.members") / digest(recipe.settings(), cohorts, material)[:16]
    members: list[Member] = []
    with locked(folder):
        for seed in range(first_seed, first_seed + seeds):
            seeded = recipe.model_copy(update={"training": recipe.training.model_copy(update={"seed": seed})})
            for fold, part in enumerate(studies, 1):
                label = f"fold {fold}, seed {seed}"
                own = work / f"fold{fold}-seed{seed}"
                if not (own / SPEC_FILE).exists():
                    salt = members[0].model.spec.salt if members else ""
                    learner.fit(part, seeded, f"{name} ({label})", own, _stage_of(label, progress), salt)
                model = load_model(own)
                split = "test" if folds > 1 else "validation"
                members.append(
                    Member(seed, fold, model, learner.held_out(part, seeded, model, split, _stage_of(label, progress)))
                )
        trained_on = with_splits(study, {"train": study.entries("train", *["validation"] * (folds > 1))})
        _publish(folder, study, name, recipe, members, learner.sources(trained_on, recipe))
        shutil.rmtree(work.parent, ignore_errors=True)
    return load_model(folder)
