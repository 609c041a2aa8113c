"""The order in which tiles are scored, so that most of the answer comes early.

First a sparse lattice, then the squares of 2 x 2 tiles whose neighbours scored highest. After a wide look there is no
need of the lattice. What the user is looking at goes before all else. The order never changes a tile's score.
"""

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.geometry import Box, TileIndex, highest_in_squares

LATTICE_STEP = 3
_SIDE = 2
_DONE = -1.0


class Order:
    """Hands out each wanted tile once. With a ``suspicion`` of each tile, the most suspicious go first."""

    def __init__(self, wanted: NDArray[np.bool_], suspicion: NDArray[np.float32] | None = None) -> None:
        rows, columns = (-(-extent // _SIDE) for extent in wanted.shape)
        self._waiting = np.zeros((rows * _SIDE, columns * _SIDE), bool)
        self._waiting[: wanted.shape[0], : wanted.shape[1]] = wanted
        self._lattice = self._waiting[1::LATTICE_STEP, 1::LATTICE_STEP]
        self._urgency = np.where(highest_in_squares(wanted, _SIDE), 0.0, _DONE)
        if suspicion is not None:
            self._lattice = np.zeros_like(self._lattice)
            self._urgency = highest_in_squares(np.where(wanted, np.nan_to_num(suspicion, nan=1), _DONE), _SIDE)

    def learn(self, tile: TileIndex, probability: float) -> None:
        """Make the squares that touch a scored tile as urgent as it is suspicious."""
        near = self._urgency[tuple(slice(max(0, at - 1) // _SIDE, (at + 1) // _SIDE + 1) for at in tile)]
        np.maximum(near, probability, out=near, where=near > _DONE)

    def take(self, count: int, focus: Box | None = None) -> list[TileIndex]:
        """Return up to ``count`` tiles, those in ``focus`` (a box of columns and rows) first."""
        whole = Box(0, 0, *self._waiting.shape[::-1])
        tiles: list[TileIndex] = []
        for box in (focus.clip(whole), whole) if focus else (whole,):
            while not box.empty and len(tiles) < count and (tile := self._next(box)):
                self._waiting[tile] = False
                tiles.append(tile)
        return tiles

    def _next(self, box: Box) -> TileIndex | None:
        top, left = ((edge + 1) // LATTICE_STEP for edge in (box.top, box.left))
        bottom, right = ((edge + 1) // LATTICE_STEP for edge in (box.bottom, box.right))
        lattice = self._lattice[top:bottom, left:right]
        if lattice.any():
            row, column = divmod(int(lattice.argmax()), lattice.shape[1])
            return (top + row) * LATTICE_STEP + 1, (left + column) * LATTICE_STEP + 1
        top, left = box.top // _SIDE, box.left // _SIDE
        urgency = self._urgency[top : -(-box.bottom // _SIDE), left : -(-box.right // _SIDE)]
        while True:
            square = divmod(int(urgency.argmax()), urgency.shape[1])
            if urgency[square] <= _DONE:
                return None
            y, x = (top + square[0]) * _SIDE, (left + square[1]) * _SIDE
            for row, column in np.argwhere(self._waiting[y : y + _SIDE, x : x + _SIDE]).tolist():
                return y + row, x + column
            urgency[square] = _DONE
