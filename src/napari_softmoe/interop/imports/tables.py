"""Tiles from a table: WSInfer's CSV, QuPath's measurements, or any other with x, y and a score."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.tables import NoHeaderError, Table, TableOptions, plain_header, read_table
from napari_softmoe.interop.hdf5 import usual_step
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.interop.imports.rows import Rows
from napari_softmoe.interop.imports.tiles import Numbers, Tiles
from napari_softmoe.slides.readers.units import micrometres
from napari_softmoe.slides.slide import Slide

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_CORNERS = "minx x xmin left x0 x1 xstart startx coordx coordsx tilex patchx tileminx xcoord"
_CENTRES = "centrex centerx centroidx cx locx xcentre xcenter xcentroid"
_Y_OF_X = {x: "top" if x == "left" else x.replace("x", "y") for x in f"{_CORNERS} {_CENTRES}".split()}
_IS_CENTRE = re.compile(r"cent(re|er|roid)|mid|^(c|loc)[xy]$")
_UNITS = ("", "px", "pixels", "um", "μm", "microns", "mm", "nm")
_UNIT = re.compile(r"(?:[\W_]|(?<=[xy]))(px|pixels?|[uμmn]m|microns?|micromet(?:er|re)s?)\W*$")
_LEVEL = re.compile(r"(?:level|lvl)(\d+)")
_SIZES = [("width", "height"), ("w", "h"), ("tilewidth", "tileheight"), ("patchwidth", "patchheight")]
_SIZES += [(name, name) for name in ("size", "tilesize", "patchsize")]
_FAR_CORNERS = {"minx": ("maxx", "maxy"), "xmin": ("xmax", "ymax"), "left": ("right", "bottom")}
_FAR_CORNERS |= {"x0": ("x1", "y1"), "x1": ("x2", "y2"), "xstart": ("xend", "yend"), "startx": ("endx", "endy")}
_SCALES = re.compile(r"(tile|patch)?(level|downsample|scale|mpp|magnification|resolution|units?)")
_NO_TILES = {"annotation", "cell", "detection", "tma core", "image"}
_GIVE_PLACE = "Give --tile-px, in level-0 pixels, and --scale if x and y are in any other unit."
_ENOUGH_FOR_A_GRID = 16


@dataclass(frozen=True)
class _Length:
    """A header such as ``Centroid X µm``: its name without the unit, and the unit in level-0 pixels if it has one."""

    name: str
    unit_px: float | None

    @classmethod
    def of(cls, header: str, slide: Slide) -> "_Length":
        text = unicodedata.normalize("NFKC", header).casefold()
        unit = _UNIT.search(text)
        name = plain_header(text[: unit.start()] if unit else text)
        if unit and (unit_um := micrometres(1, unit[1])):
            return cls(name, unit_um / slide.require_mpp())
        level = _LEVEL.search(name)
        if level and int(level[1]) < len(slide.header.levels):
            return cls(_LEVEL.sub("", name), slide.header.levels[int(level[1])].downsample)
        return cls(name, 1.0 if unit else None)


def _find_table(path: Path, options: ImportOptions) -> Table:
    named = {"x": options.x_column, "y": options.y_column} if options.x_column and options.y_column else {}
    usual = {
        axis: " ".join(name + unit for name in names for unit in _UNITS)
        for axis, names in (("x", _Y_OF_X.keys()), ("y", _Y_OF_X.values()))
    }
    try:
        return read_table(path, ["x", "y"], [], TableOptions(named, True, options.encoding, options.sheet, usual))
    except NoHeaderError as error:
        cause = f"has no columns for the tiles' x and y (it has: {', '.join(error.headers[:20])})"
        raise HeatmapError(path, cause, "Name them with --x-column and --y-column.") from error


def _keep_tiles(rows: Rows, options: ImportOptions) -> None:
    """QuPath lists annotations and cells among its tiles."""
    if "objecttype" not in rows.names:
        return
    column = rows.names.index("objecttype")
    kinds = {text.casefold() for text in rows.texts(column)}
    if kinds - _NO_TILES:
        rows.keep(column, lambda text: text.casefold() not in _NO_TILES)
    elif len(kinds) > 1 or not options.tile_px:
        cause = f"lists no tiles, only: {', '.join(sorted(kinds))}"
        raise HeatmapError(rows.table.path, cause, "Export the tiles. If these are squares, give --tile-px.")


def _refuse_other_scales(rows: Rows, slide: Slide) -> None:
    """A column such as ``level`` may speak of x and y, of the tiles' size, or only of what the model saw."""
    for column, name in enumerate(rows.names):
        if not (scale := _SCALES.fullmatch(name)):
            continue
        neutral = {"level": 0, "downsample": 1, "scale": 1, "mpp": slide.mpp, "resolution": slide.mpp}.get(scale[2])
        found = rows.column(column)
        if found.fault:
            harmless = all(re.fullmatch("|px|pixels?", text.casefold()) for text in found.values)
        else:
            stated = found.values[found.filled]
            harmless = not len(stated) or (neutral is not None and np.allclose(stated, neutral, rtol=0.02))
        if not harmless:
            cause = f"has a column '{found.name}', so its x, y and sizes may not be pixels of level 0"
            raise HeatmapError(rows.table.path, cause, _GIVE_PLACE)


