"""Safe writes, locks and format versions: how anything reaches the disk and comes back."""

import csv
import gzip
import hashlib
import json
import os
import re
import shutil
import time
import tomllib
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import filelock
import platformdirs
from pydantic import BaseModel, ConfigDict, ValidationError

from napari_softmoe.core.errors import SoftMoEError, StorageError

FORMAT_VERSION = 1
"""The first version of every format, and what a file that states none has."""
MAX_RECORD_BYTES = 32 * 2**20
RESEARCH_USE = "Research use only; not a medical device."

# A spreadsheet runs a cell that starts like this. Leading apostrophes count too, so that escaping can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")
_UNSAFE_IN_NAME = re.compile(
    r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE
)
_URL = re.compile(r"(?:^|/)([a-z][a-z\d]+):/+(?:[^/]*@)?([^?]*)", re.IGNORECASE)
_RENAME_PAUSES_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns the content of a file into that of its format's next version."""


class Record(BaseModel):
    """An immutable value that is stored as JSON or TOML, and refuses keys it does not know.

    A record that is a whole file has a field ``format_version``, whose default is that format's present version.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    upgrades: ClassVar[Mapping[int, Upgrade]] = {}
    """The step from each version to the next. A version that only added keys with defaults needs none."""


R = TypeVar("R", bound=BaseModel)


def cache_folder(name: str) -> Path:
    """Return the folder for one kind of file that can be made again. ``NAPARI_SOFTMOE_CACHE`` moves them all."""
    return Path(os.environ.get("NAPARI_SOFTMOE_CACHE") or platformdirs.user_cache_dir("napari-softmoe")) / name


def data_folder(name: str) -> Path:
    """Return the folder for grades or regions that belong to no study. ``NAPARI_SOFTMOE_DATA`` moves it."""
    return Path(os.environ.get("NAPARI_SOFTMOE_DATA") or platformdirs.user_data_dir("napari-softmoe")) / name


def now() -> str:
    """Return the time in UTC, as ISO 8601."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def digest(*parts: object) -> str:
    """Hash values that JSON can hold, or that print the same in every run."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with reading(path), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_name(text: str) -> str:
    """Make a user's text one harmless file name on every system; ``urllib.parse.unquote`` undoes it."""
    return _UNSAFE_IN_NAME.sub(lambda match: f"%{ord(match[0]):02X}", text)


