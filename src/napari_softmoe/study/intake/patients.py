"""Signs that slides share a patient, in a table that names none. No list of headers is complete, so we ask."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from napari_softmoe.core.errors import Need, StudyError
from napari_softmoe.core.ids import patient_key
from napari_softmoe.core.tables import plain_header
from napari_softmoe.study.cohort import SHARES, Split
from napari_softmoe.study.intake.listing import TableSlide

PatientsFrom = Literal["names", "folders", "unrelated"]
_BARCODE = re.compile(r"TCGA-\w\w-\w{4}", re.IGNORECASE)
_PART = re.compile(r"\d+|[^\W\d_]+")
_MOST_PARTS = 8
_FEW_KINDS = 8
_FEW_SLIDES = 4
_MANY_SLIDES = 40
_NO_PATIENTS = re.compile(
    r"age(at\w+|years)?|sex|gender|site|cent(re|er)|hospital|lab|scanner|stain|grade|stage|subtype|magnification"
    r"|source|extent|year|notes?|comments?|remarks?|年龄|性别|备注"
)
"""Headers that surely name no patient. Any other column that groups slides as patients would gets the question."""
_ONE_SPLIT = [{split} for split in (*SHARES, "gray_zone")]


@dataclass(frozen=True)
class Grouping:
    """One way to tell patients: each row's patient, in words what does so, and the option that says so."""

    patients: list[str]
    source: str
    option: str

    @property
    def groups(self) -> dict[str, list[int]]:
        """The rows of each patient."""
        rows: dict[str, list[int]] = {}
        for row, patient in enumerate(self.patients):
            rows.setdefault(patient_key(patient), []).append(row)
        rows.pop("", None)
        return rows

    @property
    def is_plausible(self) -> bool:
        """Patients are many, or have few slides each. Sites and scanners are few, and have many."""
        sizes = [len(rows) for rows in self.groups.values()]
        count, slides = len(sizes), sum(sizes)
        if not 2 < count < slides or max(sizes) > max(_MANY_SLIDES, slides / 2):
            return False
        return count >= min(_FEW_KINDS, slides**0.5) or slides <= _FEW_SLIDES * count


def name_start(name: str, parts: int) -> str:
    """Return the patient in a TCGA barcode, or else a name up to its so manieth number."""
    barcode = _BARCODE.match(name)
    if barcode:
        return barcode[0].upper()
    numbers = [part for part in _PART.finditer(name) if part[0].isdecimal()]
    return name[: numbers[parts - 1].end()] if len(numbers) >= parts else name


def _by_names(names: Sequence[str], parts: int) -> Grouping:
    return Grouping([name_start(name, parts) for name in names], "the start of the slides' names", "--patients names")


def name_parts(names: Sequence[str]) -> int | None:
    """Return how many numbers of a name tell its patient: the fewest that group slides as patients would."""
    groupings = ((parts, _by_names(names, parts)) for parts in range(1, _MOST_PARTS))
    plausible = (parts for parts, grouping in groupings if grouping.is_plausible and grouping.patients != list(names))
    has_barcodes = any(map(_BARCODE.match, names))
    return next(plausible, 1 if has_barcodes else None)


def _names(slides: Sequence[TableSlide]) -> list[str]:
    return [listed.plain_id for listed in slides]


def _folders(slides: Sequence[TableSlide]) -> Grouping:
    folders = [listed.file.parent.name if listed.file else "" for listed in slides]
    return Grouping(folders, "the folders that the slides lie in", "--patients folders")


def _groupings(slides: Sequence[TableSlide]) -> Iterator[Grouping]:
    columns = [dict(listed.entry.other) for listed in slides]
    for header in dict.fromkeys(header for own in columns for header in own):
        grouping = Grouping(
            [own.get(header, "") for own in columns], f"the column '{header}'", f'--patient-column "{header}"'
        )
        if grouping.is_plausible and not _NO_PATIENTS.fullmatch(plain_header(header)):
            yield grouping
    parts = name_parts(_names(slides))
    if parts:
        yield _by_names(_names(slides), parts)
    if _folders(slides).is_plausible:
        yield _folders(slides)


def refuse_hidden_patients(table: Path, slides: Sequence[TableSlide], splits: Sequence[Split | None]) -> None:
    """Ask before slides that may be one patient's can land in different splits. ``splits`` are those already set."""
    doubts = []
    for grouping in _groupings(slides):
        at_risk = (
            rows
            for rows in grouping.groups.values()
            if len(rows) > 1 and {splits[row] for row in rows} not in _ONE_SPLIT
        )
        rows = next(at_risk, None)
        if rows:
            example = f"{slides[rows[0]].plain_id} and {slides[rows[1]].plain_id} share '{grouping.patients[rows[0]]}'"
            doubts.append((f"{grouping.source} ({example})", grouping.option))
    if doubts:
        raise StudyError(
            table,
            f"has no patient column, but slides may belong together by {', or by '.join(doubt for doubt, _ in doubts)}",
            f"If that is the patient, add {' or '.join(option for _, option in doubts)}. "
            "If every slide is from another patient, add --patients unrelated.",
            Need.PATIENTS,
        )


def answer_to_keep(answer: PatientsFrom, table: Path, slides: Sequence[TableSlide]) -> str:
    """Return an answer as the study keeps it, so that later slides get their patients in the same way."""
    if answer != "names":
        return answer
    parts = name_parts(_names(slides))
    if parts is None:
        raise StudyError(
            table,
            "has no slides whose names begin alike",
            "Add a patient column, or give --patients unrelated.",
            Need.PATIENTS,
        )
    return f"names:{parts}"


def with_patients(slides: Sequence[TableSlide], kept_answer: str) -> list[TableSlide]:
    """Give the slides their patients, as the user has answered."""
    source, _, parts = kept_answer.partition(":")
    if source not in ("names", "folders"):
        return list(slides)
    grouping = _by_names(_names(slides), int(parts)) if source == "names" else _folders(slides)
    return [
        replace(
            listed, rows=[replace(row, entry=row.entry.model_copy(update={"patient": patient})) for row in listed.rows]
        )
        for listed, patient in zip(slides, grouping.patients, strict=True)
    ]
