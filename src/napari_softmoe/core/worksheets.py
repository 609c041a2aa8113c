"""The sheets of an xlsx file, as the text that Excel shows."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import StudyError

Line = tuple[int, list[str]]
_EXACT_DIGITS = 15
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)""")


@dataclass(frozen=True)
class Worksheet:
    """One sheet. Its lines are read when they are asked for."""

    name: str
    hidden: bool
    lines: Iterator[Line]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        if abs(value) >= 10**_EXACT_DIGITS:
            return f"{value:.{_EXACT_DIGITS - 1}E}"  # Excel has dropped the digits after these
        # Excel keeps 007 as the number 7 with the format 000.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _merged_downwards(xml: bytes) -> dict[int, dict[int, int]]:
    """Return the last line of each merged cell, by its first line and its column from 0."""
    from openpyxl.utils import column_index_from_string

    spans: dict[int, dict[int, int]] = {}
    for letters, first, last in _MERGED.findall(xml):
        spans.setdefault(int(first), {})[column_index_from_string(letters.decode()) - 1] = int(last)
    return spans


def _lines(page: Any, content: bytes, max_columns: int) -> Iterator[Line]:
    """Yield a sheet's rows, with a merged cell's value on each row that it spans."""
    # Only openpyxl's full mode lists merged cells, and that makes an object of every cell that they cover.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        spans = _merged_downwards(archive.read(page._worksheet_path))
    page.reset_dimensions()  # some programs state a wrong size, which would cut rows off
    running: dict[int, tuple[int, str]] = {}
    for line, row in enumerate(page.rows, 1):
        cells = [_cell_text(cell) for cell in row[:max_columns]]
        running = {column: span for column, span in running.items() if span[0] >= line}
        if any(cells):
            for column, (_, text) in running.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        for column, last in spans.get(line, {}).items():
            if column < len(cells):
                running[column] = (last, cells[column])
        yield line, cells


def read_sheets(path: Path, max_bytes: int, max_columns: int) -> list[Worksheet]:
    """Open a workbook."""
    import openpyxl

    content = path.read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise StudyError(path, f"unpacks to over {max_bytes >> 20} MB, the limit", "Save the labels as CSV.")
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return [
        Worksheet(page.title, page.sheet_state != "visible", _lines(page, content, max_columns))
        for page in book.worksheets
    ]