def _refuse_gaps(path: Path, xy: Numbers, sizes: Numbers) -> None:
    """Many tools give x and y at level 0, and the size at the level that they read."""
    step = usual_step(xy) if len(xy) >= _ENOUGH_FOR_A_GRID else None
    if step and step > 1.5 * sizes.max():
        cause = f"has tiles of {sizes.max():g} px that lie {step:g} px apart, so their size may be of another level"
        raise HeatmapError(path, cause, _GIVE_PLACE)


def read_tile_table(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> Tiles:
    """Read the tiles of one slide. A table that lists several has a column that names them."""
    table = _find_table(path, options)
    remarks += table.remarks
    rows = Rows(table)
    lengths = [_Length.of(header, slide) for header in table.headers]
    used = [table.columns[axis] for axis in "xy"]
    x, y = (lengths[column] for column in used)
    if not options.x_column and _Y_OF_X.get(x.name) != y.name:
        cause = f"has '{table.headers[used[0]]}' and '{table.headers[used[1]]}', which may not belong together"
        raise HeatmapError(path, cause, "Name the tiles' x and y with --x-column and --y-column.")
    chosen = rows.keep_only(options.only) if options.only else None
    for column in range(len(rows.names)):
        if column not in (*used, chosen):
            rows.keep_slide(slide, column)
    _keep_tiles(rows, options)
    if not options.tile_px and options.scale == 1 and x.unit_px in (None, 1):
        _refuse_other_scales(rows, slide)

    def in_pixels(column: int, unit_px: float) -> Numbers:
        return rows.lengths(column, whole=lengths[column].unit_px in (None, 1)) * unit_px

    units_px = [options.unit_px(one.unit_px or x.unit_px or y.unit_px or 1) for one in (x, y)]
    xy = np.column_stack([in_pixels(column, unit_px) for column, unit_px in zip(used, units_px, strict=True)])
    names = [length.name for length in lengths]
    sizes = None
    for pair in filter(None, (*_SIZES, _FAR_CORNERS.get(x.name))):
        if set(pair) <= set(names):
            columns = [names.index(name) for name in pair]
            used += columns
            # A length in the unit of x follows --scale as x does.
            own = [None if lengths[at].unit_px == x.unit_px else lengths[at].unit_px for at in columns]
            found = np.column_stack([in_pixels(at, unit or units_px[0]) for at, unit in zip(columns, own, strict=True)])
            sizes = found if pair in _SIZES else found - xy
            break
    if sizes is not None and not options.tile_px:
        _refuse_gaps(path, xy, sizes)
    others = [rows.column(at) for at in range(len(names)) if at not in used]
    return Tiles(xy, sizes, others, centres=bool(_IS_CENTRE.search(x.name)))
