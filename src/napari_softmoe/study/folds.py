"""folds.csv: what each fold of an ensemble said of the slides that it had left out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from napari_softmoe.core.ids import patient_key
from napari_softmoe.core.storage import write_csv
from napari_softmoe.core.tables import TableOptions, read_table
from napari_softmoe.heatmaps.operating_point import Measured, Patient
from napari_softmoe.heatmaps.verdict import OperatingPoint, log_odds
from napari_softmoe.study.aliases import random_aliases
from napari_softmoe.study.study import Study

FOLDS_FILE = "folds.csv"
_NUMBERS = ("score", "threshold", "probability", "score_logit", "quick_measure")
_COLUMNS = ("seed", "fold", "slide", "patient", "label", *_NUMBERS[:3], "verdict", "model", *_NUMBERS[3:])


@dataclass(frozen=True)
class FoldRow:
    """One slide under one seed. Its verdict is at a threshold that was fitted on the other folds."""

    seed: str
    fold: str
    slide: str
    patient: str
    label: str
    verdict: str = "none"
    model: str = ""
    score: float | None = None
    threshold: float | None = None
    probability: float | None = None
    score_logit: float | None = None
    quick_measure: float | None = None
    """What ranks the slide after the wide look alone."""

    def measured(self, point: OperatingPoint, *, quick: bool) -> Measured | None:
        """Return the slide as a threshold is fitted on it, if it has a score."""
        value = self.quick_measure if quick else self.score_logit
        if value is None and self.score is not None and not quick:
            value = self.score if point.rule == "area" else float(log_odds(self.score))
        patient = Patient(self.patient or f"slide {self.slide}", self.label == "malignant")
        return None if value is None else Measured(self.slide, patient, value)


def read_folds(path: Path) -> list[FoldRow]:
    required = ("seed", "fold", "slide", "label")
    optional = [name for name in _COLUMNS if name not in required]
    table = read_table(path, required, optional, TableOptions({name: name for name in required}))
    rows = []
    for line, row in table.rows:
        texts = {name: text for name, text in row.items() if name not in _NUMBERS}
        numbers = {name: table.optional_number(line, name, row.get(name, "")) for name in _NUMBERS}
        values: dict[str, Any] = texts | numbers | {"patient": patient_key(row.get("patient", ""))}
        rows.append(FoldRow(**values))
    return rows


def _write_folds(path: Path, rows: Sequence[FoldRow]) -> None:
    write_csv(path, _COLUMNS, map(asdict, rows))


def _without_ids(rows: Sequence[FoldRow]) -> list[FoldRow]:
    """Put numbers in place of slides and patients. A hash would not do: beside it, a guessed id gives the diagnosis."""
    slides = random_aliases({row.slide for row in rows}, "S")
    patients = random_aliases({row.patient for row in rows} - {""}, "P")
    numbered = [replace(row, slide=slides[row.slide], patient=patients.get(row.patient, "")) for row in rows]
    return sorted(numbered, key=lambda row: (int(row.seed), int(row.fold), row.slide))


def save_folds(study: Study, name: str, model_folder: Path, rows: Sequence[FoldRow]) -> None:
    """Keep the rows in the study, and without their ids in the model's folder, which may be shared."""
    _write_folds(study.folder / "folds" / f"{name}.csv", rows)
    _write_folds(
        model_folder / FOLDS_FILE, _without_ids([replace(row, patient=patient_key(row.patient)) for row in rows])
    )
