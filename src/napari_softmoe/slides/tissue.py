"""Where a slide holds tissue.

Tissue is told by its colour against this slide's own glass, not by how dark it is. Haematoxylin and eosin both
absorb green most. Coverslip edges, dust, black marker and unscanned areas absorb all colours alike, and green and
blue marker absorb red most. No threshold adapts to the tissue, so a pale fragment is kept beside a dark one.
What is faint and of no clear colour counts only close to stained tissue.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.geometry import Grid
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels, check_brightfield

MASK_MPP = 8.0
MAX_MASK_PX = 4096
MIN_CELL_FRACTION = 0.03
_MIN_STAIN = 0.012
_MAX_HOLE_UM2 = 250.0**2
_MIN_FRAGMENT_UM2 = 30.0**2
_REACH_UM = 100.0
SETTINGS = (MASK_MPP, MAX_MASK_PX, MIN_CELL_FRACTION, _MIN_STAIN, _MAX_HOLE_UM2, _MIN_FRAGMENT_UM2, _REACH_UM)
_BAND_ROWS = 256


@dataclass(frozen=True)
class Tissue:
    """A mask of the slide, each pixel of which covers ``pixel_px`` level-0 pixels."""

    mask: NDArray[np.bool_]
    pixel_px: float
    warning: str | None = None
    """Why the stain does not look like H&E, in which case no verdict holds. None for H&E."""

    def cells(self, grid: Grid) -> NDArray[np.bool_]:
        """Return the cells that hold enough tissue to be scored."""
        return grid.mean_of(self.mask, self.pixel_px) >= MIN_CELL_FRACTION


def glass_colour(pixels: Pixels) -> NDArray[np.float32]:
    """Estimate the colour of empty glass from the flat, bright, nearly grey places. Without any, it is white."""
    step = max(1, max(pixels.shape) // 1024)
    here = pixels[:-1:step, :-1:step].astype(np.int16)
    change = np.maximum(abs(here - pixels[1::step, :-1:step]), abs(here - pixels[:-1:step, 1::step])).max(-1, initial=0)
    darkest, brightest = here.min(-1, initial=255), here.max(-1, initial=0)
    glass = (change <= 2) & (darkest > 140) & (brightest - darkest <= 32)
    # Pure white is often padding, around scanned glass of another tint.
    for candidates in (glass & (darkest < 254), glass):
        if candidates.sum() > 0.05 * candidates.size:
            return np.asarray(np.median(here[candidates], axis=0), np.float32)
    return np.full(3, 255, np.float32)


def absorbance(pixels: Pixels, glass: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the natural-log optical density of each colour, against glass, as (3, rows, columns)."""
    tables = np.log((glass[:, None] + 8) / (np.arange(256, dtype=np.float32) + 8))
    return np.stack([table[pixels[..., colour]] for colour, table in enumerate(tables)])


def _stained_and_faint(pixels: Pixels, glass: NDArray[np.float32]) -> NDArray[np.bool_]:
    red, green, blue = absorbance(pixels, glass)
    stain = green - (red + blue) / 2
    stained = (stain > _MIN_STAIN + 0.06 * green) & (green > 0.02) & (green > 0.92 * red) & (green > blue)
    return np.stack([stained, (green > 0.06) & (green < 0.6) & (green > 0.75 * red)])


def _without_small(mask: NDArray[np.bool_], pixels: float) -> NDArray[np.bool_]:
    parts, _ = ndimage.label(mask)
    bands = [slice(top, top + _BAND_ROWS) for top in range(0, len(mask), _BAND_ROWS)]
    count = parts.max() + 1
    large = np.sum([np.bincount(parts[band].ravel(), minlength=count) for band in bands], axis=0) >= pixels
    return np.asarray(mask & np.concatenate([large[parts[band]] for band in bands]))


def find_tissue(slide: Slide, mpp: float) -> Tissue:
    """Find the tissue on a slide of that resolution."""
    pixels, pixel_px = slide.overview(max(MASK_MPP / mpp, max(slide.width, slide.height) / MAX_MASK_PX * 1.5))
    check_brightfield(slide.path, pixels[::4, ::4])
    glass = glass_colour(pixels)
    bands = [_stained_and_faint(pixels[top : top + _BAND_ROWS], glass) for top in range(0, len(pixels), _BAND_ROWS)]
    stained, faint = np.concatenate(bands, axis=1)
    del pixels, bands
    pixel_um2 = (pixel_px * mpp) ** 2
    reach = max(1, round(_REACH_UM / (pixel_px * mpp)))
    mask = ndimage.binary_dilation(_without_small(stained, 3), np.ones((3, 3)), reach, mask=faint)
    mask = _without_small(mask, max(3, _MIN_FRAGMENT_UM2 / pixel_um2))
    if mask.any():
        # Fat is glass inside thin walls.
        mask = ~_without_small(~mask, _MAX_HOLE_UM2 / pixel_um2)
    return Tissue(mask, pixel_px)
