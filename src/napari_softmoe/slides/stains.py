"""How much of each colour a section absorbs, and whether that is what H&E does."""

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.slides.source import Pixels

IMMUNOSTAIN = "this looks like an immunostain (brown or blue, with no eosin), and models are made for H&E."
_FLARE = 8
"""Grey levels of stray light, which also keep the density of black finite."""
_LOG = np.log(np.arange(256, dtype=np.float32) + _FLARE)
_SAMPLE = 50_000
_MIN_SAMPLE = 30
_VISIBLE = 0.1

Densities = NDArray[np.float32]


def absorbance(pixels: Pixels, glass: NDArray[np.float32]) -> tuple[Densities, Densities, Densities]:
    """Return the natural-log optical density of red, green and blue, against glass of one colour or of many."""
    light = np.log(glass + _FLARE)
    red, green, blue = (light[..., colour] - _LOG[pixels[..., colour]] for colour in range(3))
    return red, green, blue


def stain_warning(pixels: Pixels, mask: NDArray[np.bool_], lamp: NDArray[np.float32], *, on_glass: bool) -> str | None:
    """Say so if the tissue under ``mask`` is not stained with H&E. ``on_glass`` tells that ``lamp`` is no estimate."""
    step = max(1, int(np.sqrt(np.count_nonzero(mask) / _SAMPLE)))
    densities = np.array(absorbance(pixels[::step, ::step][mask[::step, ::step]], lamp))
    red, green, blue = densities[:, densities[1] > _VISIBLE]
    if len(green) < _MIN_SAMPLE:
        return None
    brown = ((blue > 1.1 * green) & (red < 0.85 * green)).mean()
    pink = ((blue < 0.9 * green) & (red < 0.7 * green)).mean()
    # H&E takes out green: this is 0.25 to 0.65 for it, and under 0.2 for a counterstain or for DAB.
    dip = 1 - (red + blue) / (2 * green)
    enough_brown = 0.01 if np.median(dip) < 0.2 else 0.05
    has_dab = brown > max(enough_brown, pink) and pink < 0.25
    # Crowded nuclei in a frozen section are as blue as a counterstain, but much darker.
    pale_blue = np.median(red / green) > 1 and np.median(green) < 0.55
    counterstain_only = on_glass and pale_blue and pink < 0.005 and np.quantile(dip, 0.9) < 0.27
    return IMMUNOSTAIN if has_dab or counterstain_only else None
