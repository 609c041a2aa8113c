"""Flips, quarter turns, stain jitter and zoom."""

import numpy as np
from PIL import Image
from skimage.color import hed_from_rgb, rgb_from_hed

from napari_softmoe.slides.source import Pixels
from napari_softmoe.training.recipe import Augment

_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


def restain(pixels: Pixels, strengths: np.ndarray) -> Pixels:
    """Scale the amounts of haematoxylin, eosin and the residual colour. Glass stays white."""
    mixing = (hed_from_rgb * strengths @ rgb_from_hed).astype(np.float32)
    return np.asarray(np.exp(-_DENSITY[pixels] @ mixing) * 256 - 0.5).clip(0, 255).astype(np.uint8)


def augment(instances: Pixels, settings: Augment, rng: np.random.Generator) -> Pixels:
    """Vary each instance of a bag on its own."""
    varied = []
    for pixels in instances:
        if settings.zoom:
            side = len(pixels) * (1 - rng.uniform(0, settings.zoom))
            x, y = rng.uniform(0, len(pixels) - side, 2)
            box = (x, y, x + side, y + side)
            pixels = np.asarray(Image.fromarray(pixels).resize(pixels.shape[:2], Image.Resampling.BICUBIC, box))
        if settings.flips:
            pixels = np.rot90(pixels[:, :: rng.choice((1, -1))], int(rng.integers(4)))
        if settings.stain:
            pixels = restain(pixels, 1 + rng.uniform(-settings.stain, settings.stain, 3))
        varied.append(pixels)
    return np.stack(varied)
