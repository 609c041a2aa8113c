"""One slide being scored by one model: a heatmap that fills, and can be stopped and continued."""

import math
import os
import threading
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.special import expit

from napari_softmoe.core.errors import SlideError, UsageError
from napari_softmoe.core.geometry import MAX_FINE_PIXELS, Box, TileIndex, highest_in_squares
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import digest
from napari_softmoe.heatmaps.classes import TileClasses
from napari_softmoe.heatmaps.embeddings import keep_embeddings
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.models.folder import STARTER, Model, load_model
from napari_softmoe.models.predictor import WIDE_TILES, LookName, Predictor
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring import quality
from napari_softmoe.scoring.buffers import LogitBuffer, Mask, PatchBuffer, TileBuffer
from napari_softmoe.scoring.order import Order
from napari_softmoe.scoring.pipeline import Scores, score_batches
from napari_softmoe.scoring.reuse import can_adopt
from napari_softmoe.scoring.tiles import tile_grid
from napari_softmoe.slides import tissue
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import READING_REVISION, Slide, open_slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.slides.tissue import TissueTiles


@dataclass(frozen=True)
class Work:
    """How far a run is, in passes through the network. The total shrinks as the gate skips tissue."""

    done: int
    total: int


def find_tiles(slide: Slide, info: HeatmapInfo) -> TissueTiles:
    """Find the tissue on a heatmap's grid."""
    return tissue.find_tissue(slide, info.mpp).on(info.grid)


class Scorer:
    """Scores slides with a predictor."""

    slides_at_once = 2
    """While one has its `turn`, another is opened or saved."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._network = threading.Lock()

    def turn(self) -> AbstractContextManager[object]:
        """Return what a slide holds while its tiles are scored."""
        return self._network

    def for_look(self, look: LookName) -> Predictor:
        return self.predictor.wide if look == "wide" and self.predictor.wide else self.predictor

    def describe(self, slide: Slide, *, exclude_flagged: bool = False, quick: bool = False) -> HeatmapInfo:
        """Return what the slide's heatmap will record, without decoding a pixel.

        A model with one look ignores ``quick``. The scoring key does too, so that a full run continues a quick one.
        """
        predictor = self.predictor
        patches = predictor.tiles.patches
        grid = tile_grid(slide, predictor.tiles)
        quick = quick and predictor.wide is not None
        pixels = slide.fingerprint, slide.content_key, slide.mpp, slide.reader, READING_REVISION
        method = predictor.key, tissue.SETTINGS, quality.REVISION, predictor.runtime
        info = HeatmapInfo(
            **slide.identity,
            cell_px=grid.cell_px,
            fine_px=grid.cell_px / patches if patches > 1 or predictor.wide else None,
            quick=quick,
            model=predictor.name,
            model_key=predictor.key,
            operating_point=self.for_look("wide" if quick else "close").operating_point,
            exclude_flagged=exclude_flagged,
            runtime=predictor.runtime,
            scoring_key=digest(*pixels, *["gaps"] * slide.has_gaps, *method)[:32],
        )
        if math.prod(info.fine_shape) > MAX_FINE_PIXELS:
            cause = f"would have a fine map of over {MAX_FINE_PIXELS:,} pixels, the limit"
            raise SlideError(slide.path, cause, "Check its micrometres per pixel.")
        return info

    def find_tiles(self, slide: Slide, info: HeatmapInfo) -> TissueTiles:
        return find_tiles(slide, info)

    def begin(self, slide: Slide, info: HeatmapInfo, found: TissueTiles | None = None) -> "ScoringRun":
        """Return a run in which all the tissue is pending. It is looked for, unless it has been ``found``."""
        found = found or self.find_tiles(slide, info)
        info = info.model_copy(update={"stain_warning": found.stain_warning})
        predictor = self.predictor
        classes = None
        if predictor.classes:
            unknown = np.full((*found.tiles.shape, len(predictor.classes)), np.nan, np.float32)
            classes = TileClasses(tuple(predictor.classes), tuple(predictor.tumour_classes), unknown)
        run = ScoringRun(info, found.tiles, found.lost, has_wide=predictor.wide is not None, classes=classes)
        run.tissue = found.tissue
        return run

    def overview(self, slide: Slide, downsample: float) -> tuple[Pixels, float]:
        """Read the slide for its picture."""
        return slide.overview(downsample)

    def score_tiles(self, slide: Slide, take: Callable[[int], list[TileIndex]], look: LookName) -> Generator[Scores]:
        """Score batches of one look's tiles, asking ``take`` for up to so many at a time until it has none."""
        predictor = self.for_look(look)
        predictor.capacity()  # loading a model is no part of a slide's time
        return score_batches(slide, predictor, take, look)

    def whole(self, slide: Slide, *, quick: bool = False) -> Heatmap:
        """Score all the tissue of a slide, in memory."""
        return self.begin(slide, self.describe(slide, quick=quick)).finish(slide, self)


