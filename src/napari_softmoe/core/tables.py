"""Spreadsheets as people save them, read as text: ``007``, ``1e5`` and ``NA`` stay what they are."""

import csv
import io
import math
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import Need, StudyError, UsageError
from napari_softmoe.core.ids import NO_VALUE
from napari_softmoe.core.storage import reading, unescape_cell
from napari_softmoe.core.worksheets import Line, read_sheets

MAX_TABLE_BYTES = 100 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 1000
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)

HEADERS = {
    "slide": "slide slideid slidename slideno slidenumber wsi wsiid 切片 切片号 切片编号 filename file slidefile "
    "image imageid imagename id",
    "patient": "patient patientid patientno patientnumber mrn medicalrecordnumber ptid patientname subject subjectid "
    "患者 患者编号 病人 病人编号 caseid case casenumber 病例号",
    "label": "label slidelabel labels 标签 diagnosis 诊断 class groundtruth truth category",
    "organ": "organ organgroup 器官 部位 tissue tissuetype",
    "split": "split partition subset set",
    "mpp": "mpp micronsperpixel umperpixel μmperpixel",
    "excluded": "excluded exclude exclusion exclusionreason",
    "score": "score slidescore probability prob",
}
"""For each role that a column can have, the headers that mean it, the surest first."""


@dataclass(frozen=True)
class TableOptions:
    """What a user can say about a table. ``columns`` maps a role to a header, or to a number from 1."""

    columns: Mapping[str, str] = field(default_factory=dict)
    header: bool = True
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    usual: Mapping[str, str] = field(default_factory=lambda: HEADERS)
    """For each role, the headers that mean it."""


@dataclass(frozen=True)
class Table:
    """The rows below the header, each with its line number and a text for every role that has a column.

    ``cells`` holds each line whole. ``remarks`` say what the user should know about how the file was read.
    """

    path: Path
    headers: list[str]
    columns: dict[str, int]
    rows: list[tuple[int, dict[str, str]]]
    cells: Mapping[int, list[str]] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()

    def other_columns(self, reserved: Sequence[str] = ()) -> dict[str, int]:
        """Return the columns that have no role, each under a name that no other has and that is not ``reserved``."""
        filled = {at for cells in self.cells.values() for at, text in enumerate(cells) if text}
        titled = {at for at, title in enumerate(self.headers) if title}
        taken = {plain_header(name) for name in reserved}
        others = {}
        for at in sorted((filled | titled) - set(self.columns.values())):
            name = self.headers[at] if at in titled else f"column {at + 1}"
            while (plain_header(name) or name) in taken:
                name = f"{name} (column {at + 1})"
            taken.add(plain_header(name) or name)
            others[name] = at
        return others

    def texts(self, line: int, columns: Mapping[str, int]) -> dict[str, str]:
        """Return the cells of a line in the given columns."""
        return _pick(self.cells[line], columns)

    def number(self, line: int, role: str, text: str) -> float:
        """Read a cell as a number, or name the cell that is none."""
        if (number := parse_number(text)) is not None:
            return number
        raise StudyError(f"{self.path}, line {line}", f"the {role} '{text}' is not a number", "Correct that cell.")

    def optional_number(self, line: int, role: str, text: str) -> float | None:
        """Read a cell as a number, unless it says that there is none."""
        return None if text.casefold() in NO_VALUE else self.number(line, role, text)


def parse_number(text: str) -> float | None:
    """Return the finite number in a text with a decimal point or comma, or None."""
    plain = unicodedata.normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    number = float(plain) if _NUMBER.fullmatch(plain) else math.nan
    return number if math.isfinite(number) else None


