"""Telling a fold from tissue that is dark by itself, as crowded nuclei and thick collagen are in a frozen section."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_ANGLES = np.arange(12) * np.pi / 12
_STRIP_PX = 3
_STRAIGHT = 0.45
_SAME_STAIN = (-0.3, 0.45)
"""How far the logarithm of red's share may move in a fold. It rises a little, because stray light caps green first."""

Plane = NDArray[np.float32]
Mask = NDArray[np.bool_]


def _straightness(dark: Mask) -> float:
    """Return the share of a mask's variance that parallel strips explain, at their best angle."""
    y, x = np.indices(dark.shape).reshape(2, -1)
    centred = dark.ravel() - dark.mean()
    explained = []
    for angle in _ANGLES:
        strips = ((x * np.cos(angle) + y * np.sin(angle) + dark.shape[1]) // _STRIP_PX).astype(int)
        explained.append((np.bincount(strips, centred) ** 2 / np.maximum(np.bincount(strips), 1)).sum())
    return float(max(explained) / (centred @ centred))


def is_folded(red: Plane, green: Plane, tissue: Mask) -> bool:
    """A fold is a straight, dark band with far lighter tissue on both sides, and with that tissue's own hue.

    ``red`` and ``green`` are optical densities. Nuclei are bluer than what lies around them, and collagen is pinker.
    """
    inner = ndimage.minimum_filter(tissue, 3)
    if inner.mean() < 0.25:
        return False
    smooth = ndimage.uniform_filter(green, 5)
    darkest = np.quantile(smooth, 0.88)
    lightest = np.quantile(smooth[inner], 0.15)
    if darkest <= 1.0 or darkest <= 2.6 * lightest:
        return False
    sides, _ = ndimage.label(smooth < 0.6 * darkest)
    if (np.bincount(sides[inner])[1:] > 0.03 * green.size).sum() < 2:
        return False
    dark = smooth > (darkest + lightest) / 2
    band, beside = (max(red[part].mean(), 0.01) / green[part].mean() for part in (dark, inner & ~dark))
    return bool(_SAME_STAIN[0] < np.log(band / beside) < _SAME_STAIN[1]) and _straightness(dark) > _STRAIGHT
