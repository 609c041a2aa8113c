"""What is known of a slide while it is scored: one number for each tile, or the patches of two looks."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.core.geometry import Box, TileIndex, enlarged
from napari_softmoe.heatmaps.fine_map import HALO_TILES, seamless, tile_logits, tile_peaks
from napari_softmoe.heatmaps.heatmap import Heatmap, Look, PatchLogits, Status
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.models.predictor import WIDE_TILES, LookName
from napari_softmoe.scoring.pipeline import Scores

Mask = NDArray[np.bool_]
_BLOCK_TILES = 24
"""The fine map is renewed in squares of this many tiles, and only where something has changed."""


class LogitBuffer(Protocol):
    """Masks and arrays lie on the grid of the close look. Only one thread may use a buffer at a time."""

    looks: tuple[LookName, ...]
    """The looks to take, in order."""
    pending: Mask
    """The tiles whose last look is still to come."""

    def waiting(self, look: LookName) -> Mask:
        """Return the tiles that need this look."""

    def suspicion(self) -> NDArray[np.float32]:
        """Return the highest probability known in each tile, or NaN."""

    def record(self, scores: Scores) -> None:
        """Enter the outcome for some tiles."""

    def adopt(self, earlier: Heatmap) -> None:
        """Keep what an earlier run with the same slide, model and engine has scored. Unreadable tiles are retried."""

    def heatmap(self, info: HeatmapInfo) -> Heatmap:
        """Return a copy of all that is known."""


def _status(tissue: Mask, scored: Mask, unreadable: Mask) -> NDArray[np.uint8]:
    choices = [Status.GLASS, Status.SCORED, Status.UNREADABLE]
    return np.select([~tissue, scored, unreadable], choices, Status.PENDING).astype(np.uint8)


class TileBuffer:
    """For a model that gives each tile one logit, in one look."""

    looks: tuple[LookName, ...] = ("close",)

    def __init__(self, tissue: Mask) -> None:
        self._tissue = tissue
        self.pending = tissue.copy()
        self._logit = np.full(tissue.shape, np.nan, np.float32)
        self._quality = np.zeros(tissue.shape, np.uint8)

    def waiting(self, look: LookName) -> Mask:
        return self.pending & (look == "close")

    def suspicion(self) -> NDArray[np.float32]:
        return np.asarray(expit(self._logit))

    def record(self, scores: Scores) -> None:
        index = tuple(np.transpose(scores.tiles))
        self._logit[index] = np.where(np.isfinite(scores.logit), scores.logit, np.nan)
        self._quality[index] = scores.quality
        self.pending[index] = False

    def adopt(self, earlier: Heatmap) -> None:
        kept = earlier.scored & self.pending
        self._logit[kept] = earlier.logit[kept]
        self._quality[kept] = earlier.quality[kept]
        self.pending[kept] = False

    def heatmap(self, info: HeatmapInfo) -> Heatmap:
        status = _status(self._tissue, ~np.isnan(self._logit), ~self.pending)
        return Heatmap(info, expit(self._logit), self._logit.copy(), status, self._quality.copy())


class _LookLayer:
    """One look's logits for every patch, and what follows from them for each tile."""

    def __init__(self, shape: tuple[int, int], patches: int) -> None:
        self._patches = patches
        self.patch_logits = np.full((shape[0] * patches, shape[1] * patches), np.nan, np.float16)
        self.logit = np.full(shape, np.nan, np.float32)
        self.peak = np.full(shape, np.nan, np.float32)
        self.failed = np.zeros(shape, bool)

    @property
    def known(self) -> Mask:
        return np.asarray(~np.isnan(self.logit))

    def enter(self, tiles: Box, patch_logits: NDArray[np.floating]) -> None:
        """Take the patches of a box of tiles. They are rounded as they are stored, so a resumed run ends the same."""
        patches = self._patches
        rounded = patch_logits[: tiles.height * patches, : tiles.width * patches].astype(np.float16)
        self.patch_logits[tiles.scaled(patches).slices()] = rounded
        self.logit[tiles.slices()] = tile_logits(rounded, patches)
        self.peak[tiles.slices()] = expit(tile_peaks(rounded, patches))