def plain_header(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def _pick(cells: list[str], columns: Mapping[str, int]) -> dict[str, str]:
    return {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}


def _tidy(path: Path, rows: Iterator[Line]) -> Iterator[Line]:
    for line, cells in rows:
        texts = [unescape_cell(cell.strip().strip("\ufeff\u200b")) for cell in cells[:MAX_COLUMNS]]
        if any(texts):
            if line > MAX_ROWS:
                raise StudyError(path, f"has over {MAX_ROWS:,} rows, the limit", "Choose the right file.")
            yield line, texts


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
            Need.ENCODING,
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
        inner_lines = (part for cell in cells for part in cell.split("\n")[1:-1])
        if any(part.count(reader.dialect.delimiter) >= max(1, len(cells) - 1) for part in inner_lines):
            raise StudyError(f"{path}, line {line}", "has a quotation mark that is never closed", "Remove or close it.")
        yield line, cells
        line = reader.line_num + 1


def _match(path: Path, cells: list[str], roles: Sequence[str], options: TableOptions) -> dict[str, int]:
    named, usual = options.columns, options.usual
    plain = [plain_header(cell) for cell in cells]
    columns: dict[str, int] = {}
    for role in sorted(roles, key=lambda role: role not in named):
        names = [plain_header(named[role])] if role in named else usual.get(role, plain_header(role)).split()
        free = [text if role in named or at not in columns.values() else "" for at, text in enumerate(plain)]
        name = next((name for name in names if name and name in free), None)
        if name:
            known = {header for other in roles for header in usual.get(other, other).split()}
            is_header_row = len(set(plain) & known) > 1
            if free.count(name) > 1 and is_header_row:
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
        columns = _match(path, titles, roles, replace(options, columns=named))
        if all(role in columns and cells[columns[role]] for role in required) and set(named) <= set(columns):
            below = chain(start[at + 1 :] if options.header else start[at:], lines)
            # A header comes again where tables were joined, or where its cells are merged over two rows.
            header = _pick(cells, {role: columns[role] for role in required}) if options.header else None
            body = {line: row for line, row in below if not header or not _repeats(row, header, columns)}
            return Table(path, titles, columns, [(line, _pick(row, columns)) for line, row in body.items()], body)
        closest = max(closest, (len(columns), sum(map(bool, cells)), cells), key=lambda found: found[:2])
    return closest[2]


def _repeats(row: list[str], header: Mapping[str, str], columns: Mapping[str, int]) -> bool:
    return header.items() <= _pick(row, columns).items()


class NoHeaderError(StudyError):
    """The columns could not be told apart. ``headers`` is the row that came closest, with the ``columns`` found."""

    headers: Sequence[str]
    columns: dict[str, int]


def _locate_in_text(
    path: Path, required: Sequence[str], roles: Sequence[str], options: TableOptions
) -> Table | list[str]:
    closest: list[str] = []
    for lines in _separated(path, options.encoding):
        found = _locate(path, _tidy(path, lines), required, roles, options)
        if isinstance(found, Table):
            return found
        closest = max(closest, found, key=len)
    return closest


def _locate_in_book(
    path: Path, required: Sequence[str], roles: Sequence[str], options: TableOptions
) -> Table | list[str]:
    """Read the sheet that was named, or else the first visible one that fits, and say what was passed over."""
    sheets = read_sheets(path, MAX_TABLE_BYTES, MAX_COLUMNS)
    names = [sheet.name for sheet in sheets]
    if options.sheet is not None and options.sheet not in names:
        raise StudyError(path, f"has no sheet '{options.sheet}'", f"Choose from {', '.join(names)}.")
    table: Table | None = None
    closest: list[str] = []
    passed_over = []
    for sheet in sheets:
        lines = _tidy(path, sheet.lines)
        wanted = sheet.name == options.sheet if options.sheet else not sheet.hidden
        found = _locate(path, lines, required, roles, options) if wanted and not table else next(lines, (0, []))[1]
        if isinstance(found, Table) and found.rows:
            table = replace(found, remarks=(f"Read the sheet '{sheet.name}'.",) if len(sheets) > 1 else ())
        elif isinstance(found, list) and found:
            closest = max(closest, found, key=len) if wanted else closest
            passed_over.append(f"The {'hidden ' * sheet.hidden}sheet '{sheet.name}' has data too, and was not read.")
        elif isinstance(found, Table):
            passed_over.append(f"The sheet '{sheet.name}' has a header but no rows.")
    if table and passed_over:
        return replace(table, remarks=(*table.remarks, *passed_over, "To read another sheet, give --sheet NAME."))
    if not table and not closest and passed_over:
        raise StudyError(path, "has no rows to read", f"{' '.join(passed_over)} Name a sheet with --sheet.")
    return table or closest


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], options: TableOptions | None = None
) -> Table:
    """Read CSV, TSV or xlsx, and find the column for each role."""
    options = options or TableOptions()
    roles = [*required, *optional]
    with reading(path):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise StudyError(path, f"is over the limit of {MAX_TABLE_BYTES >> 20} MB", "Choose the right file.")
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise StudyError(path, "is in a format that cannot be read", "Save it as xlsx or CSV.")
        locate = _locate_in_book if path.suffix.lower() in (".xlsx", ".xlsm") else _locate_in_text
        try:
            found = locate(path, required, roles, options)
        except (csv.Error, zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
            raise StudyError(path, f"is not a readable table ({error})", "Save it again as xlsx or CSV.") from error
    if not found:
        raise StudyError(path, "is empty", "Choose the right file.")
    if not isinstance(found, Table):
        raise _no_header(path, found, required, roles, options)
    if not found.rows:
        raise StudyError(path, "has a header but no rows", "Choose the right file.")
    return found


def _no_header(
    path: Path, headers: list[str], required: Sequence[str], roles: Sequence[str], options: TableOptions
) -> NoHeaderError:
    have = _match(path, headers, roles, options)
    missing = [role for role in dict.fromkeys([*required, *options.columns]) if role not in have] or list(required)
    failure = NoHeaderError(
        path,
        f"has no header that names the {' and '.join(missing)} column; the closest row is: {', '.join(headers)[:200]}",
        f"Name it with --{missing[0]}-column, or add --no-header if the table has no header.",
        Need.COLUMNS,
    )
    failure.headers = headers
    failure.columns = have
    return failure
