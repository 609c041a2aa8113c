"""Cutting a slide into the instances that a model takes. Training and scoring both read through here."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from napari_softmoe.errors import SlideError
from napari_softmoe.geometry import MAX_CELLS, Box, Cell, Grid
from napari_softmoe.model_spec import Preprocessing
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

MAX_UPSAMPLING = 2.5
_READ_PX = 2048


def instance_grid(slide: Slide, preprocessing: Preprocessing) -> Grid:
    """Lay the grid of instances at the model's resolution."""
    mpp = slide.require_mpp()
    coarsest = MAX_UPSAMPLING * preprocessing.mpp
    if mpp > coarsest:
        raise SlideError(
            slide.path,
            f"is too coarse: {mpp:.3g} µm per pixel, where the model needs {coarsest:.3g} or finer",
            "Use a scan at a higher magnification, or correct the µm per pixel (mpp).",
        )
    grid = Grid(slide.width, slide.height, preprocessing.cell_um / mpp)
    if np.prod(grid.shape) > MAX_CELLS:
        raise SlideError(slide.path, f"would have over {MAX_CELLS:,} tiles, the limit", "Check its µm per pixel.")
    return grid


class InstanceReader:
    """Reads cells of one slide at a model's input size. A cell's pixels never depend on what is read with it."""

    def __init__(self, slide: Slide, preprocessing: Preprocessing) -> None:
        self.slide = slide
        self.grid = instance_grid(slide, preprocessing)
        self.input_px = preprocessing.input_px
        self.side_um = preprocessing.cell_um
        self.mpp = slide.require_mpp()
        self._resampling = Image.Resampling[preprocessing.interpolation.upper()]
        self._level = slide.level_for(self.grid.cell_px / self.input_px, stored=True)
        self._downsample = slide.downsamples[self._level]

    def read(self, cells: Sequence[Cell]) -> dict[Cell, Pixels]:
        """Return the pixels of each cell that can be decoded."""
        side = max(1, int(_READ_PX * self._downsample / self.grid.cell_px))
        side = 2 ** (side.bit_length() - 1)
        groups: dict[Cell, list[Cell]] = {}
        for row, column in cells:
            groups.setdefault((row // side, column // side), []).append((row, column))
        found: dict[Cell, Pixels] = {}
        for group in groups.values():
            found |= self._read_together(group)
        return found

    def read_square(self, square: Box) -> Pixels:
        """Return any square of level-0 pixels as an instance."""
        box = Box(*(round(edge / self._downsample) for edge in square))
        return self._resize(self.slide.read_level(self._level, box))

    def _read_together(self, cells: list[Cell]) -> dict[Cell, Pixels]:
        boxes = {cell: self.grid.box(cell, self._downsample) for cell in cells}
        whole = Box.around(boxes.values())
        if whole.width * whole.height <= 1.5 * sum(box.width * box.height for box in boxes.values()):
            try:
                pixels = self.slide.read_level(self._level, whole)
                cut = {cell: pixels[box.slices(whole)] for cell, box in boxes.items()}
                # Only tissue is asked for. If this level is all zeros where another showed some, it is lost.
                return {cell: self._resize(own) for cell, own in cut.items() if own[-1].any() or own.any()}
            except SlideError:
                if len(cells) == 1:
                    return {}
        return {cell: pixels for one in cells for cell, pixels in self._read_together([one]).items()}

    def _resize(self, pixels: Pixels) -> Pixels:
        instance = np.array(Image.fromarray(pixels).resize((self.input_px,) * 2, self._resampling))
        # Some scanners store what they did not scan as pure black. It is glass.
        instance[(instance[..., 0] | instance[..., 1] | instance[..., 2]) == 0] = 255
        return instance
