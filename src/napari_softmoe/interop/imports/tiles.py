"""Scored tiles as another tool lists them, and what a user can say about such a list."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError, UsageError
from napari_softmoe.interop.hdf5 import usual_step

Values = Literal["probability", "logit", "rank"]
Numbers = NDArray[np.float64]

_MIN_STEP_PX = 8
_MEASURE = "(p|prob|probs|probability|score|pred|prediction|logit)"
_TUMOUR = re.compile(rf"{_MEASURE}?(of)?(tumou?r|malignant|cancer|carcinoma|metastasis){_MEASURE}?")
_ANY_SCORE = re.compile(rf"{_MEASURE}s?|probabilities|value|(attention|attn)(scores?|weights?)?")


@dataclass(frozen=True)
class ImportOptions:
    """What another tool's file leaves unsaid. The ``import`` command's help explains each."""

    cutoff: float | None = None

    values: Values | None = None
    score: str | None = None
    x_column: str | None = None
    y_column: str | None = None
    tile_px: float | None = None
    scale: float = 1.0
    centres: bool = False
    from_bounds: bool = False
    encoding: str = "utf-8-sig"
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.cutoff is not None and not 0 <= self.cutoff <= 1:
            raise UsageError(f"--cutoff {self.cutoff:g}", "is not between 0 and 1", "Give a probability, or a rank.")
        for name, size in (("--tile-px", self.tile_px), ("--scale", self.scale)):
            if size is not None and not 0 < size < np.inf:
                raise UsageError(f"{name} {size:g}", "is not a size", "Give a number above 0.")
        if (self.x_column is None) != (self.y_column is None):
            raise UsageError("--x-column and --y-column", "go together", "Give both, or neither.")


@dataclass(frozen=True)
class Tiles:
    """A file's tiles in its own coordinates. ``sizes`` has a width and a height for each, if the file says."""

    xy: Numbers
    sizes: Numbers | None
    scores: Numbers
    score_name: str
    centres: bool = False
    overlap: float = 0.0
    """The share of a tile that its neighbour covers too, where only that is known of their size."""


def plain(name: str) -> str:
    """Return a name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def choose_score(path: Path, names: Sequence[str], wanted: str | None) -> int:
    """Return the position of the one name that means "how likely is tumour". Never guess between classes."""
    patterns = [_TUMOUR, _ANY_SCORE] if wanted is None else [re.compile(re.escape(plain(wanted)))]
    for pattern in patterns:
        found = [at for at, name in enumerate(names) if pattern.fullmatch(plain(name))]
        if len(found) == 1:
            return found[0]
        if found:
            break
    choices = ", ".join(filter(None, names[:20])) or "none"
    cause = "does not say which of its values is the score for tumour" if wanted is None else f"has no one '{wanted}'"
    raise HeatmapError(path, f"{cause} (it has: {choices})", "Name it with --score-column.")


def boxes_of(path: Path, tiles: Tiles, options: ImportOptions, remarks: list[str]) -> Numbers:
    """Return each tile's (left, top, right, bottom) in level-0 pixels."""
    xy = tiles.xy * options.scale
    if not np.isfinite(xy).all():
        raise HeatmapError(path, "has tiles without a position", "Export it again.")
    if options.tile_px:
        sizes = np.full_like(xy, options.tile_px)
    elif tiles.sizes is not None:
        sizes = tiles.sizes * options.scale
    else:
        step = usual_step(xy)
        if step is None:
            raise HeatmapError(path, "does not say how large its tiles are", "Give --tile-px, in level-0 pixels.")
        if step < _MIN_STEP_PX:
            cause = f"has tiles {step:g} apart, so its x and y are probably not pixels of level 0"
            raise HeatmapError(path, cause, "Give the level-0 pixels per unit with --scale, or else give --tile-px.")
        side = step / (1 - tiles.overlap)
        sizes = np.full_like(xy, side)
        remarks.append(f"Its tiles were taken to be {side:g} px wide, from their spacing. If not, give --tile-px.")
    if not (np.isfinite(sizes) & (sizes >= 1)).all():
        raise HeatmapError(path, "has tiles that are under a pixel wide", "Give --scale or --tile-px.")
    corners = xy - sizes / 2 if tiles.centres or options.centres else xy
    return np.hstack([corners, corners + sizes])
