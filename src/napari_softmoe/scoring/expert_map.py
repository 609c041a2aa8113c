"""Which expert of a model's last MoE layer leads on each patch of some tiles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.geometry import Box
from napari_softmoe.models.folder import Model
from napari_softmoe.models.routing import Router
from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import Pixels

MAX_TILES = 100
_TYPICAL = 5
_CONTEXT_PATCHES = 1


@dataclass(frozen=True)
class ExpertMap:
    """``leading`` numbers the experts from 1, on squares of ``patch_px`` level-0 pixels from slide ``origin``."""

    leading: NDArray[np.int32]
    origin: tuple[float, float]
    patch_px: float
    load: NDArray[np.float32]
    """Each expert's mean share of a patch's output."""
    typical: list[list[Pixels]]
    """For each expert, its heaviest patches with their surroundings, each from another tile."""


class ExpertReader:
    """A network whose routing is watched."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._router = Router(model)

    def map(self, slide: Slide, view: Box) -> ExpertMap:
        """Route the tiles that a box of level-0 pixels touches."""
        reader = TileReader(slide, self.model.spec.tiles)
        block = reader.grid.tiles_in(view)
        if block.empty or block.width * block.height > MAX_TILES:
            cause = "shows no part of the slide" if block.empty else f"spans more than {MAX_TILES} tiles"
            raise UsageError("The view", cause, "Zoom in on some tissue.")
        tiles = reader.read([(box.top, box.left) for box in block.tiles(1, 1)])
        if not (weights := {tile: self._router.shares(pixels) for tile, pixels in tiles.items()}):
            raise UsageError("The view", "shows no pixels that can be read", "Move to other tissue.")
        side, _, experts = next(iter(weights.values())).shape
        leading = np.zeros((block.height, side, block.width, side), np.int32)
        for (row, column), shares in weights.items():
            leading[row - block.top, :, column - block.left] = shares.argmax(-1) + 1
        step = reader.input_px // side
        span = min(side, 1 + 2 * _CONTEXT_PATCHES)
        typical: list[list[Pixels]] = [[] for _ in range(experts)]
        for expert, crops in enumerate(typical):
            for tile in sorted(weights, key=lambda tile: -weights[tile][..., expert].max())[:_TYPICAL]:
                best = np.array(divmod(int(weights[tile][..., expert].argmax()), side))
                y, x = (best - _CONTEXT_PATCHES).clip(0, side - span) * step
                crops.append(tiles[tile][y : y + span * step, x : x + span * step])
        left, top = reader.grid.corners((block.top, block.left))[0, :2].tolist()
        load = np.mean([shares.mean((0, 1)) for shares in weights.values()], axis=0)
        return ExpertMap(
            leading.reshape(block.height * side, -1), (left, top), reader.grid.cell_px / side, load, typical
        )
