"""cohort.csv and intake.json: the slides of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat

from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.geometry import plausible_mpp
from napari_softmoe.core.ids import NO_VALUE, is_altered, is_rounded, patient_key, plain_name
from napari_softmoe.core.storage import Record, parse_record, read_record, write_csv
from napari_softmoe.core.tables import Table, TableOptions, read_table
from napari_softmoe.models.seen import hashed_id
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.slides.address import hash_aliases
from napari_softmoe.slides.files import slide_id
from napari_softmoe.study.labels import Label, label_key

Split = Literal["train", "validation", "test", "gray_zone"]
SHARES: dict[Split, float] = {"train": 0.70, "validation": 0.15, "test": 0.15}
COLUMNS = ("slide", "file", "patient", "organ", "label", "split", "mpp", "excluded")
IN_THE_TABLE = "in the table: "
"""Begins the reason of an exclusion that the label table asked for."""
_NOT_EXCLUDED = (
    *NO_VALUE,
    *("0", "n", "no", "f", "false", "否", "无", "nein", "falsch", "non", "faux", "falso"),
    *("not excluded", "include", "included", "keep"),
)


class Entry(Record):
    """One slide. ``file`` is relative to the study; ``excluded`` is the reason why it takes no part, if any."""

    slide: str
    file: str = ""
    patient: str = ""
    organ: str = ""
    label: Label | None = None
    split: Split | None = None
    mpp: PositiveFloat | None = None
    excluded: str = ""
    other: tuple[tuple[str, str], ...] = ()
    """The cohort's further columns, as pairs of header and text."""

    @property
    def person(self) -> str:
        """Who the slide came from. A slide with no patient id stands for a patient of its own."""
        return patient_key(self.patient) or f"slide {self.slide.casefold()}"

    @property
    def malignant(self) -> bool:
        return self.label == "malignant"

    def as_row(self) -> dict[str, object]:
        """Return the slide's row of cohort.csv."""
        return self.model_dump(include=set(COLUMNS)) | dict(self.other)

    def identities(self, fingerprint: str, salt: str = "") -> set[str]:
        """Return the hashes by which a model with that salt recognises this patient, or this very slide."""
        key = patient_key(self.patient)
        texts = key and self.patient, key, *hash_aliases(fingerprint)
        return {hashed_id(salt + text.strip()) for text in texts if text}

    def was_trained_on(self, fingerprint: str, spec: ModelSpec) -> bool:
        """Tell whether this slide, or its patient, has shaped a model's weights."""
        return not self.identities(fingerprint, spec.salt).isdisjoint(spec.trained_on)


class SlideRecord(Record):
    """What ``init`` last found for a slide. Where cohort.csv differs from ``entry``, someone has edited it."""

    entry: Entry
    fault: str = ""
    """Why ``init`` itself left the slide out."""
    fingerprint: str = ""
    file_mpp: float | None = None


class IntakeRecord(Record):
    """intake.json, by slide id in small letters."""

    format_version: int = 1
    slides: dict[str, SlideRecord] = Field(default_factory=dict)


def by_id(cohort: Sequence[Entry]) -> dict[str, Entry]:
    """Index entries by slide id in small letters. Of two rows with one id, the one that is not excluded counts."""
    included = [entry for entry in cohort if not entry.excluded]
    return {entry.slide.casefold(): entry for entry in (*cohort, *included)}


def read_intake_record(path: Path) -> dict[str, SlideRecord]:
    """Read intake.json, which a study from the first release does not have."""
    return dict(read_record(IntakeRecord, path).slides) if path.exists() else {}


def exclusion(text: str) -> str:
    """Return the reason in a cell under ``excluded``; nothing if the cell says no."""
    return "" if label_key(text) in _NOT_EXCLUDED else text


def read_mpp(table: Table, line: int, text: str) -> float | None:
    """Read a cell under ``mpp``."""
    if text.casefold() in NO_VALUE:
        return None
    mpp = table.number(line, "mpp", text)
    if not plausible_mpp(mpp):
        cause = f"{mpp:g} is not a plausible mpp (µm per pixel)"
        raise StudyError(f"{table.path}, line {line}", cause, "A 40x scan has about 0.25. Correct that cell.")
    return mpp


def read_patient(table: Table, line: int, text: str) -> str:
    """Read a cell under ``patient``."""
    if is_rounded(text):
        raise StudyError(
            f"{table.path}, line {line}",
            f"a spreadsheet has rounded the patient id to {text}, so patients can no longer be told apart",
            "Format that column as text, fill it in again from your records, and save.",
        )
    return text


def spelt_alike(cohort: Sequence[Entry]) -> list[Entry]:
    """Give each organ, and each further column, its first spelling: "Lung" and "lung." are one row of the report."""
    organs: dict[str, str] = {}
    headers: dict[str, str] = {}
    spelt = []
    for entry in cohort:
        organ = plain_name(entry.organ)
        other = tuple((headers.setdefault(header.casefold(), header), text) for header, text in entry.other)
        spelt.append(entry.model_copy(update={"organ": organs.setdefault(organ.casefold(), organ), "other": other}))
    return spelt


def _restored(row: Mapping[str, str], by_file: Mapping[str, Entry]) -> dict[str, str]:
    """Undo what a spreadsheet did to a row's ids. It leaves the file's name alone, and that says which slide it is."""
    recorded = by_file.get(row["file"])
    ids = {"slide": recorded.slide if recorded else slide_id(Path(row["file"]).name)}
    if recorded:
        ids["patient"] = recorded.patient
    return dict(row) | {name: text for name, text in ids.items() if is_altered(row[name], text)}


def read_cohort(path: Path, slide_records: Mapping[str, SlideRecord] | None = None) -> list[Entry]:
    """Read cohort.csv, also after a spreadsheet has saved it. `check_split` says whether it can be used."""
    table = read_table(path, COLUMNS[:1], COLUMNS[1:], TableOptions({name: name for name in COLUMNS}))
    further = table.other_columns(COLUMNS)
    by_file = {one.entry.file: one.entry for one in (slide_records or {}).values() if one.entry.file}
    cohort = []
    for line, typed in table.rows:
        row = _restored(typed, by_file)
        values = row | {
            "patient": read_patient(table, line, row["patient"]),
            "label": label_key(row["label"]),
            "split": row["split"].casefold(),
            "mpp": read_mpp(table, line, row["mpp"]),
            "excluded": exclusion(row["excluded"]),
            "other": tuple(table.texts(line, further).items()),
        }
        cohort.append(parse_record(Entry, {name: v for name, v in values.items() if v}, f"{path}, line {line}"))
    return spelt_alike(cohort)


def write_cohort(path: Path, cohort: Sequence[Entry]) -> None:
    further = dict.fromkeys(header for entry in cohort for header, _ in entry.other)
    write_csv(path, [*COLUMNS, *further], map(Entry.as_row, cohort))
