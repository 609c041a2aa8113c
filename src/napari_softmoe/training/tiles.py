"""The instances that a model with a fine map learns from, each in one look and one view."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_softmoe.geometry import Box, Cell
from napari_softmoe.model_spec import LookName, Preprocessing
from napari_softmoe.slides.source import Pixels
from napari_softmoe.storage import digest
from napari_softmoe.training.augment import degrade, recolour
from napari_softmoe.training.reading import SectionReader
from napari_softmoe.training.recipe import Augment
from napari_softmoe.training.slides import Section

PLAIN = 0
"""The view that is not varied: what scoring sees."""
_MIN_INSIDE = 0.6
_MAX_SHIFT = 0.4


@dataclass(frozen=True)
class Crop:
    """Where a view of an instance lies on its slide, and how it is turned."""

    square: Box
    mirrored: bool = False
    quarter_turns: int = 0

    def turned(self, image: np.ndarray) -> np.ndarray:
        return np.rot90(image[:, ::-1] if self.mirrored else image, self.quarter_turns)


@dataclass(frozen=True)
class Tile:
    """One view of one instance. All that is random in it follows from what it is."""

    section: Section
    look: LookName
    cell: Cell
    view: int = PLAIN

    @cached_property
    def seed(self) -> int:
        return int(digest(self.section.fingerprint, self.look, self.cell, self.view)[:16], 16)

    def crop(self, settings: Augment) -> Crop:
        """Return the square that the view shows. A moved one stays on the slide where it can."""
        grid = self.section.grid_of(self.look)
        square = grid.box(self.cell)
        if self.view == PLAIN:
            return Crop(square)
        rng = np.random.default_rng([self.seed, 0])
        if settings.scale:
            side = round(grid.cell_px * math.exp(rng.uniform(-1, 1) * math.log1p(settings.scale)))
            x, y = grid.centres(self.cell)[0] + rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * grid.cell_px
            left = max(0, min(round(x - side / 2), grid.width - side))
            top = max(0, min(round(y - side / 2), grid.height - side))
            square = Box(left, top, left + side, top + side)
        if not settings.flips:
            return Crop(square)
        return Crop(square, bool(rng.integers(2)), int(rng.integers(4)))


def sample_tiles(section: Section, look: LookName, view: int, most: int) -> list[Tile]:
    """Return a fixed sample of a section's instances, leaving out those that hang far over the slide's edge."""
    cells = section.cells(look)
    grid = section.grid_of(look)
    corners = grid.corners(cells)
    inside = np.prod(corners[:, 2:] - corners[:, :2], axis=1) / grid.cell_px**2
    whole = inside >= min(_MIN_INSIDE, inside.max(initial=0))
    tiles = [Tile(section, look, cell, view) for cell, kept in zip(cells, whole, strict=True) if kept]
    return sorted(tiles, key=lambda tile: tile.seed)[:most]


class TileReader:
    """Reads tiles, and varies those of the views after the first."""

    def __init__(self, preprocessing: Preprocessing, settings: Augment) -> None:
        self._reader = SectionReader(preprocessing)
        self._settings = settings

    def read(self, tile: Tile) -> Pixels:
        if tile.view == PLAIN:
            return np.asarray(self._reader.cells(tile.section, [tile.cell], tile.look)[0])
        crop = tile.crop(self._settings)
        rng = np.random.default_rng([tile.seed, 1])
        pixels = crop.turned(self._reader.square(tile.section, crop.square, tile.look))
        return degrade(recolour(pixels, self._settings, rng), self._settings.blur, rng)
