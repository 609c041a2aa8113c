"""Where a slide is bare glass, and what colour the glass has there.

Glass differs between slides and lamps, and around a frozen section it darkens to the pink of pale tissue. But it
changes smoothly, while tissue has texture and an edge. So glass is whatever can be reached, over smooth ground, from
places that are plainly glass.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from napari_softmoe.slides.source import Pixels

BLOCK_UM = 32.0
_ROUGHNESS = (1.5, 3.0)
"""The limit for glass, in grey levels between neighbouring pixels, on the cleanest and on the noisiest scans."""
_MAX_STEP = 5
"""In grey levels between neighbouring blocks. The steepest darkening around a frozen section is about half of it."""
_DARKEST_SHARE = 0.7
_SAME_GLASS = 3
_ENOUGH = 0.05
_ENOUGH_IF_UNTINTED = 0.005
_WIDE_BLOCKS = 100
_TEXTURE = 0.02
_BAND_BLOCKS = 64

Mask = NDArray[np.bool_]
Colours = NDArray[np.float32]


@dataclass(frozen=True)
class Glass:
    """A slide's overview in blocks of ``block_px`` of its pixels.

    Attributes
    ----------
    bare
        Blocks that hold nothing.
    textured
        Blocks that are rough, as are all their neighbours, which the edge of a marker's stroke is not.
    local
        The colour that each block would have if it were bare.
    lamp
        The colour of the glass far from tissue or, if no glass shows, that of the brightest places.
    """

    block_px: int
    bare: Mask
    textured: Mask
    local: Colours
    lamp: Colours


def _roughness(green: NDArray[np.uint8], block_px: int) -> Colours:
    """Return each block's mean difference between neighbouring pixels."""
    bands = []
    for top in range(0, len(green), _BAND_BLOCKS * block_px):
        band = green[top : top + _BAND_BLOCKS * block_px].astype(np.int16)
        change = np.zeros(band.shape, np.float32)
        change[1:] = abs(band[1:] - band[:-1])
        change[:, 1:] += abs(band[:, 1:] - band[:, :-1])
        bands.append(np.asarray(Image.fromarray(change).reduce(block_px)) / 2)
    return np.concatenate(bands)


def _steps(green: NDArray[np.int16]) -> NDArray[np.int16]:
    """Return how far each block's brightness is from that of the block above it or to its left."""
    down = abs(np.diff(green, axis=0, prepend=green[:1]))
    across = abs(np.diff(green, axis=1, prepend=green[:, :1]))
    return np.asarray(np.maximum(down, across))


def _plain_glass(colours: NDArray[np.int16], smooth: Mask) -> Mask | None:
    """Return smooth blocks of a colour that glass has, if there are enough to believe."""
    red, green, blue = np.moveaxis(colours, -1, 0)
    darkest = np.minimum(np.minimum(red, green), blue)
    brightest = np.maximum(np.maximum(red, green), blue)
    nearly_grey = (darkest > 140) & (brightest - darkest <= 32)
    # A lamp tilts the spectrum. Only a stain makes a dip at green.
    dip = (red + blue) // 2 - green
    no_dip = (dip <= 10) & (dip >= -30)
    lamp = no_dip & (brightest > 190) & (green > 150) & (darkest > 90)
    plain = smooth & (nearly_grey | lamp)
    # Pure white is often padding, around scanned glass of another tint.
    unpadded = plain & (darkest < 254)
    for blocks, share in ((unpadded, _ENOUGH), (plain, _ENOUGH), (plain & no_dip, _ENOUGH_IF_UNTINTED)):
        if blocks.mean() > share:
            return np.asarray(blocks)
    return None


def _grow(smooth: Mask, green: NDArray[np.int16], usual_green: float) -> Mask:
    """Return the smooth ground that joins glass of the usual brightness, or is cut off but no darker."""
    parts, count = ndimage.label(smooth & (green > _DARKEST_SHARE * usual_green))

    def joined_to(seeds: Mask) -> Mask:
        chosen = np.zeros(count + 1, bool)
        chosen[parts[seeds]] = True
        chosen[0] = False
        return np.asarray(chosen[parts])

    open_glass = joined_to(green >= usual_green - _SAME_GLASS)
    darkest = np.quantile(green[open_glass], 0.01)
    return joined_to(green >= darkest - _SAME_GLASS) if darkest < usual_green - 2 * _SAME_GLASS else open_glass


def _other_tints(smooth: Mask, colours: NDArray[np.int16], far: Colours) -> Mask:
    """Return wide, featureless areas that are nearly as clear as the glass, such as another pass of the scanner."""
    red, green, blue = np.moveaxis(np.log(far / np.maximum(colours[smooth], 1)), -1, 0)
    clear = np.zeros_like(smooth)
    clear[smooth] = (green < 0.12) & (green - (red + blue) / 2 < 0.03)
    parts, _ = ndimage.label(clear)
    return np.asarray(clear & (np.bincount(parts.ravel()) >= _WIDE_BLOCKS)[parts])


def _brightest(pixels: Pixels) -> Colours:
    step = max(1, max(pixels.shape) // 256)
    sample = pixels[::step, ::step].reshape(-1, 3)
    brightness = sample.sum(-1)
    return np.asarray(sample[brightness >= np.quantile(brightness, 0.99)].mean(0), np.float32)


def find_glass(pixels: Pixels, pixel_um: float) -> Glass:
    """Survey an overview whose pixels are that wide."""
    block_px = max(2, round(BLOCK_UM / pixel_um))
    colours = np.asarray(Image.fromarray(pixels).reduce(block_px)).astype(np.int16)
    green = colours[..., 1]
    roughness = _roughness(pixels[..., 1], block_px)
    rough = roughness > _TEXTURE * (green + 8)
    textured = ndimage.minimum_filter(rough, 3)
    smooth = (roughness <= _ROUGHNESS[1]) & (_steps(green) <= _MAX_STEP)
    plain = _plain_glass(colours, smooth)
    if plain is None:
        white = np.full(colours.shape, 255, np.float32)
        return Glass(block_px, np.zeros_like(smooth), textured, white, _brightest(pixels))
    smooth &= roughness <= np.clip(2 * np.median(roughness[plain]), *_ROUGHNESS)
    usual_green = float(np.median(green[plain & smooth]))
    bare = _grow(smooth, green, usual_green)
    far = np.median(colours[plain & (green >= usual_green)], axis=0).astype(np.float32)
    bare |= _other_tints(smooth & ~bare, colours, far)
    # Padding is bare, but tells nothing about the glass beside it.
    scanned = bare & (green < 254)
    if not scanned.any() or far[1] >= 254:
        scanned = bare
    nearest = ndimage.distance_transform_cdt(~scanned, return_distances=False, return_indices=True)
    local = colours[tuple(nearest)].astype(np.float32)
    # What has texture is no halo, so it may be paler than the halo and still be tissue.
    local[textured] = far
    return Glass(block_px, bare, textured, local, far)
