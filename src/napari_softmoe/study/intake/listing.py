"""The slides that a label table lists, each matched with its file."""

import bisect
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.ids import is_rounded, patient_key, plain_id, without_zeros
from napari_softmoe.core.storage import refuse_url
from napari_softmoe.core.tables import Table
from napari_softmoe.slides.files import find_slides, slide_id, without_uuid
from napari_softmoe.study.cohort import COLUMNS, IN_THE_TABLE, Entry, exclusion, read_mpp, read_patient
from napari_softmoe.study.labels import EXCLUDE, label_key

BY_ITS_LABEL = f"{IN_THE_TABLE}label "
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("grayzone", "greyzone", ""), None),
}
_MADE_BY_A_STUDY = ("heatmaps", "models", "rounds", "reports")
_NEAR_SHOWN = 3


def _folded(name: str) -> str:
    """A Mac may store an accent apart from its letter, and most disks ignore letter case."""
    return unicodedata.normalize("NFC", name).casefold()


def _words(name: str) -> tuple[str, ...]:
    """Split a name into words and numbers, so that ``S-01 he`` and ``s1_HE`` come out the same."""
    return tuple(map(without_zeros, re.findall(r"\d+|[^\W\d_]+", _folded(name))))


@dataclass(frozen=True)
class Row:
    """One line of the table. ``folders`` are those that it gives before the file's name."""

    line: int
    folders: tuple[str, ...]
    entry: Entry

    @property
    def key(self) -> str:
        return _folded(slide_id(self.entry.slide))


@dataclass(frozen=True)
class TableSlide:
    """One slide: the rows that name it, and the files that they could mean."""

    rows: Sequence[Row]
    files: Sequence[Path]
    namesakes: Sequence[Path] = ()
    """Files of that name in other folders than the table says."""
    near: Sequence[Path] = ()
    """Files with nearly that name, if none has it."""

    @property
    def file(self) -> Path | None:
        return self.files[0] if len(self.files) == 1 else None

    @property
    def lines(self) -> str:
        return ", ".join(str(row.line) for row in self.rows)

    @property
    def entry(self) -> Entry:
        """What the rows say. One that excludes the slide outweighs the others."""
        return next((row for row in self.rows if row.entry.excluded), self.rows[0]).entry

    @property
    def plain_id(self) -> str:
        return slide_id(self.file.name if self.file else self.entry.slide)

    @property
    def id_with_folders(self) -> str:
        """An id that tells ``P1/HE.tif`` from ``P2/HE.tif``."""
        folders = (re.sub(r"[^\w.-]+", "", folder) for folder in self.rows[0].folders[-2:] if folder != "..")
        return "_".join([*filter(None, folders), self.plain_id]).lstrip(".")

    @property
    def is_respelt(self) -> bool:
        """Whether the table has the file's number in another form, such as 13 for 013."""
        return without_uuid(_folded(self.plain_id)) != without_uuid(self.rows[0].key)

    @property
    def disagreement(self) -> str:
        said = {(e.label, patient_key(e.patient), e.split, e.mpp) for e in (row.entry for row in self.rows)}
        return f"duplicated: lines {self.lines} disagree" if len(said) > 1 else ""

    @property
    def file_fault(self) -> str:
        if len(self.files) > 1:
            choices = " or ".join(f"{path.parent.name}/{path.name}" for path in self.files[:5])
            return f"duplicated: could be {choices}; write its folder and extension in the table"
        if self.files:
            return ""
        if self.namesakes:
            wanted = "/".join([*self.rows[0].folders, self.entry.slide])
            return f"missing: no such file as {wanted}; the one in {self.namesakes[0].parent.name} is another"
        if is_rounded(self.entry.slide):
            return "missing: a spreadsheet has rounded this id; format the column as text and fill it in again"
        if self.near:
            names = " or ".join(path.name for path in self.near)
            return f"missing: no such file, but there is {names}; if that is the slide, write its name in the table"
        return "missing: no such file"


def _entry_of_row(table: Table, line: int, row: Mapping[str, str], meanings: Mapping[str, str]) -> Entry:
    split = re.sub(r"[\W_]", "", row.get("split", "").casefold())
    if split not in _SPLITS:
        cause = f"the split '{row['split']}' is not known"
        raise StudyError(f"{table.path}, line {line}", cause, "Use train, validation or test.")
    meaning = meanings.get(label_key(row["label"]))
    reason = exclusion(row.get("excluded", "")) or (f"label {row['label']}" if meaning == EXCLUDE else "")
    patient = plain_id(read_patient(table, line, row.get("patient", "")))
    return Entry.model_validate(
        {
            "slide": row["slide"],
            "patient": patient if patient_key(patient) else "",
            "organ": row.get("organ", ""),
            "label": None if meaning == EXCLUDE else meaning,
            "split": None if meaning == "borderline" else _SPLITS[split],
            "mpp": read_mpp(table, line, row.get("mpp", "")),
            "excluded": reason and IN_THE_TABLE + reason.removeprefix(IN_THE_TABLE),
        }
    )


