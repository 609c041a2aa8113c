"""The rows of a table of tiles that belong to one slide, read a column at a time."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.ids import NO_VALUE, plain_name, without_zeros
from napari_softmoe.core.tables import HEADERS, Table, parse_number, plain_header
from napari_softmoe.interop.imports.scores import CLASS_COLUMN, Column
from napari_softmoe.interop.imports.tiles import Numbers
from napari_softmoe.slides.files import slide_id, suffix_of, without_uuid
from napari_softmoe.slides.slide import Slide

_SLIDE_HEADERS = {*HEADERS["slide"].split(), "slidepath", "imagepath", "wsipath", "wsiname"} - {"id"}
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")


def _slide_key(text: str) -> str:
    """Return what all ways to name a slide share. QuPath calls one ``case.czi - Scene #1``."""
    name = re.split(r"[/\\]", plain_name(text))[-1]
    file, _, _ = name.partition(" - ")
    return without_zeros(without_uuid(slide_id(file if suffix_of(file) else name))).casefold()


class Rows:
    """Some rows of a table. ``names`` are its headers, without case or punctuation."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = [plain_header(header) for header in table.headers]
        self._lines = list(table.cells)

    def texts(self, column: int) -> list[str]:
        rows = (self.table.cells[line] for line in self._lines)
        return [unicodedata.normalize("NFKC", row[column]) if column < len(row) else "" for row in rows]

    def keep(self, column: int, wanted: Callable[[str], bool]) -> None:
        self._lines = [line for line, text in zip(self._lines, self.texts(column), strict=True) if wanted(text)]

    def keep_only(self, choice: str) -> int:
        """Keep the rows that ``COLUMN=TEXT`` describes, and return that column."""
        header, _, text = choice.partition("=")
        if plain_header(header) not in self.names:
            raise HeatmapError(self.table.path, f"has no column '{header}'", "Correct --only.")
        column = self.names.index(plain_header(header))
        wanted = without_zeros(text).casefold()
        self.keep(column, lambda cell: without_zeros(cell).casefold() == wanted)
        if not self._lines:
            raise HeatmapError(self.table.path, f"has no row whose {header} is '{text}'", "Correct --only.")
        return column

    def keep_slide(self, slide: Slide, column: int) -> None:
        """Keep a slide's rows if this column names slides. Ask if only its cells suggest that."""
        header = self.table.headers[column]
        by_header = self.names[column] in _SLIDE_HEADERS
        named = [text for text in dict.fromkeys(self.texts(column)) if text]
        if not named or not (by_header or 1 < len(named) < len(self._lines)):
            return
        if not by_header and (parse_number(named[0]) is not None or CLASS_COLUMN.fullmatch(self.names[column])):
            return
        keys = {text: _slide_key(text) for text in named}
        own_keys = _slide_key(slide.id), _slide_key(slide.path.name)
        ours = next(filter(None, ([text for text in named if keys[text] == own] for own in own_keys)), [])
        if not ours and (not by_header or self._names_one_slides_tiles(named, slide)):
            return
        if not by_header or len({re.sub(r"\.\w*$", "", text).casefold() for text in ours}) != 1:
            cause = f"does not say which rows are those of {slide.id} (its {header} has: {', '.join(named[:5])})"
            example = f"{header}={(ours or ['TEXT'])[0]}"
            raise HeatmapError(self.table.path, cause, f'Choose the right file, or give --only "{example}".')
        if "" in self.texts(column) and len(named) > len(ours):
            raise HeatmapError(self.table.path, f"has rows without their {header}", "Fill in that column.")
        self.keep(column, lambda text: text in ours or not text)

    def _names_one_slides_tiles(self, named: list[str], slide: Slide) -> bool:
        """Tell a column with a file for each tile, unless only some of them are named after this slide."""
        start = re.compile(rf"(^|[/\\]){re.escape(slide.id)}[\W_]", re.IGNORECASE)
        return 1 < len(named) == len(self._lines) and len({bool(start.search(text)) for text in named}) == 1

    def _fault(self, line: int, column: int, text: str, cause: str, remedy: str) -> HeatmapError:
        subject = f"{self.table.path}, line {line}"
        return HeatmapError(subject, f"the {self.table.headers[column]} '{text}' {cause}", remedy)

    def _number(self, line: int, column: int, text: str) -> float:
        if (number := parse_number(text)) is None:
            raise self._fault(line, column, text, "is not a number", "Correct that cell.")
        return number

    def _score(self, line: int, column: int, text: str) -> float:
        if text.casefold() in NO_VALUE:
            return np.nan
        if text.endswith("%"):
            return self._number(line, column, text[:-1].strip()) / 100
        return self._number(line, column, text)

    def column(self, at: int) -> Column:
        texts = self.texts(at)
        name = self.table.headers[at]
        try:
            scores = [self._score(line, at, text) for line, text in zip(self._lines, texts, strict=True)]
        except HeatmapError as fault:
            return Column(name, np.array(texts, object), fault)
        return Column(name, np.array(scores))

    def lengths(self, column: int, *, whole: bool) -> Numbers:
        """Read positions or sizes. In pixels, which are ``whole`` as a rule, 1.024 may well mean 1024."""
        cells = list(zip(self._lines, self.texts(column), strict=True))
        marked = [(line, text) for line, text in cells if "." in text or "," in text]
        some_bare = len(marked) < len(cells)
        if marked and (whole or some_bare) and all(_GROUPED.fullmatch(text) for _, text in marked):
            line, text = marked[0]
            cause = "could have decimals or a thousands separator"
            raise self._fault(line, column, text, cause, "Save the table with plain whole numbers in that column.")
        return np.array([self._number(line, column, text) for line, text in cells])
