"""Tiles from a table: WSInfer's CSV, or any other with x, y and a score."""

import re
import unicodedata
from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.tables import NoHeaderError, Table, TableOptions, read_table
from napari_softmoe.interop.imports.tiles import ImportOptions, Numbers, Tiles, choose_score, plain
from napari_softmoe.slides.files import slide_id

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_CORNERS = [("minx", "miny"), ("x", "y"), ("xmin", "ymin"), ("left", "top"), ("x0", "y0"), ("x1", "y1")]
_CORNERS += [(f"{word}x", f"{word}y") for word in ("coord", "coords", "tile", "patch", "tilemin")]
_CORNERS += [("xcoord", "ycoord"), ("xpx", "ypx")]
_MIDDLES = ("centre", "center", "centroid")
_CENTRES = [(f"{word}x", f"{word}y") for word in (*_MIDDLES, "c", "loc")]
_CENTRES += [(f"x{word}", f"y{word}") for word in _MIDDLES]
_SIZES = [("width", "height"), ("w", "h"), *((name, name) for name in ("size", "tilesize", "patchsize"))]
_FAR_CORNERS = {"minx": ("maxx", "maxy"), "xmin": ("xmax", "ymax"), "left": ("right", "bottom")}
_FAR_CORNERS |= {"x0": ("x1", "y1"), "x1": ("x2", "y2")}
_SLIDE_COLUMNS = ("slide", "slideid", "slidename", "wsi")
_NO_SCORE = ("", "na", "nan", "n/a", "#n/a", "null", "none", "-")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def _find_table(path: Path, options: ImportOptions) -> Table:
    named = {"x": options.x_column, "y": options.y_column} if options.x_column and options.y_column else None
    for columns in [named] if named else [{"x": x, "y": y} for x, y in (*_CORNERS, *_CENTRES)]:
        try:
            return read_table(path, ["x", "y"], [], TableOptions(columns, True, options.encoding, options.sheet))
        except NoHeaderError as error:
            headers = ", ".join(error.headers[:20])
    cause = f"has no columns for the tiles' x and y (it has: {headers})"
    raise HeatmapError(path, cause, "Name them with --x-column and --y-column.")


class _Rows:
    """One slide's rows of a table, read a column at a time."""

    def __init__(self, table: Table, slide: str) -> None:
        self._table = table
        self._names = [plain(header) for header in table.headers]
        self._lines = list(table.cells)
        column = next((self._names.index(name) for name in _SLIDE_COLUMNS if name in self._names), None)
        ids = [] if column is None else [slide_id(text).casefold() for text in self._texts(column)]
        if len(set(ids)) > 1:
            self._lines = [line for line, one in zip(self._lines, ids, strict=True) if one == slide.casefold()]
            if not self._lines:
                raise HeatmapError(table.path, f"lists several slides, but not {slide}", "Choose the right file.")

    def _texts(self, column: int) -> list[str]:
        rows = (self._table.cells[line] for line in self._lines)
        return [unicodedata.normalize("NFKC", row[column]) if column < len(row) else "" for row in rows]

    def _fault(self, line: int, column: int, text: str, cause: str, remedy: str) -> HeatmapError:
        subject = f"{self._table.path}, line {line}"
        return HeatmapError(subject, f"the {self._table.headers[column]} '{text}' {cause}", remedy)

    def _number(self, line: int, column: int, text: str) -> float:
        spelt = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(spelt):
            raise self._fault(line, column, text, "is not a number", "Correct that cell.")
        return float(spelt)

    def scores(self, column: int) -> Numbers:
        found = []
        for line, text in zip(self._lines, self._texts(column), strict=True):
            if text.casefold() in _NO_SCORE:
                found.append(np.nan)
            elif text.endswith("%"):
                found.append(self._number(line, column, text[:-1].strip()) / 100)
            else:
                found.append(self._number(line, column, text))
        return np.array(found)

    def pixels(self, column: int) -> Numbers:
        cells = list(zip(self._lines, self._texts(column), strict=True))
        marked = [(line, text) for line, text in cells if "." in text or "," in text]
        if marked and all(_GROUPED.fullmatch(text) for _, text in marked):
            line, text = marked[0]
            cause = "could have decimals or a thousands separator"
            raise self._fault(line, column, text, cause, "Save the table with plain whole numbers in that column.")
        return np.array([self._number(line, column, text) for line, text in cells])

    def pair(self, *candidates: tuple[str, str]) -> Numbers | None:
        """Return the first two columns that the table has under such names."""
        for names in candidates:
            if set(names) <= set(self._names):
                return np.column_stack([self.pixels(self._names.index(name)) for name in names])
        return None


def read_tile_table(path: Path, slide: str, options: ImportOptions, remarks: list[str]) -> Tiles:
    """Read the tiles of one slide. A table that lists several has a column that names them."""
    table = _find_table(path, options)
    remarks += table.remarks
    rows = _Rows(table, slide)
    x_name, y_name = (plain(table.headers[table.columns[axis]]) for axis in "xy")
    xy = np.column_stack([rows.pixels(table.columns[axis]) for axis in "xy"])
    sizes = rows.pair(*_SIZES)
    if sizes is None and x_name in _FAR_CORNERS:
        far = rows.pair(_FAR_CORNERS[x_name])
        sizes = None if far is None else far - xy
    score = choose_score(path, table.headers, options.score)
    return Tiles(xy, sizes, rows.scores(score), table.headers[score], centres=(x_name, y_name) in _CENTRES)