def read_rows(table: Table, meanings: Mapping[str, str]) -> list[Row]:
    """Read every line of the table. A line with no slide id gives an entry with none."""
    further = table.other_columns(COLUMNS)
    if tuple(table.headers[: len(COLUMNS)]) == COLUMNS:  # a cohort.csv, whose paths are not the user's own column
        further = {name: at for name, at in further.items() if at >= len(COLUMNS)}
    rows = []
    for line, texts in table.rows:
        *folders, name = re.split(r"[/\\]+", texts["slide"].rstrip("/\\"))
        entry = _entry_of_row(table, line, texts, meanings)
        entry = entry.model_copy(update={"slide": name, "other": tuple(table.texts(line, further).items())})
        rows.append(Row(line, tuple(folder for folder in folders if folder not in ("", ".")), entry))
    return rows


def _ends_with(parts: Sequence[str], ending: Sequence[str]) -> bool:
    tail = parts[max(0, len(parts) - len(ending)) :]
    return list(map(_folded, tail)) == list(map(_folded, ending))


def _near(name: str, files: Sequence[tuple[tuple[str, ...], Path]]) -> list[Path]:
    """Return the files whose words begin with a name's or, failing that, with which its words begin."""
    words = _words(name)
    for count in range(len(words), 0, -1):
        first = bisect.bisect_left(files, words[:count], key=lambda file: file[0])
        following = files[first : first + _NEAR_SHOWN]
        if found := [path for own, path in following if (own[:count] if count == len(words) else own) == words[:count]]:
            return found
    return []


class SlideFolder:
    """The slides below a folder, to be matched with the rows of a table."""

    def __init__(self, folder: Path, study: Path) -> None:
        if not folder.is_dir():
            refuse_url(folder, StudyError)
            raise StudyError(folder, "is not a folder", "Give the folder that holds the slides.")
        self._depth = len(Path(os.path.abspath(folder)).parts)
        outputs = [study / name for name in _MADE_BY_A_STUDY]
        self.files = [path for path in find_slides([folder]) if not any(map(path.resolve().is_relative_to, outputs))]
        self._by_id: dict[str, list[Path]] = {}
        self._by_number: dict[str, list[Path]] = {}
        self._by_barcode: dict[str, list[Path]] = {}
        self._by_words = sorted((_words(slide_id(path.name)), path) for path in self.files)
        for path in self.files:
            key = _folded(slide_id(path.name))
            self._by_id.setdefault(key, []).append(path)
            self._by_number.setdefault(without_zeros(key), []).append(path)
            self._by_barcode.setdefault(without_uuid(key), []).append(path)

    def match(self, rows: Sequence[Row]) -> list[TableSlide]:
        """Group the rows by the slide that they mean."""
        keys = {row.key for row in rows}
        named = {row.line: self._named(row, keys) for row in rows}
        placed = {row.line: self._in_folders(row, named[row.line]) for row in rows}
        # A table from another machine gives folders that mean nothing here, and then names alone decide.
        spellings = {(row.key, row.folders) for row in rows}
        folders_count = len(spellings) > len(keys) or any(row.folders and placed[row.line] for row in rows)
        groups: dict[object, list[Row]] = {}
        files = {}
        for row in rows:
            at_the_top = [path for path in named[row.line] if len(path.parts) == self._depth + 1]
            files[row.line] = placed[row.line] or ([] if folders_count else at_the_top)
            groups.setdefault(tuple(files[row.line]) or (row.key, row.folders), []).append(row)
        taken = {path for paths in named.values() for path in paths}
        free = [one for one in self._by_words if one[1] not in taken]
        return [
            TableSlide(group, files[group[0].line], named[group[0].line], _near(group[0].key, free))
            for group in groups.values()
        ]

    def _named(self, row: Row, listed: set[str]) -> list[Path]:
        """Return the files of a row's name; failing that, the unlisted one that it is the number or barcode of."""
        files = self._by_id.get(row.key) or self._by_id.get(plain_id(row.key), [])
        if not files:
            alike = self._by_number.get(plain_id(row.key)) or self._by_barcode.get(row.key, [])
            files = [path for path in alike if _folded(slide_id(path.name)) not in listed]
        return [path for path in files if _folded(path.name) == _folded(row.entry.slide)] or files

    def _in_folders(self, row: Row, files: Sequence[Path]) -> list[Path]:
        """Keep the files whose folders agree with the row's, as far as both go."""
        folders = [folder for folder in row.folders if folder != ".."]

        def agrees(path: Path) -> bool:
            below_the_top = path.parent.parts[self._depth :]
            return _ends_with(path.parent.parts, folders) or bool(below_the_top and _ends_with(folders, below_the_top))

        return list(filter(agrees, files))
