"""Simulated artefacts, added to real square instances at about 0.8 mpp."""

import numpy as np
from scipy import ndimage
from skimage.color import hed_from_rgb, rgb_from_hed


def _from_centre(pixels):
    return np.mgrid[: len(pixels), : len(pixels)] - len(pixels) / 2


def _band(pixels, rng, width_px):
    """Return a wavy band with soft edges that crosses the instance."""
    y, x = _from_centre(pixels)
    angle = rng.uniform(0, np.pi)
    across, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    distance = abs(across - rng.uniform(-50, 50) - 8 * np.sin(along / 35))
    return ((width_px / 2 - distance) / 4).clip(0, 1)[..., None]


def blur(pixels, rng):
    """Out of focus, by a Gaussian of 1.2 to 3 micrometres."""
    sigma = rng.uniform(1.5, 3.8)
    return ndimage.gaussian_filter(pixels, (sigma, sigma, 0))


def fold(pixels, rng):
    """A band 40 to 90 micrometres wide where the section lies three layers thick."""
    layers = [np.roll(pixels[::step], rng.integers(30, 200, 2), (0, 1)) / 255 for step in (1, -1)]
    through = ndimage.gaussian_filter(layers[0] * layers[1], (1, 1, 0))
    return (pixels * through ** _band(pixels, rng, rng.uniform(50, 115))).astype(np.uint8)


def bubble(pixels, rng):
    """The dark rim of a bubble, 5 to 12 micrometres wide, with pale and soft tissue inside it."""
    radius, angle = rng.uniform(70, 500), rng.uniform(0, 2 * np.pi)
    y, x = _from_centre(pixels)
    offset = radius + rng.uniform(-60, 30)
    distance = np.hypot(x - offset * np.cos(angle), y - offset * np.sin(angle))[..., None] - radius
    inside = np.where(distance < 0, 0.8 * ndimage.gaussian_filter(pixels, (1, 1, 0)) + 45, pixels)
    rim = np.exp(-((distance / rng.uniform(3, 8)) ** 4))
    return (inside * (1 - rim) + rim * (0.15 * inside + rng.uniform(10, 50))).astype(np.uint8)


def marker(pixels, rng):
    """A stroke of green, blue or black ink over the tissue."""
    ink = np.array([(0.25, 0.7, 0.45), (0.2, 0.4, 0.85), (0.16, 0.16, 0.16)][rng.integers(3)])
    return (pixels * ink ** (rng.uniform(0.7, 1.2) * _band(pixels, rng, rng.uniform(70, 300)))).astype(np.uint8)


def stain(pixels, rng):
    """No eosin, no haematoxylin, faded to a fifth, or browned."""
    kind = rng.integers(4)
    if kind == 3:
        return (pixels * (pixels.mean(-1, keepdims=True) / 255) ** np.array([0, 0.4, 1.3])).astype(np.uint8)
    mixing = hed_from_rgb * np.array([(1, 0.05, 0.05), (0.05, 1, 0.05), (0.2, 0.2, 0.2)][kind]) @ rgb_from_hed
    return (np.exp(np.log((pixels + 1.0) / 256) @ mixing) * 256 - 0.5).clip(0, 255).astype(np.uint8)


ARTEFACTS = {"blur": blur, "fold": fold, "bubble": bubble, "marker": marker, "stain": stain}


def _deepened(pixels, stain, colour):
    """Pile one stain onto the places that have most of it. Their shapes stay those of the real tissue."""
    density = -np.log((pixels + 1.0) / 256)
    amount = ndimage.gaussian_filter((density @ hed_from_rgb)[..., stain], 5)
    low, high = np.quantile(amount, [0.55, 0.85])
    weight = ((amount - low) / (high - low + 1e-6)).clip(0, 1)[..., None] * (density[..., 1:2] > 0.2)
    return (pixels * np.divide(colour, (200, 140, 190)) ** weight).astype(np.uint8)


def nuclear_clumps(pixels):
    """No artefact: crowded nuclei as dark as those of a frozen section."""
    return _deepened(pixels, 0, (29, 35, 89))


def thick_collagen(pixels):
    """No artefact: the deep pink that collagen has in a frozen section."""
    return _deepened(pixels, 1, (165, 30, 110))


LOOKALIKES = {"nuclear clumps": nuclear_clumps, "thick collagen": thick_collagen}
"""Tissue that is as dark as a fold."""
