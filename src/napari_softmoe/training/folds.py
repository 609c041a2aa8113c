"""Cross-validation by patient, over the training and validation slides. Test slides take no part."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median, stdev
from typing import Protocol

import numpy as np
from safetensors.numpy import load_file, save_file
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from napari_softmoe.errors import StudyError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.model_spec import ModelSpec, member_prefix
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, load_model
from napari_softmoe.progress import Progress
from napari_softmoe.storage import digest, locked, replacing_folder, write_csv, write_record, write_text
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.calibration import check_name_is_free
from napari_softmoe.training.card import ensemble_card
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.verdict import OperatingPoint

FOLDS_FILE = "folds.csv"
FOLD_COLUMNS = ("seed", "fold", "slide", "patient", "label", "score", "threshold", "probability", "verdict", "model")
_INNER_FOLDS = 5
"""One of so many parts of a fold's training patients sets its operating point."""


class Learner(Protocol):
    """A way from a study to a model: from pixels, or from feature files."""

    def fit(
        self, study: Study, recipe: Recipe, name: str, folder: Path, progress: Progress, salt: str = ""
    ) -> Model | None:
        """Train on the study's training slides and fit the operating point on its validation slides."""

    def heatmaps(self, study: Study, recipe: Recipe, model: Model, entries: Sequence[Entry]) -> list[Heatmap]:
        """Return, for each slide, the heatmap of the scene that decides its verdict."""


@dataclass(frozen=True)
class Member:
    """One model of a run, and what it says of the slides that it never saw."""

    seed: int
    fold: int
    model: Model
    rows: list[dict[str, object]]

    @property
    def auc(self) -> float:
        scored = [row for row in self.rows if row["score"] is not None]
        return float(roc_auc_score([row["label"] == "malignant" for row in scored], [row["score"] for row in scored]))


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


def _row(entry: Entry, heatmap: Heatmap) -> dict[str, object]:
    verdict = heatmap.verdict
    point = heatmap.info.operating_point
    probability = float(point.probability(verdict.score)) if point and verdict.score is not None else None
    return {
        "slide": entry.slide,
        "patient": entry.patient,
        "label": entry.label,
        "score": verdict.score,
        "threshold": verdict.threshold,
        "probability": probability,
        "verdict": verdict.label,
    }


def _middle(points: Sequence[OperatingPoint | None]) -> OperatingPoint | None:
    """Every patient has trained some member, so none is left to fit the ensemble on: take its members' medians."""
    fitted = [point for point in points if point]
    if not fitted:
        return None
    numbers = ("cutoff", "threshold", "slope", "intercept", "validation_auc")
    middle = {name: median(getattr(point, name) for point in fitted) for name in numbers}
    middle["gate"] = min(point.gate or 0 for point in fitted) or None
    middle["max_area_mm2"] = max(point.max_area_mm2 for point in fitted)
    middle["warnings"] = tuple(dict.fromkeys(warning for point in fitted for warning in point.warnings))
    return fitted[0].model_copy(update=middle)


def _ensemble_spec(name: str, specs: Sequence[ModelSpec]) -> ModelSpec:
    return specs[0].model_copy(
        update={
            "name": name,
            "architecture": specs[0].architecture.model_copy(update={"members": len(specs)}),
            "operating_point": _middle([spec.operating_point for spec in specs]),
            "quick_point": _middle([spec.quick_point for spec in specs]),
            "trained_on": tuple(sorted({hashed for spec in specs for hashed in spec.trained_on})),
            "calibrated_on": tuple(sorted({hashed for spec in specs for hashed in spec.calibrated_on})),
        }
    )


def summary(members: Sequence[Member], *, out_of_fold: bool) -> str:
    """Give the members' mean AUC and its spread."""
    aucs = [member.auc for member in members]
    where = "on the fold that each never saw" if out_of_fold else "on the validation slides, which is optimistic"
    spread = f"SD {stdev(aucs):.3f}, from {min(aucs):.3f} to {max(aucs):.3f}"
    return f"AUC of {len(aucs)} models {where}: mean {mean(aucs):.3f} ({spread})."


def _publish(folder: Path, name: str, recipe: Recipe, members: Sequence[Member], *, out_of_fold: bool) -> None:
    spec = _ensemble_spec(name, [member.model.spec for member in members])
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
        write_text(scratch / CARD_FILE, ensemble_card(spec, recipe, summary(members, out_of_fold=out_of_fold)))
        if out_of_fold:
            rows = [row | {"seed": one.seed, "fold": one.fold, "model": name} for one in members for row in one.rows]
            write_csv(scratch / FOLDS_FILE, FOLD_COLUMNS, rows)
        for member in members:
            shutil.copytree(member.model.folder, scratch / "members" / member.model.folder.name)


def _stage_of(part: str, progress: Progress) -> Progress:
    return lambda stage, done, total: progress(f"{stage} ({part})", done, total)


def train_ensemble(
    study: Study, recipe: Recipe, name: str, learner: Learner, folds: int, seeds: int, progress: Progress
) -> tuple[Model, str]:
    """Train a model for each fold and seed, and add their ensemble to the study. Return it, and a line of results.

    With one fold, the study's own split is used. A stopped run keeps the members that it has finished.
    """
    folder = check_name_is_free(study, name)
    name = name.strip()
    first_seed = recipe.training.seed
    studies = fold_studies(study, folds, first_seed) if folds > 1 else [study]
    cohorts = [[entry.model_dump() for entry in one.entries()] for one in studies]
    work = folder.with_name(f".{folder.name}.members") / digest(recipe.settings(), cohorts, repr(learner))[:16]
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
                entries = part.entries("test" if folds > 1 else "validation")
                heatmaps = learner.heatmaps(part, seeded, model, entries)
                members.append(Member(seed, fold, model, list(map(_row, entries, heatmaps))))
        _publish(folder, name, recipe, members, out_of_fold=folds > 1)
        shutil.rmtree(work.parent, ignore_errors=True)
    return load_model(folder), summary(members, out_of_fold=folds > 1)
