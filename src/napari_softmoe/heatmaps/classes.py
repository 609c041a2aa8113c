"""Every class's probability for each tile, from a model that tells more than tumour from the rest."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.geometry import MAX_FINE_PIXELS

MAX_CLASSES = 256
NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class TileClasses:
    """The classes behind a heatmap.

    Attributes
    ----------
    names
        The classes, in the order of the last axis.
    tumour
        The names of those that count as tumour.
    probability
        Float32, rows x columns x classes. It is NaN where a tile has no score.
    """

    names: tuple[str, ...]
    tumour: tuple[str, ...]
    probability: NDArray[np.float32]

    def __post_init__(self) -> None:
        subject = f"The classes {', '.join(self.names[:20])}"
        if not 0 < len(set(self.names)) == len(self.names) <= MAX_CLASSES:
            raise HeatmapError(subject, f"are not 1 to {MAX_CLASSES} different names", "Name each class once.")
        if unknown := [name for name in self.tumour if name not in self.names]:
            raise HeatmapError(subject, f"do not include '{unknown[0]}'", "Choose the tumour classes among them.")
        if self.probability.shape[2:] != (len(self.names),):
            cause = f"have probabilities of shape {self.probability.shape}"
            raise HeatmapError(subject, cause, "Give rows x columns x classes.")
        if self.probability.size > MAX_FINE_PIXELS:
            raise HeatmapError(subject, f"have over {MAX_FINE_PIXELS:,} probabilities, the limit", "Use larger tiles.")

    @property
    def leading(self) -> NDArray[np.int16]:
        """The position in `names` of each tile's likeliest class, and `NO_CLASS` where it has none."""
        known = ~np.isnan(self.probability)
        likeliest = np.where(known, self.probability, -1).argmax(axis=-1)
        return np.where(known.any(axis=-1), likeliest, NO_CLASS).astype(np.int16)

    def without(self, tiles: NDArray[np.bool_]) -> "TileClasses":
        """Return the classes with nothing known of these tiles."""
        return replace(self, probability=np.where(tiles[..., None], np.float32("nan"), self.probability))
