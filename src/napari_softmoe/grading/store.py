"""A rater's grades: one SQLite file, which is only ever appended to."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import Field

from napari_softmoe.core.errors import StorageError
from napari_softmoe.core.storage import Record, check_version, locked, now, parse_record
from napari_softmoe.study.folder import folder_name
from napari_softmoe.study.names import checked_name, distinct, name_key, original_of, usual_spelling

GradeName = Literal["high", "moderate", "limited", "rightly_empty", "cannot_assess"]
Reason = Literal["", "compression", "artefact", "no_visible_lesion"]
GivenIn = Literal["napari", "qupath", "link", "folder"]
RUBRIC: dict[str, str] = {
    "high": "Covers the tumour precisely; nothing nonspecific lights up.",
    "moderate": "The boundary is slightly shifted, or partly on tissue that is not tumour.",
    "limited": "Agrees poorly with the tumour.",
    "rightly_empty": "There is no tumour, and nothing lights up.",
    "cannot_assess": "The slide does not allow a judgement.",
}
REASONS: dict[Reason, str] = {
    "compression": "compression or pleural thickening",
    "artefact": "staining artefact or air bubble",
    "no_visible_lesion": "no visible lesion",
}
SHORT_REASONS = {"compression": "Compression", "artefact": "Artefact", "no_visible_lesion": "No lesion"}
GRADE_KEYS: dict[str, tuple[GradeName, Reason]] = {
    "1": ("high", ""),
    "2": ("moderate", ""),
    "3": ("limited", ""),
    **{str(key): ("limited", reason) for key, reason in enumerate(REASONS, 4)},
    "7": ("rightly_empty", ""),
    "0": ("cannot_assess", ""),
}
SUFFIX = ".sqlite"
GRADES_VERSION = 3
_WAIT_S = 10


def grade_words(grade: str) -> str:
    return grade.replace("_", " ").capitalize()


class GradeRecord(Record):
    """What a rater said of a case at one time. Without a ``grade``, it keeps only a comment or a flag."""

    rater: str
    case: str
    heatmap_hash: str
    grade: GradeName | None
    reason: Reason = ""
    comment: str = ""
    flagged: bool = False
    blinded: bool = True
    display: str = "{}"
    """The display settings at that moment, as JSON."""
    seconds: float = 0.0
    time: str = Field(default_factory=now)
    given_in: GivenIn = "napari"
    request_id: str = ""
    """Chosen by the sender, so that what is sent twice is saved once."""


_ONLY_APPENDED = "grades are only appended"
_COLUMNS = [f'"{name}"' for name in GradeRecord.model_fields]
_SCHEMA = (
    f"CREATE TABLE IF NOT EXISTS grades (id INTEGER PRIMARY KEY, {', '.join(_COLUMNS)})",
    'CREATE TABLE IF NOT EXISTS showings (id INTEGER PRIMARY KEY, "case", "time")',
    *(
        f"CREATE TRIGGER IF NOT EXISTS no_{change} BEFORE {change} ON grades "
        f"BEGIN SELECT RAISE(ABORT, '{_ONLY_APPENDED}'); END"
        for change in ("update", "delete")
    ),
    f"PRAGMA user_version = {GRADES_VERSION}",
)
_NEW_IN_VERSION_3 = ("given_in", "request_id")


@contextmanager
def _database(path: Path) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Yield a connection, and the file's format version: 0 if it is new."""
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_S)) as connection:
            # The default journal, not WAL, works on network drives. EXTRA also syncs the journal's removal.
            connection.execute("PRAGMA synchronous = EXTRA")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            check_version(version, path, GRADES_VERSION)
            yield connection, version
    except sqlite3.Error as error:
        remedy = "Check that the disk has room and that the folder is not read-only; restore the file if it is damaged."
        raise StorageError(path, f"cannot be used ({error})", remedy) from error


def _bring_up_to_date(path: Path) -> None:
    with _database(path) as (connection, version):
        if version < GRADES_VERSION:
            added = [f"ALTER TABLE grades ADD COLUMN {name}" for name in _NEW_IN_VERSION_3 if version]
            connection.executescript(";".join(["BEGIN", *_SCHEMA, *added, "COMMIT"]))


def _upgraded(row: sqlite3.Row) -> dict[str, Any]:
    """Before version 3, only its display settings told a grade from QuPath from one that was given in napari."""
    values = dict(row)
    del values["id"]
    if values.get("given_in") is None:
        values |= {"given_in": "qupath" if '"QuPath"' in str(values["display"]) else "napari", "request_id": ""}
    return values


def read_grades(path: Path) -> list[GradeRecord]:
    """Return every record of a file, oldest first."""
    with _database(path) as (connection, version):
        connection.row_factory = sqlite3.Row
        rows = connection.execute("SELECT * FROM grades ORDER BY id").fetchall() if version else []
    return [parse_record(GradeRecord, _upgraded(row), path) for row in rows]


def _last_row(path: Path) -> object:
    with _database(path) as (connection, version):
        return version and connection.execute("SELECT id, time FROM grades ORDER BY id DESC LIMIT 1").fetchone()


