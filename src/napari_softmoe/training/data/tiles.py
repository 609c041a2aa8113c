"""The tiles that a model learns from, each in one look and one view."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import Box, TileIndex
from napari_softmoe.core.storage import digest
from napari_softmoe.models.predictor import LookName
from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.slides.source import Pixels
from napari_softmoe.training.data.augment import degrade, recolour
from napari_softmoe.training.data.examples import Section, undecodable
from napari_softmoe.training.recipe import Augment

PLAIN = 0
"""The view that is not varied: what scoring sees."""
_MIN_INSIDE = 0.6
_MAX_SHIFT = 0.4


@dataclass(frozen=True)
class Crop:
    """Where a view of a tile lies on its slide, and how it is turned."""

    square: Box
    mirrored: bool = False
    quarter_turns: int = 0

    def turned(self, image: np.ndarray) -> np.ndarray:
        return np.rot90(image[:, ::-1] if self.mirrored else image, self.quarter_turns)


@dataclass(frozen=True)
class Tile:
    """One view of one tile. All that is random in it follows from what it is."""

    section: Section
    look: LookName
    index: TileIndex
    view: int = PLAIN

    @cached_property
    def seed(self) -> int:
        return int(digest(self.section.fingerprint, self.look, self.index, self.view)[:16], 16)

    def crop(self, settings: Augment) -> Crop:
        """Return the square that the view shows. A moved one stays on the slide where it can."""
        grid = self.section.grid_of(self.look)
        square = grid.box(self.index)
        if self.view == PLAIN:
            return Crop(square)
        rng = np.random.default_rng([self.seed, 0])
        if settings.scale:
            side = round(grid.cell_px * math.exp(rng.uniform(-1, 1) * math.log1p(settings.scale)))
            x, y = grid.centres(self.index)[0] + rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * grid.cell_px
            left = max(0, min(round(x - side / 2), grid.width - side))
            top = max(0, min(round(y - side / 2), grid.height - side))
            square = Box(left, top, left + side, top + side)
        if settings.zoom:
            side = round(square.width * (1 - rng.uniform(0, settings.zoom)))
            left, top = (rng.uniform(0, square.width - side, 2) + square[:2]).astype(int).tolist()
            square = Box(left, top, left + side, top + side)
        if not settings.flips:
            return Crop(square)
        return Crop(square, bool(rng.integers(2)), int(rng.integers(4)))


def sample_tiles(section: Section, look: LookName, view: int, most: int) -> list[Tile]:
    """Return a fixed sample of a section's tiles, leaving out those that hang far over the slide's edge."""
    indices = section.tiles(look)
    grid = section.grid_of(look)
    corners = grid.corners(indices)
    inside = np.prod(corners[:, 2:] - corners[:, :2], axis=1) / grid.cell_px**2
    whole = inside >= min(_MIN_INSIDE, inside.max(initial=0))
    tiles = [Tile(section, look, index, view) for index, kept in zip(indices, whole, strict=True) if kept]
    return sorted(tiles, key=lambda tile: tile.seed)[:most]


def read_tile(tile: Tile, reader: TileReader, settings: Augment) -> Pixels:
    """Read a view. What cannot be decoded stops the run: a label would speak for pixels that were never seen."""
    try:
        if tile.view == PLAIN:
            return reader.read([tile.index])[tile.index]
        crop = tile.crop(settings)
        pixels = crop.turned(reader.read_square(crop.square))
    except (KeyError, SlideError) as error:
        raise undecodable(tile.section.address) from error
    rng = np.random.default_rng([tile.seed, 1])
    return degrade(recolour(pixels, settings, rng), settings.blur, rng)
