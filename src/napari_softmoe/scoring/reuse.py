"""The one rule for what scoring may do with a heatmap that is already there."""

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.storage import digest
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.info import HeatmapInfo

_OWN_TISSUE = "+"
_FOUND_WHILE_SCORING = {"seconds", "stain_warning"}


def with_own_tissue(info: HeatmapInfo, tiles: NDArray[np.bool_]) -> HeatmapInfo:
    """Mark a run whose tissue a person has corrected. Its tiles serve other runs, but it is not their result."""
    key = f"{_key_of_tiles(info)}{_OWN_TISSUE}{digest(tiles.tobytes().hex())[:16]}"
    return info.model_copy(update={"scoring_key": key})


def _key_of_tiles(info: HeatmapInfo) -> str:
    return info.scoring_key.partition(_OWN_TISSUE)[0]


def can_adopt(earlier: Heatmap, wanted: HeatmapInfo) -> bool:
    """Tell whether a run may start from a heatmap's tiles: to finish, to look closer, or to judge at another point.

    They must be of the same pixels, by the same model and engine, and neither taught nor imported.
    """
    info = earlier.info
    return info.origin == "model" and _key_of_tiles(info) == _key_of_tiles(wanted) and info.grid == wanted.grid


def is_up_to_date(earlier: Heatmap, wanted: HeatmapInfo) -> bool:
    """Tell whether a heatmap is already what a run would make."""
    is_whole = earlier.finished and not earlier.count(Status.UNREADABLE)
    is_same = earlier.info.model_dump(exclude=_FOUND_WHILE_SCORING) == wanted.model_dump(exclude=_FOUND_WHILE_SCORING)
    return is_whole and is_same
