"""Artefacts in one instance, told from a few optical measurements. ``benchmarks/quality.py`` measures each flag.

The limits were set on artefacts that were simulated on paraffin sections. Densities are natural-log optical
densities, on a copy of the instance with pixels of about 3.5 micrometres.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.slides.source import Pixels

REVISION = 1
"""Part of the scoring key: raise it when a flag changes."""
_FINE_UM = 0.89
_COARSE = 4
_MIN_SIDE_PX = 24
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 8) / 263)
_TISSUE_DENSITY = 0.15

Plane = NDArray[np.float32]


def _roughness(green: NDArray[np.uint8]) -> float:
    """Return the mean size of the Laplacian."""
    v = green.astype(np.int16)
    return float(abs(4 * v[1:-1, 1:-1] - v[:-2, 1:-1] - v[2:, 1:-1] - v[1:-1, :-2] - v[1:-1, 2:]).mean())


def _blurred(fine: Image.Image, coarse: Pixels) -> bool:
    """Blur takes the fine texture and leaves the coarse."""
    texture = _roughness(coarse[..., 1])
    return texture > 8 and _roughness(np.asarray(fine.getchannel("G"))) < 0.2 * texture


def _folded(green: Plane, tissue: NDArray[np.bool_]) -> bool:
    """A fold is a broad patch that is dark, and far darker than the tissue beside it."""
    smooth = ndimage.uniform_filter(green, 5)
    inner = ndimage.minimum_filter(tissue, 3)
    if inner.mean() < 0.25:
        return False
    darkest = np.quantile(smooth, 0.88)
    return bool(darkest > 1.0 and darkest > 2.6 * np.quantile(smooth[inner], 0.15))


def _span(mask: NDArray[np.bool_]) -> float:
    """Return how far the largest connected part reaches, as a share of the side."""
    if not mask.any():
        return 0.0
    boxes = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
    return float(max(part.stop - part.start for box in boxes for part in box)) / len(mask)


def _oddly_stained(red: Plane, green: Plane, blue: Plane) -> bool:
    """Both stains absorb green most; a missing one, or browning, shifts the other colours' share."""
    total = green.sum()
    in_range = 0.06 < red.sum() / total < 0.85 and 0.27 < blue.sum() / total < 0.92
    return not in_range or bool(np.quantile(green, 0.98) < 0.4)


def quality_flags(instance: Pixels, side_um: float, slide_mpp: float) -> Flag:
    """Return the artefacts in an instance that is ``side_um`` wide, from a slide of that resolution."""
    fine, flags = Image.fromarray(instance), Flag(0)
    # A coarse scan that was enlarged for the model is not out of focus.
    if (side_px := round(side_um / max(_FINE_UM, 1.14 * slide_mpp))) < 0.9 * len(instance):
        fine = fine.resize((side_px, side_px), Image.Resampling.BOX)
    if fine.width < _MIN_SIDE_PX:
        return flags
    coarse = np.asarray(fine.reduce(_COARSE))
    red, green, blue = (_DENSITY[coarse[..., colour]] for colour in range(3))
    mean, tissue = (red + green + blue) / 3, green > _TISSUE_DENSITY
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    # Green and blue ink absorb red most. Black ink and the rim of a bubble absorb all colours; only ink is broad.
    ink = (red > 1.03 * green + 0.05) & (red > 0.5)
    black = ndimage.minimum_filter((red > 1.15) & (chroma < 0.45 * mean), 7)
    if ink.mean() > 0.03 or black.mean() > 0.05:
        flags |= Flag.MARKER
    elif _span((mean > 1) & (chroma < 0.22 * mean)) > 0.3:
        flags |= Flag.BUBBLE
    else:
        if _folded(green, tissue):
            flags |= Flag.FOLD
        # Tinted glass would pass for faded tissue, so only what is coloured counts.
        if (stained := tissue & (chroma > 0.04)).mean() > 0.4 and _oddly_stained(
            red[stained], green[stained], blue[stained]
        ):
            flags |= Flag.STAIN
    return flags | Flag.BLUR if _blurred(fine, coarse) else flags
