"""A rater's grades: one SQLite file, which is only ever appended to."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from pydantic import Field

from napari_softmoe.errors import StorageError
from napari_softmoe.storage import FORMAT_VERSION, Record, check_version, locked, now, parse_record
from napari_softmoe.study.study import folder_name

Grade = Literal["high", "moderate", "limited", "cannot_assess"]
Reason = Literal["", "compression", "artefact", "no_visible_lesion"]
RUBRIC: dict[str, str] = {
    "high": "Covers the tumour precisely; nothing nonspecific lights up.",
    "moderate": "The boundary is slightly shifted, or partly on tissue that is not tumour.",
    "limited": "Agrees poorly with the tumour.",
    "cannot_assess": "The slide does not allow a judgement.",
}
REASONS: dict[Reason, str] = {
    "compression": "compression or pleural thickening",
    "artefact": "staining artefact or air bubble",
    "no_visible_lesion": "no visible lesion",
}
SUFFIX = ".sqlite"


class GradeRecord(Record):
    """What a rater said of a case at one time. Without a ``grade``, it keeps only a comment or a flag."""

    rater: str
    case: str
    heatmap_hash: str
    grade: Grade | None
    reason: Reason = ""
    comment: str = ""
    flagged: bool = False
    blinded: bool = True
    display: str = "{}"
    """The display settings at that moment, as JSON."""
    seconds: float = 0.0
    time: str = Field(default_factory=now)


_COLUMNS = ", ".join(f'"{name}"' for name in GradeRecord.model_fields)
_CREATE = f"""
BEGIN;
CREATE TABLE grades (id INTEGER PRIMARY KEY, {_COLUMNS});
CREATE TRIGGER no_update BEFORE UPDATE ON grades BEGIN SELECT RAISE(ABORT, 'grades are only appended'); END;
CREATE TRIGGER no_delete BEFORE DELETE ON grades BEGIN SELECT RAISE(ABORT, 'grades are only appended'); END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@contextmanager
def _database(path: Path) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Yield a connection, and the file's format version: 0 if it is new."""
    try:
        with closing(sqlite3.connect(path, timeout=10)) as connection:
            # The default journal, not WAL, works on network drives. EXTRA also syncs the journal's removal.
            connection.execute("PRAGMA synchronous = EXTRA")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            check_version(version, path)
            yield connection, version
    except sqlite3.Error as error:
        remedy = "Check that the disk has room and that the folder is not read-only; restore the file if it is damaged."
        raise StorageError(path, f"cannot be used ({error})", remedy) from error


def read_grades(path: Path) -> list[GradeRecord]:
    """Return every record of a file, oldest first."""
    with _database(path) as (connection, version):
        rows = connection.execute(f"SELECT {_COLUMNS} FROM grades ORDER BY id").fetchall() if version else []
    return [parse_record(GradeRecord, dict(zip(GradeRecord.model_fields, row, strict=True)), path) for row in rows]


def grade_files(folder: Path) -> dict[str, Path]:
    """Return each rater's file in a folder."""
    return {unquote(path.stem): path for path in sorted(folder.glob(f"[!.]*{SUFFIX}"))}


def usual_spelling(rater: str, known: list[str]) -> str:
    """Return a name as it was first spelt: some disks ignore letter case, and so must we."""
    return next((name for name in known if name.casefold() == rater.strip().casefold()), rater.strip())


class GradeBook:
    """A rater's file, open for this one writer until `close`."""

    def __init__(self, folder: Path, rater: str) -> None:
        self.rater = usual_spelling(rater, list(grade_files(folder)))
        self.path = folder / f"{folder_name(self.rater)}{SUFFIX}"
        with ExitStack() as stack:
            stack.enter_context(locked(self.path))
            with _database(self.path) as (connection, version):
                if not version:
                    connection.executescript(_CREATE)
            self.latest = {record.case: record for record in read_grades(self.path)}
            self.close = stack.pop_all().close

    def append(self, record: GradeRecord) -> None:
        """Add a record. When this returns, it is on disk."""
        values = list(record.model_dump().values())
        with _database(self.path) as (connection, _), connection:
            connection.execute(f"INSERT INTO grades ({_COLUMNS}) VALUES ({', '.join('?' * len(values))})", values)
        self.latest[record.case] = record
