"""One slide being scored by one model: a heatmap that fills, and can be stopped and continued."""

import math
import os
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.errors import SlideError
from napari_softmoe.geometry import MAX_FINE_PIXELS, Box, Cell, highest_in_squares
from napari_softmoe.heatmaps.embeddings import keep_embeddings
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo
from napari_softmoe.model_spec import WIDE_CELLS, LookName, Pass
from napari_softmoe.models.folder import STARTER, Model, load_model, require_pixels
from napari_softmoe.scoring import quality
from napari_softmoe.scoring.instances import InstanceReader, instance_grid
from napari_softmoe.scoring.order import Order
from napari_softmoe.scoring.pipeline import Scores, score_batches
from napari_softmoe.scoring.runtime import Engine, Runtime, choose_engine
from napari_softmoe.scoring.sheets import CellSheet, PatchSheet, Sheet
from napari_softmoe.slides import tissue
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import READING_REVISION, Slide, open_slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.slides.tissue import TissueCells
from napari_softmoe.storage import digest


@dataclass(frozen=True)
class Work:
    """How far a run is, in passes through the network. The total shrinks as the gate skips tissue."""

    done: int
    total: int
    look: LookName


def find_cells(slide: Slide, info: HeatmapInfo) -> TissueCells:
    """Find the tissue on a heatmap's grid."""
    return tissue.find_tissue(slide, info.mpp).on(info.grid)


class Scorer:
    """A model on an engine, loaded on first use and then kept for every slide."""

    slides_at_once = 1

    def __init__(self, model: Model, engine: Engine) -> None:
        require_pixels(model)
        self.model = model
        self.engine = engine.suited_to(model)
        self._runtime: Runtime | None = None
        self._loading = threading.Lock()

    @property
    def runtime(self) -> Runtime:
        with self._loading:
            self._runtime = self._runtime or self.engine.load(self.model)
            return self._runtime

    def describe(self, slide: Slide, *, exclude_flagged: bool = False, quick: bool = False) -> HeatmapInfo:
        """Return what the slide's heatmap will record, without decoding a pixel.

        A model with one look ignores ``quick``. The scoring key does too, so that a full run continues a quick one.
        """
        spec = self.model.spec
        grid = instance_grid(slide, spec)
        quick = quick and spec.looks_twice
        pixels = (
            slide.fingerprint,
            slide.content_key,
            slide.mpp,
            slide.reader,
            READING_REVISION,
            *["gaps"] * slide.has_gaps,
        )
        method = (self.model.key, tissue.SETTINGS, quality.REVISION, str(self.engine))
        info = HeatmapInfo(
            slide=slide.id,
            width=slide.width,
            height=slide.height,
            mpp=slide.require_mpp(),
            fingerprint=slide.fingerprint,
            content_key=slide.content_key,
            bounds_xy=slide.header.bounds_xy,
            cell_px=grid.cell_px,
            fine_px=grid.cell_px / spec.patches if spec.looks_twice else None,
            quick=quick,
            model=self.model.name,
            model_key=self.model.key,
            operating_point=spec.quick_point if quick else spec.operating_point,
            exclude_flagged=exclude_flagged,
            runtime=str(self.engine),
            scoring_key=digest(*pixels, *method)[:32],
        )
        if math.prod(info.fine_shape) > MAX_FINE_PIXELS:
            cause = f"would have a fine map of over {MAX_FINE_PIXELS:,} pixels, the limit"
            raise SlideError(slide.path, cause, "Check its micrometres per pixel.")
        return info

    def find_cells(self, slide: Slide, info: HeatmapInfo) -> TissueCells:
        return find_cells(slide, info)

    def begin(self, slide: Slide, info: HeatmapInfo) -> "ScoringRun":
        """Find the tissue, and return a run in which all of it is pending."""
        found = self.find_cells(slide, info)
        return ScoringRun(info.model_copy(update={"stain_warning": found.stain_warning}), found.cells, found.lost)

    def overview(self, slide: Slide, downsample: float) -> tuple[Pixels, float]:
        """Read the slide for its picture."""
        return slide.overview(downsample)

    def score_cells(self, slide: Slide, take: Callable[[int], list[Cell]], look: Pass) -> Generator[Scores]:
        """Score batches of one look's cells, asking ``take`` for up to so many at a time until it has none."""
        runtime = self.runtime
        reader = InstanceReader(slide, self.model.spec.for_look(look))
        return score_batches(reader, runtime, iter(partial(take, runtime.batch), []), look)

    def whole(self, slide: Slide, *, quick: bool = False) -> Heatmap:
        """Score all the tissue of a slide, in memory."""
        run = self.begin(slide, self.describe(slide, quick=quick))
        for _ in run.steps(slide, self):
            pass
        return run.snapshot()


