"""Where a slide holds tissue.

Tissue is told by its colour against the glass around it, not by how dark it is. Haematoxylin and eosin both absorb
green most, and an immunostain's brown absorbs blue a little more. Coverslip edges, dust, black marker and unscanned
areas absorb all colours alike, and green and blue marker absorb red most. So do dense nuclei, a little, but they have
texture. So has an immunostain, and the tan mountant along a coverslip has none. No threshold adapts to the tissue, so a
pale fragment is kept beside a dark one. What is faint and of no clear colour counts only close to stained tissue.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.geometry import Grid
from napari_softmoe.core.storage import digest
from napari_softmoe.slides.brightfield import check_brightfield, coloured_padding
from napari_softmoe.slides.gaps import Gaps
from napari_softmoe.slides.glass import Glass, Mask, find_glass
from napari_softmoe.slides.slide import READING_REVISION, Slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.slides.stains import absorbance, stain_warning

MASK_MPP = 8.0
MAX_MASK_PX = 4096
MIN_TILE_FRACTION = 0.03
_MIN_STAIN = 0.012
_MAX_HOLE_UM2 = 250.0**2
_MIN_FRAGMENT_UM2 = 30.0**2
_REACH_UM = 100.0
_EDGE_UM = 2000.0
_EDGE_SHAPE = 8
_EDGE_STAIN = 0.03
_REVISION = 3
SETTINGS = (_REVISION, MASK_MPP, MAX_MASK_PX, MIN_TILE_FRACTION)
"""Part of the key of whatever depends on the mask: raise the revision when the finder changes."""
_BAND_ROWS = 256
_FOUND = Cache("tissue", limit_gb=1)


@dataclass(frozen=True)
class TissueTiles:
    """The tiles that hold tissue, those of them whose pixels the file has lost, and any doubt of the stain."""

    tiles: Mask
    lost: Mask
    stain_warning: str
    tissue: "Tissue | None" = None
    """The mask that they were read from, which a heatmap keeps for its measures."""


@dataclass(frozen=True)
class Tissue:
    """A mask of the slide, each pixel of which covers ``pixel_px`` level-0 pixels."""

    mask: NDArray[np.bool_]
    pixel_px: float
    warning: str | None = None
    """Why the stain does not look like H&E, in which case no verdict holds. None for H&E."""
    lost: Mask | None = None
    """The part of the mask that lies in gaps of the file."""

    def tiles(self, grid: Grid) -> NDArray[np.bool_]:
        """Return the tiles that hold enough tissue to be scored."""
        return grid.mean_of(self.mask, self.pixel_px) >= MIN_TILE_FRACTION

    def on(self, grid: Grid) -> TissueTiles:
        """Lay the tissue on a grid. A gap that the user has erased from the mask counts as glass."""
        lost = np.zeros(grid.shape, bool)
        if self.lost is not None:
            lost = grid.mean_of(self.lost & self.mask, self.pixel_px) > 0
        return TissueTiles(self.tiles(grid) | lost, lost, self.warning or "", self)


def _colours(pixels: Pixels, glass: NDArray[np.float32], textured: Mask) -> tuple[Mask, Mask, Mask]:
    red, green, blue = absorbance(pixels, glass)
    dip = green - (red + blue) / 2
    pink_or_purple = (dip > _MIN_STAIN + 0.06 * green) & (green > 0.02) & (green > 0.92 * red) & (green > blue)
    brown = (green > 0.12) & (red < 0.85 * green) & (blue >= green) & (blue < 2 * green)
    nuclear_blue = (red < 1.3 * green) & (blue > 0.35 * green) & (blue < 0.85 * green - 0.01)
    faint = (green > 0.06) & (green < 0.6) & (green > 0.75 * red)
    return pink_or_purple | (nuclear_blue & textured), brown & textured, faint | brown


def _classify(pixels: Pixels, glass: Glass) -> Mask:
    """Return what has the colours of H&E, what is brown, and what is faint. Bare blocks are passed over."""
    side = glass.block_px
    rows, columns = glass.bare.shape
    found = np.zeros((3, rows, side, columns, side), bool)
    band_rows = _BAND_ROWS // side + 1
    for first in range(0, rows, band_rows):
        row, column = np.nonzero(~glass.bare[first : first + band_rows])
        band = pixels[first * side : (first + band_rows) * side]
        padding = (0, -len(band) % side), (0, columns * side - band.shape[1]), (0, 0)
        blocks = np.pad(band, padding, "edge").reshape(-1, side, columns, side, 3)[row, :, column]
        row += first
        local = glass.local[row, column, None, None]
        for plane, chosen in zip(found, _colours(blocks, local, glass.textured[row, column, None, None]), strict=True):
            plane[row, :, column] = chosen
    return found.reshape(3, rows * side, columns * side)[:, : pixels.shape[0], : pixels.shape[1]]


def _coverslip_edges(faint: Mask, h_and_e: Mask, pixel_um: float) -> Mask:
    """Return the long, narrow bands along or across the slide that have no H&E in them. Grime gives them texture."""
    edges = np.zeros_like(faint)
    parts, _ = ndimage.label(faint)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        short, long = sorted(side.stop - side.start for side in box)
        if long * pixel_um > _EDGE_UM and long > _EDGE_SHAPE * short:
            part = parts[box] == number
            edges[box] |= part & (h_and_e[box][part].mean() < _EDGE_STAIN)
    return edges


def _without_small(mask: NDArray[np.bool_], pixels: float) -> NDArray[np.bool_]:
    parts, _ = ndimage.label(mask)
    bands = [slice(top, top + _BAND_ROWS) for top in range(0, len(mask), _BAND_ROWS)]
    count = parts.max() + 1
    large = np.sum([np.bincount(parts[band].ravel(), minlength=count) for band in bands], axis=0) >= pixels
    return np.asarray(mask & np.concatenate([large[parts[band]] for band in bands]))


def tissue_in(pixels: Pixels, pixel_um: float) -> tuple[Mask, str | None]:
    """Return the tissue in an overview whose pixels are that wide, and any doubt about its stain."""
    glass = find_glass(pixels, pixel_um)
    h_and_e, brown, faint = _classify(pixels, glass)
    stained = h_and_e | brown
    if brown.any():
        stained &= ~_coverslip_edges(faint | stained, h_and_e, pixel_um)
    on_glass = bool(glass.bare.any())
    if not on_glass and stained.mean() < 0.9:
        # A camera's field may be all tissue, under a lamp of any colour.
        lit = replace(glass, bare=~glass.textured, local=np.broadcast_to(glass.lamp, glass.local.shape))
        stained |= _classify(pixels, lit)[:2].any(axis=0)
    reach = max(1, round(_REACH_UM / pixel_um))
    mask = ndimage.binary_dilation(_without_small(stained, 3), np.ones((3, 3)), reach, mask=faint)
    mask = _without_small(mask, max(3, _MIN_FRAGMENT_UM2 / pixel_um**2))
    if not mask.any():
        return mask, None
    warning = stain_warning(pixels, mask, glass.lamp, on_glass=on_glass)
    # Fat is glass inside thin walls.
    return ~_without_small(~mask, _MAX_HOLE_UM2 / pixel_um**2), warning


def find_tissue(slide: Slide, mpp: float) -> Tissue:
    """Find the tissue on a slide of that resolution."""
    pixels, pixel_px = slide.overview(max(MASK_MPP / mpp, max(slide.width, slide.height) / MAX_MASK_PX * 1.5))
    gaps = Gaps(slide, pixels.shape, pixel_px) if slide.has_gaps else None
    if gaps:
        gaps.fill(pixels)
    check_brightfield(slide.path, pixels[::4, ::4])
    if (padding := coloured_padding(pixels)) is not None:
        pixels[padding] = 0
    mask, warning = tissue_in(pixels, pixel_px * mpp)
    if gaps is None:
        return Tissue(mask, pixel_px, warning)
    lost = gaps.lost(pixels, mask, mpp)
    return Tissue(mask | lost, pixel_px, warning, lost)


def cached_tissue(slide: Slide, mpp: float, grid: Grid) -> TissueTiles:
    """Find the tissue on a grid, or recall it from an earlier run."""
    key = digest(slide.content_key, mpp, READING_REVISION, grid, SETTINGS)[:32]
    masks = _FOUND.get(f"{key}-masks")
    warning = _FOUND.get(f"{key}-stain")
    if masks is not None and warning is not None:
        return TissueTiles(masks[0], masks[1], str(warning))
    found = find_tissue(slide, mpp).on(grid)
    _FOUND.put(f"{key}-masks", np.stack([found.tiles, found.lost]))
    _FOUND.put(f"{key}-stain", np.array(found.stain_warning))
    return found
