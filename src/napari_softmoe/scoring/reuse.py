"""The one rule for what scoring may do with a heatmap that is already there."""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.storage import digest
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo, Status

_OWN_TISSUE = "+"
_FOUND_WHILE_SCORING = {"seconds", "stain_warning"}


class Reuse(Enum):
    """What an earlier heatmap is good for."""

    AS_IT_IS = auto()
    """It is what was asked for."""
    CONTINUE = auto()
    """Its tiles hold, and a run may adopt them: to finish, to look closer, or to judge at another operating point."""
    NOTHING = auto()
    """It is of other pixels, or by another model or engine."""
    PROTECTED = auto()
    """It was taught or imported. Scoring can make no such thing, so it neither adopts it nor replaces it unasked."""


def with_own_tissue(info: HeatmapInfo, tiles: NDArray[np.bool_]) -> HeatmapInfo:
    """Mark a run whose tissue a person has corrected. Its tiles serve other runs, but it is not their result."""
    key = f"{_key_of_tiles(info)}{_OWN_TISSUE}{digest(tiles.tobytes().hex())[:16]}"
    return info.model_copy(update={"scoring_key": key})


def _key_of_tiles(info: HeatmapInfo) -> str:
    return info.scoring_key.partition(_OWN_TISSUE)[0]


def is_protected(heatmap: Heatmap) -> bool:
    return heatmap.info.origin != "model"


def is_finished_in_full(heatmap: Heatmap) -> bool:
    return heatmap.finished and not heatmap.info.quick


def reuse(earlier: Heatmap, wanted: HeatmapInfo) -> Reuse:
    """Say what may be done with a heatmap by a run that is to record ``wanted``."""
    info = earlier.info
    if is_protected(earlier):
        return Reuse.PROTECTED
    if _key_of_tiles(info) != _key_of_tiles(wanted) or earlier.grid != wanted.grid:
        return Reuse.NOTHING
    is_whole = earlier.finished and not earlier.count(Status.UNREADABLE)
    is_same = info.model_dump(exclude=_FOUND_WHILE_SCORING) == wanted.model_dump(exclude=_FOUND_WHILE_SCORING)
    return Reuse.AS_IT_IS if is_whole and is_same else Reuse.CONTINUE


def can_adopt(earlier: Heatmap, wanted: HeatmapInfo) -> bool:
    """Tell whether a run may start from a heatmap's tiles."""
    return reuse(earlier, wanted) in (Reuse.AS_IT_IS, Reuse.CONTINUE)
