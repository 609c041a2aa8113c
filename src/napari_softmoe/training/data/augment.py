"""Varying tiles as labs and scanners do."""

import io

import numpy as np
from PIL import Image, ImageFilter
from skimage.color import hed_from_rgb, rgb_from_hed

from napari_softmoe.slides.source import Pixels
from napari_softmoe.training.recipe import Augment

_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_FROZEN_MIXING = np.array([[1.5, 0, 0], [0.7, 1.5, 0], [0, 0, 1.6]], np.float32)
"""From the densities of a paraffin section to those of a frozen one: thicker, and bluer where it is stained."""
_FROZEN_GLASS = np.array([0.14, 0.2, 0.12], np.float32)
_MAX_MEAN_DENSITY = 1.5
_BLURRED_SHARE = 0.5
_COMPRESSED_SHARE = 0.3


def recolour(pixels: Pixels, settings: Augment, rng: np.random.Generator) -> Pixels:
    """Give a tile the stains of another lab, and the colours of another scanner."""
    strengths = np.exp(rng.uniform(-settings.stain, settings.stain, 3))
    stains = rgb_from_hed + rng.normal(0, settings.colour / 3, (3, 3))
    mixing = hed_from_rgb * strengths @ stains
    glass = rng.uniform(0, settings.colour / 2) + rng.uniform(-1, 1, 3) * settings.colour / 3
    if rng.random() < settings.frozen:
        share = rng.uniform(0.5, 1.1)
        mixing = mixing @ (np.eye(3) + share * (_FROZEN_MIXING - np.eye(3)))
        glass = glass / 2 + rng.random() * _FROZEN_GLASS
    density = _DENSITY[pixels] @ mixing.astype(np.float32)
    contrast, saturation = np.exp(rng.uniform(-1.5, 1.5, 2) * settings.colour).tolist()
    grey = density.mean(-1, keepdims=True)
    density = contrast * (grey + saturation * (density - grey)) + glass.astype(np.float32)
    # What was dark already would turn black.
    density *= min(1.0, _MAX_MEAN_DENSITY / max(float(density.mean()), 1e-6))
    return np.asarray(np.exp(-density) * 256 - 0.5).clip(0, 255).astype(np.uint8)


def degrade(pixels: Pixels, most_blur_px: float, rng: np.random.Generator) -> Pixels:
    """Blur some tiles, and compress some, as a poorer scan would."""
    image = Image.fromarray(pixels)
    if most_blur_px and rng.random() < _BLURRED_SHARE:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.25, 1) * most_blur_px))
    if most_blur_px and rng.random() < _COMPRESSED_SHARE:
        stream = io.BytesIO()
        image.save(stream, "JPEG", quality=int(rng.integers(40, 90)))
        image = Image.open(stream)
    return np.asarray(image)
