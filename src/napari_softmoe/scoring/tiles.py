"""Cutting a slide into the tiles that a model takes. Training and scoring both read through here."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import MAX_TILES, Box, Grid, TileIndex
from napari_softmoe.models.predictor import TileSpec
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

MAX_UPSAMPLING = 2.5
_READ_PX = 2048


def tile_grid(slide: Slide, spec: TileSpec) -> Grid:
    """Lay the grid of tiles at the model's resolution."""
    mpp = slide.require_mpp()
    coarsest = MAX_UPSAMPLING * spec.mpp
    if mpp > coarsest:
        raise SlideError(
            slide.path,
            f"is too coarse: {mpp:.3g} µm per pixel, where the model needs {coarsest:.3g} or finer",
            "Use a scan at a higher magnification, or correct the µm per pixel (mpp).",
        )
    side_px = spec.tile_um / mpp
    grid = Grid(slide.width, slide.height, round(side_px) if spec.whole_pixels else side_px)
    if np.prod(grid.shape) > MAX_TILES:
        raise SlideError(slide.path, f"would have over {MAX_TILES:,} tiles, the limit", "Check its µm per pixel.")
    return grid


class TileReader:
    """Reads tiles of one slide at a model's input size. A tile's pixels never depend on what is read with it."""

    def __init__(self, slide: Slide, spec: TileSpec) -> None:
        self.slide = slide
        self.grid = tile_grid(slide, spec)
        self.input_px = spec.input_px
        self.side_um = spec.tile_um
        self.mpp = slide.require_mpp()
        self._resampling = Image.Resampling[spec.interpolation.upper()]
        self._level = 0 if spec.whole_pixels else slide.level_for(self.grid.cell_px / self.input_px, stored=True)
        self._downsample = slide.downsamples[self._level]

    def read(self, tiles: Sequence[TileIndex]) -> dict[TileIndex, Pixels]:
        """Return the pixels of each tile that can be decoded."""
        side = max(1, int(_READ_PX * self._downsample / self.grid.cell_px))
        side = 2 ** (side.bit_length() - 1)
        groups: dict[TileIndex, list[TileIndex]] = {}
        for row, column in tiles:
            groups.setdefault((row // side, column // side), []).append((row, column))
        found: dict[TileIndex, Pixels] = {}
        for group in groups.values():
            found |= self._read_together(group)
        return found

    def read_square(self, square: Box) -> Pixels:
        """Return any square of level-0 pixels as a tile."""
        box = Box(*(round(edge / self._downsample) for edge in square))
        return self._resize(self.slide.read_level(self._level, box))

    def _read_together(self, tiles: list[TileIndex]) -> dict[TileIndex, Pixels]:
        boxes = {tile: self.grid.box(tile, self._downsample) for tile in tiles}
        whole = Box.around(boxes.values())
        if whole.width * whole.height <= 1.5 * sum(box.width * box.height for box in boxes.values()):
            try:
                pixels = self.slide.read_level(self._level, whole)
                cut = {tile: pixels[box.slices(whole)] for tile, box in boxes.items()}
                # Only tissue is asked for. If this level is all zeros where another showed some, it is lost.
                return {tile: self._resize(own) for tile, own in cut.items() if own[-1].any() or own.any()}
            except SlideError:
                if len(tiles) == 1:
                    return {}
        return {tile: pixels for one in tiles for tile, pixels in self._read_together([one]).items()}

    def _resize(self, pixels: Pixels) -> Pixels:
        tile = np.array(Image.fromarray(pixels).resize((self.input_px,) * 2, self._resampling))
        # Some scanners store what they did not scan as pure black. It is glass.
        tile[(tile[..., 0] | tile[..., 1] | tile[..., 2]) == 0] = 255
        return tile
