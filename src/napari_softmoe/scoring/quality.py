"""Artefacts in one tile, told from a few optical measurements. ``benchmarks/quality.py`` measures each flag.

The limits were set on artefacts that were simulated on paraffin sections, and on a stand-in for frozen ones.
Densities are natural-log optical densities, on a copy of the tile with pixels of about 3.5 micrometres, or of 7
in the wide look.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.scoring.tissue_folds import is_folded
from napari_softmoe.slides.source import Pixels

REVISION = 3
"""Part of the scoring key: raise it when a flag changes."""
_FINE_UM = 0.89
_COARSE = 4
_MIN_SIDE_PX = 24
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 8) / 263)
_TISSUE_DENSITY = 0.15
_INKED_SHARE = 0.03

Plane = NDArray[np.float32]


def _roughness(green: NDArray[np.uint8]) -> float:
    """Return the mean size of the Laplacian."""
    v = green.astype(np.int16)
    return float(abs(4 * v[1:-1, 1:-1] - v[:-2, 1:-1] - v[2:, 1:-1] - v[1:-1, :-2] - v[1:-1, 2:]).mean())


def _blurred(fine: Image.Image, coarse: Pixels) -> bool:
    """Blur takes the fine texture and leaves the coarse."""
    texture = _roughness(coarse[..., 1])
    return texture > 8 and _roughness(np.asarray(fine.getchannel("G"))) < 0.2 * texture


def _inked(red: Plane, green: Plane, blue: Plane) -> bool:
    """Green and blue ink take out red, and leave no gaps. Crowded nuclei do too, but they also take out some blue."""
    covered = ndimage.minimum_filter(red, 5) > 0.5
    if covered.mean() <= _INKED_SHARE:
        return False
    red, green, blue = (ndimage.uniform_filter(plane, 5) for plane in (red, green, blue))
    blue_ink = (red > green) & (blue < 0.42 * red)
    green_ink = (red > 1.2 * green) & (blue > 0.75 * green)
    any_ink = red > 1.1 * green + 0.2
    return bool((covered & (blue_ink | green_ink | any_ink)).mean() > _INKED_SHARE)


def _span(mask: NDArray[np.bool_]) -> float:
    """Return how far the largest connected part reaches, as a share of the side."""
    if not mask.any():
        return 0.0
    boxes = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
    return float(max(part.stop - part.start for box in boxes for part in box)) / len(mask)


def _oddly_stained(red: Plane, green: Plane, blue: Plane) -> bool:
    """Both stains absorb green most; a missing one, or browning, shifts the other colours' share."""
    red_share = red.sum() / green.sum()
    blue_share = blue.sum() / green.sum()
    if red_share <= 0.06 or not 0.27 < blue_share < 0.92:
        return True
    if red_share > 0.8:
        # A frozen section is as blue as haematoxylin alone, but its hue varies from place to place.
        pinkest, bluest = np.quantile(red / green, [0.05, 0.95])
        if bluest - pinkest < 0.15:
            return True
    # Collagen is pale too, but pure pink.
    return bool(red_share > 0.45 and np.quantile(green, 0.98) < 0.4)


def _colour_flags(coarse: Pixels) -> Flag:
    red, green, blue = (_DENSITY[coarse[..., colour]] for colour in range(3))
    mean = (red + green + blue) / 3
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    # Black ink and the rim of a bubble absorb all colours; only ink is broad.
    black = ndimage.minimum_filter((red > 1.15) & (chroma < 0.45 * mean), 7)
    if black.mean() > 0.05 or _inked(red, green, blue):
        return Flag.MARKER
    if _span((mean > 1) & (chroma < 0.22 * mean)) > 0.3:
        return Flag.BUBBLE
    tissue = green > _TISSUE_DENSITY
    flags = Flag.FOLD if is_folded(red, green, tissue) else Flag(0)
    # Tinted glass would pass for faded tissue, so only what is coloured counts.
    stained = tissue & (chroma > 0.04)
    if stained.mean() > 0.4 and _oddly_stained(red[stained], green[stained], blue[stained]):
        flags |= Flag.STAIN
    return flags


def quality_flags(tile: Pixels, side_um: float, slide_mpp: float) -> Flag:
    """Return the artefacts in a tile that is ``side_um`` wide, from a slide of that resolution."""
    fine = Image.fromarray(tile)
    # A coarse scan that was enlarged for the model is not out of focus.
    side_px = round(side_um / max(_FINE_UM, 1.14 * slide_mpp))
    if side_px < 0.9 * len(tile):
        fine = fine.resize((side_px, side_px), Image.Resampling.BOX)
    if fine.width < _MIN_SIDE_PX:
        return Flag(0)
    coarse = np.asarray(fine.reduce(_COARSE))
    flags = _colour_flags(coarse)
    return flags | Flag.BLUR if _blurred(fine, coarse) else flags