class ScoringRun:
    """The state of one slide's scoring. One thread drives `steps`; any may call `snapshot` or set `focus`."""

    def __init__(
        self,
        info: HeatmapInfo,
        tissue_tiles: Mask,
        lost: Mask | None = None,
        *,
        has_wide: bool = True,
        classes: TileClasses | None = None,
    ) -> None:
        self.info = info
        self._classes = classes
        self.tissue: tissue.Tissue | None = None
        self._lost = np.zeros_like(tissue_tiles) if lost is None else lost
        tissue_tiles = tissue_tiles & ~self._lost
        self.focus: Box | None = None
        """Columns and rows to score before the rest."""
        self._buffer: LogitBuffer = (
            PatchBuffer(tissue_tiles, info, has_wide=has_wide) if info.fine_px else TileBuffer(tissue_tiles)
        )
        self._within = np.ones_like(tissue_tiles)
        self._done = 0
        self._seconds = 0.0
        self._changing = threading.Lock()

    @property
    def pending(self) -> Mask:
        with self._changing:
            return self._buffer.pending.copy()

    def _waiting(self, look: LookName, within: Mask) -> Mask:
        """Return the tiles that need a look, on that look's own grid."""
        with self._changing:
            tiles = self._buffer.waiting(look) & within
        return highest_in_squares(tiles, WIDE_TILES) if look == "wide" else tiles

    def left(self, within: Mask | None = None) -> int:
        """Return how many passes through the network are still needed, at most."""
        within = self._within if within is None else within
        return sum(int(self._waiting(look, within).sum()) for look in self._buffer.looks)

    @property
    def progress(self) -> Work:
        """How far the latest call of `steps` is."""
        return Work(self._done, self._done + self.left())

    def adopt(self, earlier: Heatmap) -> None:
        """Keep what an earlier run with the same slide, model and engine has scored. Unreadable tiles are retried."""
        with self._changing:
            self._buffer.adopt(earlier)
            if self._classes and earlier.classes:
                self._classes.probability[earlier.scored] = earlier.classes.probability[earlier.scored]
            self._seconds = max(self._seconds, earlier.info.seconds)

    def continue_from(self, *earlier: Heatmap | None) -> None:
        """Adopt those of the heatmaps that hold for this run."""
        for heatmap in earlier:
            if heatmap and can_adopt(heatmap, self.info):
                self.adopt(heatmap)

    def record(self, scores: Scores, seconds: float) -> None:
        """Enter the outcome for some tiles."""
        with self._changing:
            self._buffer.record(scores)
            if self._classes and scores.classes is not None and scores.look == "close":
                self._classes.probability[tuple(np.transpose(scores.tiles))] = scores.classes
            self._done += len(scores.tiles)
            self._seconds += seconds
        for tile, embeddings in scores.embedded():
            keep_embeddings(self.info, tile, embeddings)

    def snapshot(self) -> Heatmap:
        """Return the heatmap as it is now."""
        with self._changing:
            heatmap = self._buffer.heatmap(self.info.model_copy(update={"seconds": round(self._seconds, 2)}))
            if self._classes:
                heatmap = replace(heatmap, classes=self._classes.without(~heatmap.scored))
        return replace(heatmap, tissue=self.tissue).with_unreadable(self._lost)

    def steps(self, slide: Slide, scorer: Scorer, within: Mask | None = None) -> Generator[None]:
        """Score the pending tiles, or those of them ``within`` a mask. Yields after each batch."""
        self._within = np.ones_like(self._within) if within is None else within
        self._done = 0
        for look in self._buffer.looks:
            wanted = self._waiting(look, self._within)
            if wanted.any():
                yield from self._take_look(slide, scorer, look, self._order(look, wanted))

    def finish(self, slide: Slide, scorer: Scorer, progress: Progress = silent, within: Mask | None = None) -> Heatmap:
        """Take all the `steps`, and return the heatmap."""
        with closing(self.steps(slide, scorer, within)) as steps:
            for _ in steps:
                if progress is not silent:
                    work = self.progress
                    progress(self.info.slide, work.done, work.total)
        return self.snapshot()

    def tiles_within(self, region: shapely.Geometry) -> Mask:
        """Return the pending tiles that a region reaches into. Ask before the run has adopted any."""
        within = self.pending
        boxes = shapely.box(*self.info.grid.corners(np.argwhere(within)).T)
        within[within] = shapely.intersects(region, boxes) & ~shapely.touches(region, boxes)
        if not within.any():
            raise UsageError("The drawn region", "holds no tissue", "Draw one on the tissue, or score it all.")
        return within

    def _order(self, look: LookName, wanted: Mask) -> Order:
        if look == "wide":
            return Order(wanted)
        suspicion = self._buffer.suspicion()
        if "wide" in self._buffer.looks:
            return Order(wanted, suspicion)
        order = Order(wanted)
        for row, column in np.argwhere(~np.isnan(suspicion)).tolist():
            order.learn((row, column), suspicion[row, column])
        return order

    def _take_look(self, slide: Slide, scorer: Scorer, look: LookName, order: Order) -> Generator[None]:
        def take(count: int) -> list[TileIndex]:
            focus = self.focus
            return order.take(count, focus.covering(WIDE_TILES) if focus and look == "wide" else focus)

        with closing(scorer.score_tiles(slide, take, look)) as results:
            last = time.monotonic()
            for scores in results:
                now = time.monotonic()
                self.record(scores, now - last)
                last = now
                for tile, probability in zip(scores.tiles, np.nan_to_num(expit(scores.logit)), strict=True):
                    order.learn(tile, probability)
                yield


def score_slide(
    slide: Slide | SlideAddress | str | os.PathLike[str],
    model: Model | Predictor | str | os.PathLike[str] = STARTER,
    *,
    mpp: float | None = None,
    device: str = "auto",
    exact: bool = False,
    quick: bool = False,
) -> Heatmap:
    """Score all the tissue of one slide, in memory.

    Parameters
    ----------
    slide, model
        What `open_slide` and `load_model` return, or what they take. The model may also be your own `Predictor`.
    mpp
        Micrometres per level-0 pixel, in place of what the slide says.
    device
        ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
    exact
        Compute in float32 with torch, not on the fastest engine.
    quick
        Stop after the wide look, which is a quarter of the work. A model with one look ignores it.

    Raises
    ------
    SoftMoEError
        If the slide or the model cannot be used, or the slide's mpp is unknown.
    """
    if not isinstance(slide, Slide):
        slide = open_slide(slide, mpp)
    elif mpp is not None:
        slide = open_slide(slide.address, mpp)
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    predictor = open_predictor(model, device, exact=exact) if isinstance(model, Model) else model
    return Scorer(predictor).whole(slide, quick=quick)
