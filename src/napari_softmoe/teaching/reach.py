"""How far strokes carry. "Not tumour" alone must clear a benign slide, and yet leave a tumour lit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.heatmaps.fine_map import Plane
from napari_softmoe.teaching.kernel import Kernel, fit_correction
from napari_softmoe.teaching.patches import NO_ROW, Mask, Patches, thinned


@dataclass(frozen=True)
class KernelSettings:
    """The settings of one correction."""

    kernel: Kernel
    ridge: float
    aim: float
    """How far past the cutoff, in logits, the correction aims to put the patches under strokes."""
    smoothing_patches: float = 1.2
    caution: str = ""
    """What the person who teaches should bear in mind."""


WITH_TUMOUR = KernelSettings(
    Kernel(sharpness=4, nearby_patches=12, nearby_sharpness=1), ridge=4.0, aim=7.0, smoothing_patches=1.8
)
"""For strokes that show some tumour."""
SWEEPING = KernelSettings(Kernel(sharpness=3), ridge=0.3, aim=3.0)
"""For "not tumour" on what the model was surest of: the whole slide's false alarms should go."""
CAREFUL = KernelSettings(
    Kernel(sharpness=9.5, nearby_patches=3.75),
    ridge=0.5,
    aim=3.0,
    caution=(
        "Brighter places may be tumour, so only near or very alike tissue was dimmed. "
        "Next, dab the brightest as Tumour or as Not tumour."
    ),
)
"""For "not tumour" while surer places stay lit, which may well be tumour."""

_DENIED_QUANTILE = 0.7
_LEAST_SURE_LOGIT = 1.0
_COVERED = 0.6
_CAREFUL_SHARE = 0.045
_SAMPLE = 1500
_MOST_HELD = 150


@dataclass(frozen=True)
class Reach:
    """The settings of a correction, and the flat indices of the pixels that it should leave as they are."""

    settings: KernelSettings
    held: NDArray[np.intp]


def reach_of_denial(sureness: Plane, denied: Mask, examples: NDArray[np.intp], patches: Patches) -> Reach:
    """Choose the reach of strokes that all say "not tumour".

    A place *stands* if the model is surer of it than of what was denied, and it looks unlike that. The strokes say
    nothing against such a place, so it is held; where many stand, the slide is treated as one with tumour.

    ``sureness`` is the logit past the cutoff, and ``examples`` are flat indices of ``denied`` pixels.
    """
    lit = (sureness >= 0) & (patches.row != NO_ROW)
    lit_and_denied = sureness[lit & denied]
    denied_level = np.quantile(lit_and_denied, _DENIED_QUANTILE) if len(lit_and_denied) else 0.0
    surer = lit & ~denied & (sureness > max(denied_level, _LEAST_SURE_LOGIT))

    sample = thinned(surer, _SAMPLE)
    coverage = fit_correction(Kernel(), patches.at(examples), np.ones(len(examples), np.float32), SWEEPING.ridge)
    standing = sample[coverage.at(patches.at(sample)) < _COVERED]

    standing_pixels = surer.sum() * len(standing) / max(len(sample), 1)
    settings = CAREFUL if standing_pixels > _CAREFUL_SHARE * lit.sum() else SWEEPING
    return Reach(settings, standing[:: len(standing) // _MOST_HELD + 1])
