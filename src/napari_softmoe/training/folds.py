"""Cross-validation by patient, over the training and validation slides. Test slides take no part."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import digest, locked, replacing_folder
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.operating_point import Aim
from napari_softmoe.models.engine import resolve_device
from napari_softmoe.models.folder import SPEC_FILE, WEIGHTS_FILE, Model, load_model
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.models.weights import ensemble_weights, save_weights
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folds import save_folds
from napari_softmoe.study.study import Study
from napari_softmoe.training.card import ensemble_card, learnt_from
from napari_softmoe.training.hardware import processes
from napari_softmoe.training.leaks import refuse_duplicates
from napari_softmoe.training.out_of_fold import Fold, fit_out_of_fold, fold_rows
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.run import TrainingRun, prepare_run, write_model

_INNER_FOLDS = 5
"""One of so many parts of a fold's training patients sets its operating point."""


@dataclass(frozen=True)
class Member(Fold):
    """One model of an ensemble."""

    model: Model


def _parts_by_patient(entries: Sequence[Entry], count: int, seed: int) -> list[list[Entry]]:
    """Cut slides into parts that share no patient, each with about its share of each label."""
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    labels = [str(entry.label) for entry in entries]
    cuts = splitter.split(np.zeros(len(entries)), labels, [entry.person for entry in entries])
    return [[entries[index] for index in part] for _, part in cuts]


def _with_both_labels(entries: Sequence[Entry], count: int, seed: int) -> list[list[Entry]] | None:
    """Return parts that each have both labels, or None if there are too few patients for that."""
    patients = [{entry.person for entry in entries if entry.malignant == label} for label in (True, False)]
    if min(map(len, patients)) < count:
        return None
    # The splitter balances slides, which with few patients can leave a part without a label. Another draw helps.
    for attempt in range(20):
        parts = _parts_by_patient(entries, count, seed + 1000 * attempt)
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


def _publish(folder: Path, study: Study, name: str, run: TrainingRun, members: Sequence[Member]) -> None:
    recipe = run.plan.recipe
    folds = max(member.number for member in members)
    spec = _ensemble_spec(name, [member.model.spec for member in members])
    aim = Aim(recipe.verdict.rule, recipe.verdict.k)
    fitted = fit_out_of_fold(spec, members, aim)
    spec = fitted.applied_to(spec)
    how = f"{f'in {folds} folds by patient, ' * (folds > 1)}with {counted(len(members) // folds, 'seed')}"
    training = f"{learnt_from(study, recipe, run.examples if folds > 1 else run.of(study, 'train'))}, {how}."
    with replacing_folder(folder) as scratch:
        save_weights(ensemble_weights([member.model for member in members]), scratch / WEIGHTS_FILE)
        write_model(scratch, spec, recipe, ensemble_card(spec, training))
        if folds > 1:
            save_folds(study, folder.name, scratch, fold_rows(name, members, fitted, aim))
        for member in members:
            shutil.copytree(member.model.folder, scratch / "members" / member.model.folder.name)


def _member_run(run: TrainingRun, seed: int, label: str, earlier: Sequence[Member]) -> TrainingRun:
    """All members share a salt, also with those that a stopped run has finished."""
    spec = run.plan.spec.model_copy(update={"salt": earlier[0].model.spec.salt}) if earlier else run.plan.spec
    plan = replace(run.plan, recipe=run.plan.recipe.with_schedule(seed=seed), spec=spec)
    return replace(run, plan=plan, progress=lambda stage, done, total: run.progress(f"{stage} ({label})", done, total))


def _train_ensemble(
    study: Study, run: TrainingRun, name: str, folder: Path, parts: Sequence[Study], seeds: int
) -> Model:
    """Train a model for each fold and seed, and publish their average. A stopped run keeps its finished members."""
    first_seed = run.plan.recipe.training.seed
    work = folder.with_name(f".{folder.name}.members") / digest(run.key, len(parts))[:16]
    members: list[Member] = []
    for seed, (fold, part) in product(range(first_seed, first_seed + seeds), enumerate(parts, 1)):
        label = f"fold {fold}, seed {seed}"
        own = _member_run(run, seed, label, members)
        held_out = own.of(part, "test" if len(parts) > 1 else "validation")
        place = work / f"fold{fold}-seed{seed}"
        if not (place / SPEC_FILE).exists():
            own.fit(part, f"{name} ({label})", place)
        model = load_model(place)
        members.append(Member(seed, fold, own.held_out(model, held_out), model))
    _publish(folder, study, name, run, members)
    shutil.rmtree(work.parent, ignore_errors=True)
    return load_model(folder)


def run_training(
    study: Study,
    recipe: Recipe,
    name: str,
    device: str = "auto",
    progress: Progress = silent,
    *,
    features: Path | None = None,
    folds: int = 1,
    seeds: int = 1,
) -> Model | None:
    """Add a model to the study, or resume its run. With several folds or seeds it is their ensemble.

    Under ``accelerate launch``, every process but the first returns None.
    """
    if processes() > 1 and (features or folds * seeds > 1):
        remedy = "Start it without 'accelerate launch'."
        raise UsageError("--features, --folds and --seeds", "run in one process", remedy)
    folder = study.new_model_folder(name)
    parts = fold_studies(study, folds, recipe.training.seed) if folds > 1 else [study]
    for part in parts if folds > 1 else ():
        refuse_duplicates(part, (), features)
    with locked(folder) if os.environ.get("RANK", "0") == "0" else nullcontext():
        run = prepare_run(study, recipe, features and features.resolve(), resolve_device(device), progress)
        if folds * seeds > 1:
            return _train_ensemble(study, run, name.strip(), folder, parts, seeds)
        return run.fit(study, name.strip(), folder)