def refuse_url(path: Path, kind: type[SoftMoEError] = StorageError) -> None:
    """Say why a path that was not found is none. The message leaves out any password or token."""
    if found := _URL.search(path.as_posix()):
        remedy = "Download the file or mount its storage, and give its path on this computer."
        raise kind(f"{found[1]}://{found[2]}", "is a URL, which is not supported", remedy)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a failure to read ``path`` as a `StorageError`."""
    try:
        yield
    except OSError as error:
        refuse_url(path)
        raise StorageError(
            path, f"cannot be read ({error.strerror or error})", "Check the path and your permission to read it."
        ) from error
    except UnicodeDecodeError as error:
        raise StorageError(path, "is not UTF-8 text", "Save it as UTF-8.") from error


def read_start(path: Path, size: int) -> bytes:
    """Return up to ``size`` bytes of a file, unpacked if its name ends in ``.gz``."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opener(path, "rb") as stream:
        return stream.read(size)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Create the folder of ``path``, and report a failure to write there as a `StorageError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StorageError(
            path,
            f"cannot be written ({error.strerror or error})",
            "Check that the disk has room, that the folder is not read-only and that no other program has it open.",
        ) from error


def _rename(source: Path, target: Path) -> None:
    """On Windows a virus scanner holds a new file for a moment, so a refusal is final only if it lasts."""
    for pause_s in _RENAME_PAUSES_S:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause_s)
    source.replace(target)


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path``, whole and on disk, if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp{path.suffix}")
    with writing(path):
        try:
            yield scratch
            with scratch.open("rb+") as stream:
                os.fsync(stream.fileno())
            _rename(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.old")


def recover_folder(path: Path) -> None:
    """Put back a folder whose replacement was killed between its two renames."""
    if not path.exists() and _aside(path).is_dir():
        with writing(path):
            _rename(_aside(path), path)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of ``path`` if the block succeeds. For one writer at a time."""
    scratch = path.with_name(f".{path.name}.new")
    with writing(path):
        try:
            shutil.rmtree(scratch, ignore_errors=True)  # left by a killed run
            scratch.mkdir()
            yield scratch
            if path.exists():
                # A folder cannot be renamed over another.
                shutil.rmtree(_aside(path), ignore_errors=True)
                _rename(path, _aside(path))
            _rename(scratch, path)
            shutil.rmtree(_aside(path), ignore_errors=True)
        finally:
            recover_folder(path)
            shutil.rmtree(scratch, ignore_errors=True)


def require_new_folder(path: Path) -> None:
    """Refuse to replace what a user may still need."""
    with reading(path):
        if not path.name or (path.exists() and (path.is_file() or any(path.iterdir()))):
            raise StorageError(path, "already exists and is not empty", "Choose a new folder, or delete that one.")


def write_text(path: Path, text: str) -> None:
    """Replace a file with UTF-8 text."""
    with replacing_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


class BusyError(StorageError):
    """Another window or run holds the lock."""


@contextmanager
def locked(path: Path, *, wait_s: float = 0) -> Iterator[None]:
    """Be the only writer of ``path``. The system frees the lock when its process dies; -1 waits for ever."""
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)
    with writing(path):
        try:
            lock.acquire(timeout=wait_s)
        except filelock.Timeout:
            raise BusyError(
                path, "is in use by another window or run", "Close that one, or wait until it has finished."
            ) from None
    try:
        yield
    finally:
        lock.release()


class NewerFormatError(StorageError):
    """The file was written by a later release."""


def check_version(version: object, source: object, newest: int = FORMAT_VERSION) -> None:
    """Refuse what a later release has written. ``newest`` is the present version of that one format."""
    if isinstance(version, int) and version > newest:
        raise NewerFormatError(
            source,
            f"has format version {version}, and this release knows only up to {newest}",
            "Upgrade napari-softmoe.",
        )


def upgraded(kind: type[BaseModel], data: Any, source: object) -> Any:
    """Bring the content of a file up to the present version of its format."""
    if not isinstance(data, dict):
        return data
    if "format_version" not in kind.model_fields:
        check_version(data.get("format_version"), source)
        return data
    version = data.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version < FORMAT_VERSION:
        return data
    newest = kind.model_fields["format_version"].default
    check_version(version, source, newest)
    steps: Mapping[int, Upgrade] = getattr(kind, "upgrades", {})
    for earlier in range(version, newest):
        if earlier in steps:
            data = steps[earlier](data)
    return data | {"format_version": newest}


def parse_record(kind: type[R], data: Any, source: object) -> R:
    """Validate decoded JSON or TOML that came from ``source``, in any version of its format."""
    data = upgraded(kind, data, source)
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc'])) or 'content'}: {e['msg']}" for e in error.errors()[:5])
        raise StorageError(source, f"is not valid ({faults})", "Correct that, or restore the file.") from error


def read_document(path: Path) -> Any:
    """Decode a JSON or TOML file, as its suffix says."""
    with reading(path):
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise StorageError(path, f"is over the limit of {MAX_RECORD_BYTES >> 20} MB", "Choose the right file.")
        text = path.read_text(encoding="utf-8-sig")
    try:
        return tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StorageError(path, f"cannot be parsed ({error})", "Correct that, or restore the file.") from error


def read_record(kind: type[R], path: Path) -> R:
    """Read and validate a JSON or TOML file."""
    return parse_record(kind, read_document(path), path)


def write_record(path: Path, record: BaseModel) -> None:
    """Replace a JSON file."""
    write_text(path, record.model_dump_json(indent=1) + "\n")


def _escape_cell(value: object) -> object:
    formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if formula else value


def unescape_cell(text: str) -> str:
    """Take off the apostrophe that `write_csv` puts before text that looks like a formula."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Replace a CSV file. No cell of it runs as a formula in a spreadsheet."""
    with replacing_file(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(_escape_cell, columns))
        writer.writerows([_escape_cell(row.get(column)) for column in columns] for row in rows)
