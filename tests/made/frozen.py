"""The frozen stand-in on other glass, with another halo, lighter or darker. The benchmark uses it too."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

FAR_GLASS = {"bright": (242, 237, 238), "dim": (214, 204, 221)}
_HALO = np.divide((227, 197, 222), FAR_GLASS["bright"])
_COARSE = 8


@dataclass(frozen=True)
class Look:
    """``halo`` is a share of the strongest darkening that was seen, and ``darkness`` multiplies optical density."""

    glass: str
    halo: float
    halo_mm: float
    darkness: float


def _enlarged(coarse, shape):
    return np.asarray(Image.fromarray(coarse.astype(np.float32)).resize(shape[1::-1], Image.Resampling.BILINEAR))


def outline_of(pixels):
    """The tissue in blocks of 8 px, told without the product: only tissue takes out red."""
    dark = np.asarray(Image.fromarray(pixels[..., 0]).reduce(_COARSE)) < 205
    return ndimage.binary_fill_holes(ndimage.binary_closing(dark, iterations=2))


def varied(pixels, mpp, look):
    tissue = outline_of(pixels)
    away_mm = ndimage.distance_transform_edt(~tissue) * _COARSE * mpp / 1000
    falloff = _enlarged(ndimage.gaussian_filter(np.exp(-3 * away_mm / look.halo_mm), 2), pixels.shape)
    inside = _enlarged(tissue, pixels.shape) > 0.5
    y_um, x_um = (np.arange(side, dtype=np.float32) * mpp for side in inside.shape)
    stripes = 1.5 * (x_um // 400 % 2)
    dots = 4 * np.outer(np.cos(y_um / 60) ** 16, np.cos(x_um / 60) ** 16)
    noise = np.random.default_rng(0).standard_normal(inside.shape, np.float32)
    own_glass = np.median(pixels[:, :50], axis=(0, 1))
    result = np.empty_like(pixels)
    for colour, far in enumerate(FAR_GLASS[look.glass]):
        glass = far * np.exp(float(np.log(_HALO[colour])) * look.halo * falloff) - stripes - dots + noise
        stained = (far * (np.arange(256) / own_glass[colour]) ** look.darkness).astype(np.float32)
        result[..., colour] = np.where(inside, stained[pixels[..., colour]], glass).clip(1, 255)
    return result
