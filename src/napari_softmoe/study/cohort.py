"""cohort.csv: the slides of a study, and their split by patient."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from napari_softmoe.errors import StudyError
from napari_softmoe.model_spec import hashed_id
from napari_softmoe.storage import Record, digest, parse_record, write_csv
from napari_softmoe.study.labels import Label, label_key
from napari_softmoe.study.tables import TableOptions, read_table

Split = Literal["train", "validation", "test", "gray_zone"]
SHARES: dict[Split, float] = {"train": 0.70, "validation": 0.15, "test": 0.15}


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

    @property
    def person(self) -> str:
        """Who the slide came from. A slide with no patient id stands for a patient of its own."""
        return self.patient.casefold() or f"slide {self.slide.casefold()}"

    @property
    def malignant(self) -> bool:
        return self.label == "malignant"

    def identities(self, fingerprint: str) -> set[str]:
        """Return the hashes by which a model recognises that it has seen this patient, or this very slide."""
        return {hashed_id(text) for text in (self.patient, fingerprint) if text}


def check_split(cohort: Sequence[Entry], source: object) -> None:
    """Refuse a cohort in which a patient is in two of train, validation and test, or a slide is listed twice."""
    first: dict[str, Entry] = {}
    for entry in (entry for entry in cohort if not entry.excluded):
        if entry.label is None or entry.split is None or (entry.label == "borderline") != (entry.split == "gray_zone"):
            cause = f"slide {entry.slide} has label '{entry.label or ''}' and split '{entry.split or ''}'"
            raise StudyError(source, cause, "Give it both; borderline slides, and only they, are in gray_zone.")
        if entry.split in SHARES and (other := first.setdefault(entry.person, entry)).split != entry.split:
            raise StudyError(
                source,
                f"the split leaks: patient {entry.patient} has slide {other.slide} in {other.split} "
                f"and slide {entry.slide} in {entry.split}",
                "Put all slides of a patient in one split.",
            )
    for slide, count in Counter(entry.slide.casefold() for entry in cohort if not entry.excluded).items():
        if count > 1:
            raise StudyError(source, f"lists slide {slide} {count} times", "Keep one of the rows.")


def assign_splits(cohort: Sequence[Entry], seed: int) -> list[Entry]:
    """Split the slides that have no split yet 70/15/15 by patient. Those that have one keep it.

    Patients are drawn in an order that depends on the seed alone, not on the table's. Patients with benign slides,
    malignant slides or both are shared out separately, so that a small cohort has both labels in every split.
    """
    patients: dict[str, list[Entry]] = {}
    for entry in cohort:
        if not entry.excluded and entry.label != "borderline":
            patients.setdefault(entry.person, []).append(entry)
    # An excluded slide may have been trained on before it was excluded, so it still pins its patient.
    splits = {entry.person: entry.split for entry in cohort if entry.split in SHARES}
    slides: Counter[tuple[object, ...]] = Counter()
    for person in sorted(patients, key=lambda person: (person not in splits, digest(seed, person))):
        labels, count = frozenset(entry.label for entry in patients[person]), len(patients[person])
        if person not in splits:
            lacking = [split for split in SHARES if not all(slides[label, split] for label in labels)]
            load = {split: (slides[labels, split] + count / 2) / share for split, share in SHARES.items()}
            splits[person] = lacking[0] if lacking else min(load, key=load.__getitem__)
        slides.update({(labels, splits[person]): count} | {(label, splits[person]): 1 for label in labels})
    return [
        entry
        if entry.split or entry.excluded
        else entry.model_copy(update={"split": "gray_zone" if entry.label == "borderline" else splits[entry.person]})
        for entry in cohort
    ]


def read_cohort(path: Path) -> list[Entry]:
    """Read cohort.csv, also after a spreadsheet has saved it."""
    names = list(Entry.model_fields)
    table = read_table(path, names[:1], names[1:], TableOptions({name: name for name in names}))
    cohort = []
    for line, row in table.rows:
        tidy = row | {"label": label_key(row["label"]), "split": row["split"].casefold()}
        mpp = {"mpp": table.number(line, "mpp", row["mpp"])} if row["mpp"] else {}
        cohort.append(parse_record(Entry, {k: v for k, v in tidy.items() if v} | mpp, f"{path}, line {line}"))
    check_split(cohort, path)
    return cohort


def write_cohort(path: Path, cohort: Sequence[Entry]) -> None:
    write_csv(path, list(Entry.model_fields), (entry.model_dump() for entry in cohort))
