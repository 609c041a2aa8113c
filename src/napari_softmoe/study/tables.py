"""Spreadsheets as people save them, read as text: ``007``, ``1e5`` and ``NA`` stay what they are."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from napari_softmoe.errors import StudyError, UsageError
from napari_softmoe.storage import reading, unescape_cell

MAX_TABLE_BYTES = 100 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 1000
NO_NUMBER = ("", "na", "n/a", "nan", "none")
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t|"

HEADERS = {
    "slide": "slide slideid slidename slideno slidenumber wsi wsiid 切片 切片号 切片编号 filename file slidefile "
    "image imageid imagename id",
    "patient": "patient patientid patientno patientnumber subject subjectid 患者 患者编号 病人 caseid case casenumber "
    "病例号",
    "label": "label slidelabel labels 标签 diagnosis 诊断 class groundtruth truth category",
    "organ": "organ organgroup 器官 部位 tissue tissuetype",
    "split": "split partition subset set",
    "mpp": "mpp micronsperpixel umperpixel μmperpixel",
    "excluded": "excluded exclude exclusion exclusionreason",
    "score": "score slidescore probability prob",
}
"""For each role that a column can have, the headers that mean it, the surest first."""

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class TableOptions:
    """What a user can say about a table. ``columns`` maps a role to a header, or to a number from 1."""

    columns: Mapping[str, str] = field(default_factory=dict)
    header: bool = True
    encoding: str = "utf-8-sig"
    sheet: str | None = None


@dataclass(frozen=True)
class Table:
    """The rows below the header, each with its line number and a text for every role that has a column."""

    path: Path
    headers: list[str]
    columns: dict[str, int]
    rows: list[tuple[int, dict[str, str]]]

    def number(self, line: int, role: str, text: str) -> float:
        """Read a cell as a finite number, with a decimal point or comma."""
        plain = unicodedata.normalize("NFKC", text).replace(",", ".")
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", plain):
            return float(plain)
        raise StudyError(f"{self.path}, line {line}", f"the {role} '{text}' is not a number", "Correct that cell.")


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        # Excel keeps 007 as the number 7 with the format 000.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _tidy(path: Path, rows: Iterator[Line]) -> Iterator[Line]:
    for line, cells in rows:
        texts = [unescape_cell(cell.strip().strip("\ufeff\u200b")) for cell in cells[:MAX_COLUMNS]]
        if any(texts):
            if line > MAX_ROWS:
                raise StudyError(path, f"has over {MAX_ROWS:,} rows, the limit", "Choose the right file.")
            yield line, texts


def _sheets(path: Path, sheet: str | None) -> Iterator[Iterator[Line]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise StudyError(path, f"unpacks to over {MAX_TABLE_BYTES >> 20} MB, the limit", "Save the labels as CSV.")
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    if sheet is not None and sheet not in book.sheetnames:
        raise StudyError(path, f"has no sheet '{sheet}'", f"Choose from {', '.join(book.sheetnames)}.")
    for page in [book[sheet]] if sheet else book.worksheets:
        page.reset_dimensions()  # some programs state a wrong size, which would cut rows off
        yield ((line, [_cell_text(cell) for cell in row[:MAX_COLUMNS]]) for line, row in enumerate(page.rows, 1))


def _separated(path: Path, encoding: str) -> Iterator[Iterator[Line]]:
    try:
        text = path.read_text(encoding=encoding)
    except LookupError as error:
        raise UsageError(f"encoding '{encoding}'", "is not known", "Try utf-8, utf-16, gb18030 or cp1252.") from error
    except UnicodeError as error:
        raise StudyError(
            path,
            f"is not text in the encoding {encoding.removesuffix('-sig')}",
            "Save it as 'CSV UTF-8' or xlsx, or name its encoding: --encoding gb18030, cp1252 or utf-16.",
        ) from error
    # The separator is the one that stands on most of the first lines.
    start = text[:100_000].splitlines()[: 2 * _HEADER_SEARCH_ROWS]
    for separator in sorted(_SEPARATORS, key=lambda mark: -sum(mark in line for line in start)):
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        yield _checked_lines(path, reader)


def _checked_lines(path: Path, reader: Any) -> Iterator[Line]:
    line = 1
    for cells in reader:
        # An unclosed quote swallows the rows after it into one cell.
        if any(
            part.count(reader.dialect.delimiter) >= max(1, len(cells) - 1)
            for c in cells
            for part in c.split("\n")[1:-1]
        ):
            raise StudyError(f"{path}, line {line}", "has a quotation mark that is never closed", "Remove or close it.")
        yield line, cells
        line = reader.line_num + 1


def _match(path: Path, cells: list[str], roles: Sequence[str], named: Mapping[str, str]) -> dict[str, int]:
    plain = [_plain(cell) for cell in cells]
    columns: dict[str, int] = {}
    for role in sorted(roles, key=lambda role: role not in named):
        names = [_plain(named[role])] if role in named else HEADERS.get(role, _plain(role)).split()
        free = [text if role in named or at not in columns.values() else "" for at, text in enumerate(plain)]
        if name := next((name for name in names if name and name in free), None):
            if free.count(name) > 1 and len(set(plain) & {n for r in roles for n in HEADERS.get(r, r).split()}) > 1:
                cause = f"has more than one column called '{cells[free.index(name)]}'"
                raise StudyError(path, cause, f"Rename one, or give its number: --{role}-column N.")
            columns[role] = free.index(name)
        elif named.get(role, "").isdecimal() and 0 < int(named[role]) <= len(cells):
            columns[role] = int(named[role]) - 1
    if "slide" in roles and "slide" not in columns and "slide" not in named and "patient" in columns:
        columns["slide"] = columns["patient"]  # one slide per case, named after it
    return columns


def _locate(
    path: Path, lines: Iterator[Line], required: Sequence[str], roles: Sequence[str], options: TableOptions
) -> Table | list[str]:
    """Return the table, or failing that the row that looks most like its header."""
    start = list(islice(lines, _HEADER_SEARCH_ROWS))
    named = dict(options.columns)
    if not options.header:
        named = {role: str(number) for number, role in enumerate(required, 1)} | named
    closest: tuple[int, int, list[str]] = (0, 0, [])
    for at, (_, cells) in enumerate(start):
        titles = cells if options.header else [f"column {number}" for number in range(1, len(cells) + 1)]
        columns = _match(path, titles, roles, named)
        if all(role in columns and cells[columns[role]] for role in required) and set(named) <= set(columns):
            body = (
                row
                for part in (start[at + options.header :], lines)
                for row in part
                if not options.header or row[1] != cells
            )
            rows = [(line, {r: row[c] if c < len(row) else "" for r, c in columns.items()}) for line, row in body]
            return Table(path, titles, columns, rows)
        closest = max(closest, (len(columns), sum(map(bool, cells)), cells), key=lambda found: found[:2])
    return closest[2]


class NoHeaderError(StudyError):
    """The columns could not be told apart. ``headers`` is the row that came closest, with the ``columns`` found."""

    headers: Sequence[str]
    columns: dict[str, int]


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], options: TableOptions | None = None
) -> Table:
    """Read CSV, TSV or xlsx, and find the column for each role."""
    options = options or TableOptions()
    attempts: list[list[str]] = []
    with reading(path):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise StudyError(path, f"is over the limit of {MAX_TABLE_BYTES >> 20} MB", "Choose the right file.")
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise StudyError(path, "is in a format that cannot be read", "Save it as xlsx or CSV.")
        excel = path.suffix.lower() in (".xlsx", ".xlsm")
        try:
            for lines in _sheets(path, options.sheet) if excel else _separated(path, options.encoding):
                found = _locate(path, _tidy(path, lines), required, [*required, *optional], options)
                if isinstance(found, Table):
                    if not found.rows:
                        raise StudyError(path, "has a header but no rows", "Choose the right file.")
                    return found
                attempts.append(found)
        except (csv.Error, zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
            raise StudyError(path, f"is not a readable table ({error})", "Save it again as xlsx or CSV.") from error
    headers = max(attempts, key=len, default=[])
    if not headers:
        raise StudyError(path, "is empty", "Choose the right file.")
    have = _match(path, headers, [*required, *optional], options.columns)
    missing = [role for role in dict.fromkeys([*required, *options.columns]) if role not in have] or list(required)
    failure = NoHeaderError(
        path,
        f"has no header that names the {' and '.join(missing)} column; the closest row is: {', '.join(headers)[:200]}",
        f"Name it with --{missing[0]}-column, or add --no-header if the table has no header.",
    )
    failure.headers, failure.columns = headers, have
    raise failure
