"""cohort.csv: the slides of a study, and their split by patient."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.core.geometry import plausible_mpp
from napari_softmoe.core.ids import NO_VALUE, is_altered, is_rounded, patient_key, plain_name
from napari_softmoe.core.storage import Record, digest, parse_record, read_record, write_csv
from napari_softmoe.core.tables import Table, TableOptions, read_table
from napari_softmoe.core.words import counted
from napari_softmoe.models.seen import hashed_id
from napari_softmoe.slides.files import slide_id
from napari_softmoe.study.labels import Label, label_key

Split = Literal["train", "validation", "test", "gray_zone"]
SHARES: dict[Split, float] = {"train": 0.70, "validation": 0.15, "test": 0.15}
COLUMNS = ("slide", "file", "patient", "organ", "label", "split", "mpp", "excluded")
_ENOUGH_TEST_PATIENTS = 10
"""Of each label. The 95% interval of 10 right out of 10 reaches down to 72%."""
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
        return {hashed_id(salt + text.strip()) for text in (key and self.patient, key, fingerprint) if text}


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


def check_split(cohort: Sequence[Entry], source: object) -> None:
    """Refuse a cohort in which a patient is in two of train, validation and test, or a slide is listed twice."""
    first: dict[str, Entry] = {}
    for entry in (entry for entry in cohort if not entry.excluded):
        if entry.label is None or entry.split is None or (entry.label == "borderline") != (entry.split == "gray_zone"):
            cause = f"slide {entry.slide} has label '{entry.label or ''}' and split '{entry.split or ''}'"
            raise StudyError(source, cause, "Give it both; borderline slides, and only they, are in gray_zone.")
        other = first.setdefault(entry.person, entry) if entry.split in SHARES else entry
        if other.split != entry.split:
            also = f" (also written {other.patient})" if other.patient != entry.patient else ""
            raise StudyError(
                source,
                f"the split leaks: patient {entry.patient}{also} has slide {other.slide} in {other.split} "
                f"and slide {entry.slide} in {entry.split}",
                "Put all slides of a patient in one split.",
            )
    for slide, count in Counter(entry.slide.casefold() for entry in cohort if not entry.excluded).items():
        if count > 1:
            raise StudyError(source, f"lists slide {slide} {count} times", "Keep one of the rows.")


def parse_shares(text: str) -> tuple[float, ...]:
    """Read the shares of train, validation and test, as in ``60/10/30``."""
    parts = re.split(r"\s*[/,:]\s*|\s+", text.replace("%", "").strip())
    shares = [float(part) for part in parts if re.fullmatch(r"\d*\.?\d+", part)]
    adds_up = any(math.isclose(sum(shares), whole, rel_tol=0.011) for whole in (1, 100))
    if not len(parts) == len(shares) == len(SHARES) or not all(shares) or not adds_up:
        remedy = "Give those of train, validation and test, as in 60/10/30."
        raise UsageError(f"--shares {text}", "is not three shares above 0 that add up to 100", remedy)
    return tuple(share / sum(shares) for share in shares)


def small_test_set(cohort: Sequence[Entry]) -> str:
    """Say that the test patients are too few to measure a model on; nothing if they are enough."""
    tested = {(entry.person, entry.malignant) for entry in cohort if entry.split == "test" and not entry.excluded}
    malignant = sum(is_malignant for _, is_malignant in tested)
    benign = len(tested) - malignant
    if min(malignant, benign) >= _ENOUGH_TEST_PATIENTS:
        return ""
    return (
        f"The test set is too small to measure a model: it has {counted(malignant, 'patient')} with a malignant slide "
        f"and {benign} with a benign one. With under {_ENOUGH_TEST_PATIENTS} of each, even a perfect result fits a "
        "model that gets one in four wrong. Add slides, or make a new study with more for the test: --shares 50/10/40."
    )


def assign_splits(cohort: Sequence[Entry], seed: int, shares: Sequence[float] = ()) -> list[Entry]:
    """Split the slides that have no split yet by patient, by default 70/15/15. Those that have one keep it.

    Patients are drawn in an order that depends on the seed alone, not on the table's. Patients with benign slides,
    malignant slides or both are shared out separately, so that a small cohort has both labels in every split.
    """
    wanted = dict(zip(SHARES, shares, strict=True)) if shares else SHARES
    patients: dict[str, list[Entry]] = {}
    for entry in cohort:
        if not entry.excluded and entry.label != "borderline":
            patients.setdefault(entry.person, []).append(entry)
    # An excluded slide may have been trained on before it was excluded, so it still pins its patient.
    splits: dict[str, Split] = {entry.person: entry.split for entry in cohort if entry.split and entry.split in SHARES}
    slides_of_kind: Counter[tuple[frozenset[Label | None], Split]] = Counter()
    labels_present: set[tuple[Label | None, Split]] = set()
    for person in sorted(patients, key=lambda person: (person not in splits, _random_key(seed, patients[person][0]))):
        kind = frozenset(entry.label for entry in patients[person])
        count = len(patients[person])
        if person not in splits:
            lacking = [split for split in SHARES if any((label, split) not in labels_present for label in kind)]
            load = {split: (slides_of_kind[kind, split] + count / 2) / share for split, share in wanted.items()}
            splits[person] = lacking[0] if lacking else min(load, key=load.__getitem__)
        slides_of_kind[kind, splits[person]] += count
        labels_present |= {(label, splits[person]) for label in kind}

    def with_split(entry: Entry) -> Entry:
        if entry.split or entry.excluded:
            return entry
        return entry.model_copy(update={"split": "gray_zone" if entry.label == "borderline" else splits[entry.person]})

    return [with_split(entry) for entry in cohort]


def _random_key(seed: int, entry: Entry) -> str:
    """Draw a patient's place in the order, by the id as it is written: a seed gives the split that it always gave."""
    return digest(seed, entry.patient.casefold() if patient_key(entry.patient) else entry.person)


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
