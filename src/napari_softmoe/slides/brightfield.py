"""Telling a brightfield image from a fluorescence image by its pixels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.slides.source import Pixels, is_unreadable, not_brightfield

_PADDING_SAMPLE = 20_000
_PADDING_SHARE = 0.02


def coloured_padding(pixels: Pixels) -> NDArray[np.bool_] | None:
    """Return where a writer has filled the unscanned area with a colour. Zeros in YCbCr, for one, come out green."""
    every = pixels.reshape(-1, 3)
    sample = every[:: len(every) // _PADDING_SAMPLE | 1]
    colours, counts = np.unique(sample[(sample.min(-1) < 20) & ~is_unreadable(sample)], axis=0, return_counts=True)
    if counts.max(initial=0) < _PADDING_SHARE * len(sample) or (colour := colours[counts.argmax()]).max() <= 24:
        return None
    if (sample.min(-1) > 50).sum() <= (len(sample) - counts.max()) / 2:
        return None  # the rest is not lit by a lamp, so this colour may be a dye's
    low, high = (np.clip(colour.astype(int) + step, 0, 255).astype(np.uint8) for step in (-8, 8))
    return np.asarray(((pixels >= low) & (pixels <= high)).all(-1))


def check_brightfield(path: Path, pixels: Pixels) -> None:
    """Refuse what glows on black. Under a lamp, even dense tissue lets some of every colour through."""
    if pixels.size and (padding := coloured_padding(pixels)) is not None:
        pixels = pixels[~padding]
    lit = pixels[(pixels.max(-1) > 24) & ~is_unreadable(pixels)]
    if lit.size > 0.01 * pixels.size and (lit.min(-1) > 50).mean() < 0.1 and (lit.min(-1) < 20).mean() > 0.5:
        raise not_brightfield(path, "dark with bright colours, probably fluorescence")