class ScoringRun:
    """The state of one slide's scoring. One thread drives `steps`; any may call `snapshot` or set `focus`."""

    def __init__(
        self, info: HeatmapInfo, tissue_cells: NDArray[np.bool_], lost: NDArray[np.bool_] | None = None
    ) -> None:
        self.info = info
        self._lost = np.zeros_like(tissue_cells) if lost is None else lost
        tissue_cells = tissue_cells & ~self._lost
        self.focus: Box | None = None
        """Columns and rows to score before the rest."""
        self._sheet: Sheet = PatchSheet(tissue_cells, info) if info.fine_px else CellSheet(tissue_cells)
        self._within = np.ones_like(tissue_cells)
        self._look = self._sheet.looks[0]
        self._done = 0
        self._seconds = 0.0
        self._changing = threading.Lock()

    @property
    def pending(self) -> NDArray[np.bool_]:
        with self._changing:
            return self._sheet.pending.copy()

    def _waiting(self, look: LookName, within: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the instances that need a look, on that look's own grid."""
        with self._changing:
            cells = self._sheet.waiting(look) & within
        return highest_in_squares(cells, WIDE_CELLS) if look == "wide" else cells

    def left(self, within: NDArray[np.bool_] | None = None) -> int:
        """Return how many passes through the network are still needed, at most."""
        within = self._within if within is None else within
        return sum(int(self._waiting(look, within).sum()) for look in self._sheet.looks)

    @property
    def progress(self) -> Work:
        """How far the latest call of `steps` is."""
        return Work(self._done, self._done + self.left(), self._look)

    def adopt(self, earlier: Heatmap) -> None:
        """Keep what an earlier run with the same slide, model and engine has scored. Unreadable cells are retried."""
        with self._changing:
            self._sheet.adopt(earlier)
            self._seconds = max(self._seconds, earlier.info.seconds)

    def record(self, scores: Scores, seconds: float) -> None:
        """Enter the outcome for some cells."""
        with self._changing:
            self._sheet.record(scores)
            self._done += len(scores.cells)
            self._seconds += seconds
        for cell, embeddings in scores.embedded():
            keep_embeddings(self.info, cell, embeddings)

    def snapshot(self) -> Heatmap:
        """Return the heatmap as it is now."""
        with self._changing:
            heatmap = self._sheet.heatmap(self.info.model_copy(update={"seconds": round(self._seconds, 2)}))
        return heatmap.with_unreadable(self._lost)

    def steps(self, slide: Slide, scorer: Scorer, within: NDArray[np.bool_] | None = None) -> Generator[int]:
        """Score the pending cells, or those of them ``within`` a mask. Yields the size of each finished batch."""
        self._within = np.ones_like(self._within) if within is None else within
        self._done = 0
        for look in self._sheet.looks:
            wanted = self._waiting(look, self._within)
            if wanted.any():
                self._look = look
                yield from self._take_look(slide, scorer, look, self._order(look, wanted))

    def _order(self, look: LookName, wanted: NDArray[np.bool_]) -> Order:
        if look == "wide":
            return Order(wanted)
        suspicion = self._sheet.suspicion()
        if "wide" in self._sheet.looks:
            return Order(wanted, suspicion)
        order = Order(wanted)
        for row, column in np.argwhere(~np.isnan(suspicion)).tolist():
            order.learn((row, column), suspicion[row, column])
        return order

    def _take_look(self, slide: Slide, scorer: Scorer, look: LookName, order: Order) -> Generator[int]:
        def take(count: int) -> list[Cell]:
            focus = self.focus
            return order.take(count, focus.covering(WIDE_CELLS) if focus and look == "wide" else focus)

        with closing(scorer.score_cells(slide, take, look)) as results:
            last = time.monotonic()
            for scores in results:
                now = time.monotonic()
                self.record(scores, now - last)
                last = now
                for cell, probability in zip(scores.cells, np.nan_to_num(expit(scores.logit)), strict=True):
                    order.learn(cell, probability)
                yield len(scores.cells)


def score_slide(
    slide: Slide | SlideAddress | str | os.PathLike[str],
    model: Model | str | os.PathLike[str] = STARTER,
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
        What `open_slide` and `load_model` return, or what they take.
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
    scorer = Scorer(model if isinstance(model, Model) else load_model(model), choose_engine(device, exact=exact))
    return scorer.whole(slide, quick=quick)
