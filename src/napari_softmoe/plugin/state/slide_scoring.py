"""One slide being scored while someone watches: prepare, score, cancel, continue."""

import threading
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.core.geometry import Box
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.findings import in_mm
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.scoring.reuse import with_own_tissue
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import find_tissue

_TIMED_PASSES = 32


def duration(seconds: float) -> str:
    """Say roughly how long something takes."""
    if seconds < 90:
        return f"{max(1, round(seconds))}\N{NO-BREAK SPACE}s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class SlideScoring:
    """One slide and one model. Creating it finds the tissue, so do that away from the window's thread."""

    def __init__(self, slide: Slide, scorer: Scorer) -> None:
        self.slide = slide
        self.scorer = scorer
        self.info = scorer.describe(slide)
        self.tissue = find_tissue(slide, self.info.mpp)
        self._found = self.tissue.on(self.info.grid)
        self._within = np.ones_like(self._found.tiles)
        self._cancelled = threading.Event()
        self.run = scorer.begin(slide, self.info, self._found)
        self._tissue_mm2 = self.run.snapshot().measures.tissue_mm2 or 0.0
        self.per_second: float | None = None
        self.done = 0
        self.wanted = self.run.left()
        """With `done`, in passes through the network. It shrinks as the wide look finds tissue clearly benign."""

    def warm_up(self) -> None:
        """Load the model and time it, so that there is an estimate and Score starts at once."""
        first = self.scorer.for_look("wide")
        batch, streams = first.capacity()
        blank = np.full((batch, first.tiles.input_px, first.tiles.input_px, 3), 255, np.uint8)
        first.predict(blank[:1])
        began = time.monotonic()
        first.predict(blank)
        self.per_second = batch * streams / max(time.monotonic() - began, 1e-3)

    def plan(
        self,
        mask: NDArray[Any] | None,
        region: shapely.Geometry | None,
        *earlier: Heatmap | None,
        exclude_flagged: bool = False,
        quick: bool = False,
    ) -> None:
        """Decide what to score: the tissue ``mask`` as the user left it, inside ``region``, less ``earlier`` work."""
        info = self.scorer.describe(self.slide, exclude_flagged=exclude_flagged, quick=quick)
        tissue = self._found if mask is None else replace(self.tissue, mask=np.asarray(mask) > 0).on(info.grid)
        if (tissue.tiles != self._found.tiles).any():
            info = with_own_tissue(info, tissue.tiles)
        run = self.scorer.begin(self.slide, info, tissue)
        self._tissue_mm2 = run.snapshot().measures.tissue_mm2 or 0.0
        within = np.ones_like(tissue.tiles) if region is None else run.tiles_within(region)
        run.continue_from(self.run.snapshot(), *earlier)
        self.run = run
        self._within = within
        self.done = 0
        self.wanted = run.left(within)
        self._cancelled.clear()

    def look_at(self, view: Box | None) -> None:
        """Score the tiles in this box of level-0 pixels first."""
        self.run.focus = self.info.grid.tiles_in(view) if view else None

    def score(self) -> Generator[None]:
        """Carry out the plan, yielding after each batch, until it is done or `cancel` is called."""
        began = time.monotonic()
        with closing(self.run.steps(self.slide, self.scorer, self._within)) as steps:
            for _ in steps:
                work = self.run.progress
                self.done = work.done
                self.wanted = work.total
                if self.done >= _TIMED_PASSES:
                    self.per_second = self.done / max(time.monotonic() - began, 1e-3)
                if self.cancelled:
                    return
                yield

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    @property
    def percent(self) -> int:
        return 100 * self.done // max(1, self.wanted)

    @property
    def has_results(self) -> bool:
        return not np.isnan(self.run.snapshot().finest).all()

    @property
    def can_continue(self) -> bool:
        return bool(self.run.pending.any()) and self.has_results

    def summary(self) -> str:
        """Say how much tissue there is, and how long the rest will take."""
        heatmap = self.run.snapshot()
        tiles = heatmap.status.size - heatmap.count(Status.GLASS)
        if not tiles:
            return "No tissue was found. If that is wrong, press 'Correct the tissue' and paint it."
        text = f"{in_mm(self._tissue_mm2, 'mm²')} of tissue in {counted(tiles, 'tile')}"
        left = self.wanted - self.done or self.run.left(np.ones_like(self._found.tiles))
        if not left:
            how = "given the wide look" if heatmap.info.quick else "scored"
            return f"{text}, {how} in {duration(heatmap.info.seconds)}."
        if self.per_second is None:
            return f"{text}." if self.done else f"{text}. Loading the model; the first time takes a minute."
        time_left = duration(left / self.per_second)
        if heatmap.fine is None or heatmap.info.quick:
            return f"{text}: about {time_left} to go."
        order = "The wide look comes first" if heatmap.unseen.any() else "The wide look is shown; a close one follows"
        return f"{text}. {order}: at most about {time_left} to go."
