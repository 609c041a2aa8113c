"""Public sets, each standing in for a lab that the starting model has never seen."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from ocelot import DATA

from napari_softmoe import Model, Study, init_study, open_study
from napari_softmoe.core.progress import Listener
from napari_softmoe.core.storage import digest, write_csv
from napari_softmoe.study.study import is_study
from napari_softmoe.training.folds import run_training
from napari_softmoe.training.recipe import load_recipe

Row = dict[str, str]
OCELOT_MASKS = {"masks": 1.0, "tumour_values": [2], "other_values": [1]}
START_PATIENTS, LAB_PATIENTS = 40, 30
"""How many of OCELOT's 98 patients train the starting model, and how many stand in for a lab. The rest test."""


class Quiet(Listener):
    def warn(self, *messages: object) -> None:
        pass


@dataclass(frozen=True)
class Split:
    train: Sequence[Row]
    test: Sequence[Row]


@cache
def rows_of(folder: Path, images: str = "images") -> list[Row]:
    """Read a set's table, in a fixed random order. Where patients are unknown, each image stands for one."""
    files = {path.stem: str(path) for path in (folder / images).iterdir()}
    with (folder / "labels.csv").open(encoding="utf-8") as stream:
        rows = [row | {"file": files[row["slide"]]} for row in csv.DictReader(stream)]
    for row in rows:
        row["patient"] = row["slide"] if row["patient"].endswith("unknown") else row["patient"] or row["slide"]
    return sorted(rows, key=lambda row: digest(row["slide"]))


def mask_of(row: Row) -> Path:
    return Path(row["file"]).parents[1] / "masks" / f"{row['slide']}.png"


def of_source(folder: Path, source: str) -> list[Row]:
    return [row for row in rows_of(folder) if row["source"] == source]


def patients_of(rows: Sequence[Row], most_slides: int = 1000) -> list[list[Row]]:
    """Group slides by patient, so that every run of patients has about the set's share of each label."""
    patients: dict[str, list[Row]] = {}
    for row in rows:
        patients.setdefault(row["patient"], []).append(row)
    kinds: dict[frozenset[str], list[list[Row]]] = {}
    for own in patients.values():
        kinds.setdefault(frozenset(row["label"] for row in own[:most_slides]), []).append(own[:most_slides])
    placed = [((turn + 0.5) / len(kind), own) for kind in kinds.values() for turn, own in enumerate(kind)]
    return [own for _, own in sorted(placed, key=lambda pair: pair[0])]


def joined(patients: Sequence[Sequence[Row]]) -> list[Row]:
    return [row for own in patients for row in own]


def ocelot_parts() -> tuple[list[Row], Split]:
    """Return the starting model's fields, and two fields of each other patient."""
    patients = patients_of(rows_of(DATA / "ocelot"))
    others = [own[:2] for own in patients[START_PATIENTS:]]
    return joined(patients[:START_PATIENTS]), Split(joined(others[:LAB_PATIENTS]), joined(others[LAB_PATIENTS:]))


def shuffled(rows: Sequence[Row], seed: int) -> list[Row]:
    labels = np.random.default_rng(seed).permutation([row["label"] for row in rows])
    return [row | {"label": str(label)} for row, label in zip(rows, labels, strict=True)]


def link(target: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / target.name).unlink(missing_ok=True)
    (folder / target.name).symlink_to(target)


def study_of(folder: Path, split: Split) -> Study:
    """Make a study of these slides. Every fifth training patient is a validation patient."""
    if not is_study(folder / "study"):
        patients = patients_of(split.train)
        by_label = ([own for own in patients if own[0]["label"] == label] for label in ("benign", "malignant"))
        validation = [own for alike in by_label for own in alike[::5]]
        rows = [row | {"split": "validation" if own in validation else "train"} for own in patients for row in own]
        rows += [row | {"split": "test"} for row in split.test]
        for row in rows:
            link(Path(row["file"]), folder / "slides")
        write_csv(folder / "labels.csv", ("slide", "patient", "label", "mpp", "split"), rows)
        init_study(folder / "study", folder / "labels.csv", folder / "slides", listener=Quiet())
    return open_study(folder / "study")


def other_start(work: Path) -> Model:
    """Train a model as the starter was, but only on some of OCELOT and on wsss4luad, and without varied views."""
    rows = [*ocelot_parts()[0], *of_source(DATA / "fields", "wsss4luad")]
    study = study_of(work / "start", Split(rows, []))
    if "start" not in study.model_names():
        for row in rows:
            link(mask_of(row), study.folder / "masks")
        changes = {"sources": OCELOT_MASKS, "augment": {"views": 1}, "training": {"steps": 400, "validate_every": 400}}
        run_training(study, load_recipe("starter", changes), "start", "cpu")
    return study.load_model("start")
