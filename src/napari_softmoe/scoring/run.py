"""One slide being scored by one model: a heatmap that fills, and can be stopped and continued."""

import os
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.geometry import Box, Cell
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo, Status
from napari_softmoe.models.folder import STARTER, Model, load_model
from napari_softmoe.scoring import quality
from napari_softmoe.scoring.instances import InstanceReader, instance_grid, require_mpp
from napari_softmoe.scoring.order import Order
from napari_softmoe.scoring.pipeline import Scores, score_batches
from napari_softmoe.scoring.runtime import Engine, Runtime, choose_engine
from napari_softmoe.slides import tissue
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.storage import digest


def tissue_cells(slide: Slide, info: HeatmapInfo) -> NDArray[np.bool_]:
    """Return the cells of a slide that are to be scored."""
    return tissue.find_tissue(slide, info.mpp).cells(info.grid)


class Scorer:
    """A model on an engine, loaded on first use and then kept for every slide."""

    slides_at_once = 1

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine = model, engine.suited_to(model)
        self._runtime: Runtime | None = None
        self._loading = threading.Lock()

    @property
    def runtime(self) -> Runtime:
        with self._loading:
            self._runtime = self._runtime or self.engine.load(self.model)
            return self._runtime

    def describe(self, slide: Slide, *, exclude_flagged: bool = False) -> HeatmapInfo:
        """Return what the slide's heatmap will record, without reading a pixel."""
        grid = instance_grid(slide, self.model.spec)
        return HeatmapInfo(
            slide=slide.id,
            width=slide.width,
            height=slide.height,
            mpp=require_mpp(slide),
            fingerprint=slide.fingerprint,
            content_key=slide.content_key,
            bounds_xy=slide.header.bounds_xy,
            cell_px=grid.cell_px,
            model=self.model.name,
            model_key=self.model.key,
            operating_point=self.model.spec.operating_point,
            exclude_flagged=exclude_flagged,
            runtime=str(self.engine),
            scoring_key=digest(
                slide.fingerprint,
                slide.mpp,
                slide.reader,
                self.model.key,
                tissue.SETTINGS,
                quality.REVISION,
                str(self.engine),
            )[:32],
        )

    def begin(self, slide: Slide, info: HeatmapInfo) -> "ScoringRun":
        """Find the tissue, and return a run in which all of it is pending."""
        return ScoringRun(info, tissue_cells(slide, info))

    def overview(self, slide: Slide, downsample: float) -> tuple[Pixels, float]:
        """Read the slide for its picture."""
        return slide.overview(downsample)

    def score_cells(self, slide: Slide, take: Callable[[int], list[Cell]]) -> Generator[Scores]:
        """Score batches of cells, asking ``take`` for up to so many at a time until it has none."""
        runtime = self.runtime
        return score_batches(InstanceReader(slide, self.model.spec), runtime, iter(partial(take, runtime.batch), []))


class ScoringRun:
    """The state of one slide's scoring. One thread drives `steps`; any may call `snapshot` or set `focus`."""

    def __init__(self, info: HeatmapInfo, tissue_cells: NDArray[np.bool_]) -> None:
        self.info = info
        self.focus: Box | None = None
        """Columns and rows to score before the rest."""
        self._status = np.where(tissue_cells, Status.PENDING, Status.GLASS).astype(np.uint8)
        self._logit = np.full(tissue_cells.shape, np.nan, np.float32)
        self._quality = np.zeros(tissue_cells.shape, np.uint8)
        self._seconds = 0.0
        self._changing = threading.Lock()

    @property
    def pending(self) -> NDArray[np.bool_]:
        return np.asarray(self._status == Status.PENDING)

    def adopt(self, earlier: Heatmap) -> None:
        """Keep what an earlier run with the same slide, model and engine has scored. Unreadable cells are retried."""
        kept = earlier.scored & self.pending
        with self._changing:
            self._logit[kept], self._quality[kept] = earlier.logit[kept], earlier.quality[kept]
            self._status[kept] = Status.SCORED
            self._seconds = max(self._seconds, earlier.info.seconds)

    def record(self, scores: Scores, seconds: float) -> None:
        """Enter the outcome for some cells."""
        index = tuple(np.transpose(scores.cells))
        finite = np.isfinite(scores.logit)
        with self._changing:
            self._logit[index], self._quality[index] = np.where(finite, scores.logit, np.nan), scores.quality
            self._status[index] = np.where(finite, Status.SCORED, Status.UNREADABLE)
            self._seconds += seconds

    def snapshot(self) -> Heatmap:
        """Return the heatmap as it is now."""
        with self._changing:
            info = self.info.model_copy(update={"seconds": round(self._seconds, 2)})
            return Heatmap(info, expit(self._logit), self._logit.copy(), self._status.copy(), self._quality.copy())

    def steps(self, slide: Slide, scorer: Scorer, within: NDArray[np.bool_] | None = None) -> Generator[int]:
        """Score the pending cells, or those of them ``within`` a mask. Yields the size of each finished batch."""
        wanted = self.pending if within is None else self.pending & within
        if not wanted.any():
            return
        order = Order(wanted)
        for row, column in np.argwhere(self._status == Status.SCORED).tolist():
            order.learn((row, column), expit(self._logit[row, column]))
        with closing(scorer.score_cells(slide, lambda count: order.take(count, self.focus))) as results:
            last = time.monotonic()
            for scores in results:
                now = time.monotonic()
                self.record(scores, now - last)
                last = now
                for cell, probability in zip(scores.cells, np.nan_to_num(expit(scores.logit)), strict=True):
                    order.learn(cell, probability)
                yield len(scores.cells)


def score_slide(
    slide: Slide | str | os.PathLike[str],
    model: Model | str | os.PathLike[str] = STARTER,
    *,
    mpp: float | None = None,
    device: str = "auto",
    exact: bool = False,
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

    Raises
    ------
    SoftMoEError
        If the slide or the model cannot be used, or the slide's mpp is unknown.
    """
    if not isinstance(slide, Slide):
        slide = open_slide(slide, mpp)
    elif mpp is not None:
        slide = open_slide(slide.path, mpp, reader=slide.reader)
    scorer = Scorer(model if isinstance(model, Model) else load_model(model), choose_engine(device, exact=exact))
    run = scorer.begin(slide, scorer.describe(slide))
    for _ in run.steps(slide, scorer):
        pass
    return run.snapshot()