def _read_showings(path: Path) -> list[str]:
    with _database(path) as (connection, _):
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'showings'").fetchone():
            return []
        return [case for (case,) in connection.execute('SELECT "case" FROM showings ORDER BY id')]


def grade_files(folder: Path) -> dict[str, Path]:
    """Return the files in a folder by their names. Whose grades they hold is said inside them."""
    return {unquote(path.stem): path for path in sorted(folder.glob(f"[!.]*{SUFFIX}"))}


def raters_in(folder: Path) -> list[str]:
    """List who has a file in a folder, without opening any."""
    names = list(grade_files(folder))
    return distinct(name for name in names if not original_of(name, names))


def _files_of(folder: Path, rater: str) -> list[Path]:
    """Return the files that may hold a rater's grades. A copy's name has the original's in it."""
    return [path for name, path in grade_files(folder).items() if name_key(rater) in name_key(name)]


def merged_grades(paths: Iterable[Path]) -> list[GradeRecord]:
    """Return the records of several files once each, oldest first, with one spelling for each rater.

    A copy of a file therefore adds only what was graded in it alone, and never undoes a later grade.
    """
    given_at: dict[GradeRecord, tuple[str, int]] = {}
    for path in paths:
        latest = ""
        for line, record in enumerate(read_grades(path)):
            # Within a file the order of the lines holds, even if the clock was put back between two.
            latest = max(latest, record.time)
            given_at[record] = latest, line
    records = sorted(given_at, key=given_at.__getitem__)
    raters = distinct(record.rater for record in records)
    spellings = {name: usual_spelling(name, raters) for name in {record.rater for record in records}}
    return [record.model_copy(update={"rater": spellings[record.rater]}) for record in records]


def latest_records(records: Iterable[GradeRecord]) -> dict[tuple[str, str], GradeRecord]:
    """Return the last record of each rater and case. A blinded grade never gives way to one that was not."""
    last: dict[tuple[str, str], GradeRecord] = {}
    for record in records:
        earlier = last.get((record.rater, record.case))
        if not (earlier and earlier.grade and earlier.blinded and not record.blinded):
            last[record.rater, record.case] = record
    return last


def _own_grades(folder: Path, rater: str) -> list[GradeRecord]:
    records = merged_grades(_files_of(folder, rater))
    return [record for record in records if name_key(record.rater) == name_key(rater)]


def cases_shown(folder: Path, rater: str) -> list[str]:
    """List the cases whose heatmap a rater has had on screen, graded or not. The one seen last comes last."""
    files = grade_files(folder)
    own = [path for name, path in files.items() if name_key(name) == name_key(rater) or original_of(name, [rater])]
    graded = [record.case for record in _own_grades(folder, rater)]
    shown = [case for path in own for case in _read_showings(path)]
    return list(dict.fromkeys(reversed(graded + shown)))[::-1]


class GradeBook:
    """A rater's file, and what it held when it was last read. Any number of programs may have it open."""

    def __init__(self, folder: Path, rater: str) -> None:
        self.rater = checked_name(rater, raters_in(folder))
        self.path = folder / f"{folder_name(self.rater)}{SUFFIX}"
        self.history: dict[str, list[GradeRecord]] = {}
        """The records of each case, oldest first."""
        self.latest: dict[str, GradeRecord] = {}
        self.requests: dict[str, GradeRecord] = {}
        self._last_rows: dict[Path, object] = {}
        self.refresh()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, and catch up with what they have written."""
        with locked(self.path, wait_s=_WAIT_S):
            _bring_up_to_date(self.path)
            last_rows = {path: _last_row(path) for path in _files_of(self.path.parent, self.rater)}
            if last_rows != self._last_rows:
                self._read()
                self._last_rows = last_rows
            yield

    def _read(self) -> None:
        own = _own_grades(self.path.parent, self.rater)
        history: dict[str, list[GradeRecord]] = {}
        for record in own:
            history.setdefault(record.case, []).append(record)
        self.history = history
        self.latest = {record.case: record for record in latest_records(own).values()}
        self.requests = {record.request_id: record for record in own if record.request_id}

    def refresh(self) -> None:
        """Catch up with what other programs have written."""
        with self.locked():
            pass

    def append(self, record: GradeRecord) -> None:
        """Add a record, inside `locked`. When this returns, it is on disk."""
        insert = f"INSERT INTO grades ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
        with _database(self.path) as (connection, _), connection:
            row = connection.execute(insert, list(record.model_dump().values())).lastrowid
        self._last_rows[self.path] = row, record.time
        self.history.setdefault(record.case, []).append(record)
        self.latest = self.latest | {record.case: record}
        self.requests[record.request_id] = record

    def note_showing(self, *cases: str) -> None:
        """Record that these cases' heatmaps are about to be shown."""
        with self.locked(), _database(self.path) as (connection, _), connection:
            connection.executemany('INSERT INTO showings ("case", "time") VALUES (?, ?)', [(c, now()) for c in cases])
