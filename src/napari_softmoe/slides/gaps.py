"""Parts of a slide for which the file holds no pixels, and whether tissue is lost in them.

Scanners and writers leave out glass, and that is harmless. A copy that stopped halfway leaves out tissue, and the rest
of the slide would then look benign.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.glass import Mask
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

_CUT_UM = 50.0
"""So much stained tissue must end right at a gap's edge for the gap to cut through it."""
_STAIN_CHROMA = 12
_READ_PX = 2048


def _stained(pixels: Pixels) -> Mask:
    """Glass, padding and zeros are grey. Every stain takes out green."""
    brightest = np.maximum(pixels[..., 0], pixels[..., 2]).astype(np.int16)
    return np.asarray(brightest - pixels[..., 1] > _STAIN_CHROMA)


def _around(box: Box, factor: float) -> Box:
    """Return the pixels, ``factor`` times as large, that a box touches."""
    return Box(*np.floor(np.divide(box[:2], factor)).astype(int), *np.ceil(np.divide(box[2:], factor)).astype(int))


def _borders(box: Box, width: int) -> Iterator[Box]:
    """Yield the strips that lie just outside each side of a box."""
    yield box._replace(top=box.top - width, bottom=box.top)
    yield box._replace(top=box.bottom, bottom=box.bottom + width)
    yield box._replace(left=box.left - width, right=box.left)
    yield box._replace(left=box.right, right=box.right + width)


class Gaps:
    """The gaps of all stored levels, on an overview of that shape whose pixels are ``pixel_px`` level-0 pixels wide."""

    def __init__(self, slide: Slide, shape: tuple[int, ...], pixel_px: float) -> None:
        self._slide = slide
        self._pixel_px = pixel_px
        self._whole = Box(0, 0, shape[1], shape[0])

    def _mask(self, level: int, *, touched: bool) -> Mask:
        """Return the pixels that lie wholly in a level's gaps, or those that the gaps touch."""
        factor = self._pixel_px / self._slide.downsamples[level]
        mask = np.zeros((self._whole.height, self._whole.width), bool)
        for gap in self._slide.gaps[level]:
            mask[_around(gap, factor).slices()] = True
        return mask if touched else np.asarray(ndimage.binary_erosion(mask, np.ones((3, 3)), border_value=1))

    def fill(self, overview: Pixels) -> None:
        """Paint the overview's gaps from any level that has those pixels, and white where none has."""
        own = self._slide.level_for(self._pixel_px, stored=True)
        waiting = self._mask(own, touched=True)
        overview[waiting] = 255
        for level in sorted(self._slide.gaps, key=lambda level: (level > own, abs(level - own))):
            found = waiting & ~self._mask(level, touched=True)
            waiting &= ~found
            factor = self._slide.downsamples[level] / self._pixel_px
            side = max(1, min(_READ_PX, int(_READ_PX * factor)))
            for block in self._whole.tiles(side, side) if found.any() else ():
                wanted = found[block.slices()]
                if wanted.any():
                    pixels = self._slide.read_for_display(level, _around(block, factor))
                    sized = Image.fromarray(pixels).resize((block.width, block.height), Image.Resampling.BOX)
                    overview[block.slices()][wanted] = np.asarray(sized)[wanted]

    def _cuts(self, gap: Box, tissue: Mask, mpp: float) -> bool:
        """Tell whether tissue ends at a gap's very edge. Where glass was left out, it has ended before."""
        reach = 2 * int(np.ceil(self._pixel_px))
        for border, line in zip(_borders(gap, reach), _borders(gap, 1), strict=True):
            near = _around(border, self._pixel_px).clip(self._whole)
            if not near.empty and tissue[near.slices()].any():
                stained = _stained(self._slide.read_for_display(0, line))
                if stained.sum() >= min(_CUT_UM / mpp, 0.8 * stained.size):
                    return True
        return False

    def lost(self, overview: Pixels, tissue: Mask, mpp: float) -> Mask:
        """Return the gaps that cut through tissue, and the tissue that one level shows in another's gap."""
        anywhere = np.logical_or.reduce([self._mask(level, touched=False) for level in self._slide.gaps])
        lost = np.asarray(ndimage.binary_opening(anywhere & tissue & _stained(overview), np.ones((2, 2))))
        for gap in self._slide.gaps[0]:
            if self._cuts(gap, tissue, mpp):
                lost[_around(gap, self._pixel_px).slices()] = True
        return lost