class PatchBuffer:
    """For a model that scores patches: first all tissue in the wide look, then closely what the gate lets through.

    The heatmap follows from the two looks' logits and the gate alone, whatever the order in which they came.
    """

    def __init__(self, tissue: Mask, info: HeatmapInfo, *, has_wide: bool) -> None:
        self._tissue = tissue
        self._patches = info.patches
        self._quick = info.quick
        self._whole = Box(0, 0, tissue.shape[1], tissue.shape[0])
        self.looks: tuple[LookName, ...] = ("wide",) if info.quick else ("wide", "close") if has_wide else ("close",)
        point = info.operating_point
        self._gate = point.gate if point and point.gate else 0.0
        self._wide = _LookLayer(info.grid.shape, info.patches)
        self._close = _LookLayer(info.grid.shape, info.patches)
        self._quality = np.zeros(tissue.shape, np.uint8)
        self._fine = np.full(info.fine_shape, np.nan, np.float32)
        self._changed = np.zeros(tissue.shape, bool)
        self.pending = tissue.copy()

    def _look(self, tiles: Box) -> NDArray[np.uint8]:
        """Decide which look speaks for each tile of a box."""
        index = tiles.slices()
        wide = ~np.isnan(self._wide.logit[index])
        close = ~np.isnan(self._close.logit[index])
        look = np.where(wide, Look.WIDE, Look.NONE).astype(np.uint8)
        if not self._quick:
            look[close] = Look.CLOSE
            look[self._close.failed[index]] = Look.NONE
            look[self._wide.peak[index] < self._gate] = Look.SKIPPED
        look[~self._tissue[index]] = Look.NONE
        return look

    def _settled(self, look: NDArray[np.uint8]) -> Mask:
        return np.isin(look, [Look.WIDE] if self._quick else [Look.CLOSE, Look.SKIPPED])

    def _note_change(self, tiles: Box) -> None:
        index = tiles.slices()
        last = self._wide if self._quick else self._close
        self.pending[index] = self._tissue[index] & ~self._settled(self._look(tiles)) & ~last.failed[index]
        self._changed[index] = True

    def waiting(self, look: LookName) -> Mask:
        if look == "wide":
            return self._tissue & ~self._wide.known & ~self._wide.failed
        return self.pending & (not self._quick)

    def suspicion(self) -> NDArray[np.float32]:
        return self._wide.peak.copy()

    def _tiles_under(self, tile: TileIndex, look: LookName) -> Box:
        row, column = tile
        return Box(column, row, column + 1, row + 1).scaled(WIDE_TILES if look == "wide" else 1).clip(self._whole)

    def record(self, scores: Scores) -> None:
        layer = self._wide if scores.look == "wide" else self._close
        for number, tile in enumerate(scores.tiles):
            tiles = self._tiles_under(tile, scores.look)
            if scores.patches is not None and np.isfinite(scores.logit[number]):
                layer.enter(tiles, scores.patches[number])
                self._quality[tiles.slices()] = scores.quality[number]
            else:
                layer.failed[tiles.slices()] = True
            self._note_change(tiles)

    def adopt(self, earlier: Heatmap) -> None:
        if earlier.patch_logits is None or earlier.info.fine_shape != self._fine.shape:
            return
        before = self._wide.known | self._close.known
        for layer, logits in ((self._wide, earlier.patch_logits.wide), (self._close, earlier.patch_logits.close)):
            for block in self._whole.tiles(_BLOCK_TILES, _BLOCK_TILES):
                index = block.scaled(self._patches).slices()
                if not np.isnan(logits[index]).all():
                    layer.enter(block, np.where(np.isnan(logits[index]), layer.patch_logits[index], logits[index]))
        flagged = earlier.quality != 0
        self._quality[flagged | ~before] = earlier.quality[flagged | ~before]
        self._note_change(self._whole)

    def _renew(self, block: Box, look: NDArray[np.uint8]) -> None:
        around = block.grown(HALO_TILES).clip(self._whole)
        if not self._changed[around.slices()].any():
            return
        patches = self._patches
        source = enlarged(look[around.slices()], patches)
        pixels = around.scaled(patches)
        wide = self._wide.patch_logits[pixels.slices()]
        close = self._close.patch_logits[pixels.slices()]
        logits = np.select([source == Look.NONE, source == Look.CLOSE], [np.float16("nan"), close], wide)
        inner = block.scaled(patches)
        self._fine[inner.slices()] = seamless(logits, patches)[inner.slices(pixels)]

    def heatmap(self, info: HeatmapInfo) -> Heatmap:
        look = self._look(self._whole)
        for block in self._whole.tiles(_BLOCK_TILES, _BLOCK_TILES):
            self._renew(block, look)
        self._changed[:] = False
        scored = self._settled(look)
        logit = np.where(look == Look.CLOSE, self._close.logit, self._wide.logit)
        logit[~scored] = np.nan
        return Heatmap(
            info,
            probability=expit(logit),
            logit=logit,
            status=_status(self._tissue, scored, ~self.pending),
            quality=np.where(self._tissue, self._quality, np.uint8(0)),
            fine=self._fine.copy(),
            look=look,
            patch_logits=PatchLogits(self._wide.patch_logits.copy(), self._close.patch_logits.copy()),
        )
