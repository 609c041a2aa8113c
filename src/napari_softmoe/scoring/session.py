"""What the Score widget does, without the widget: prepare, score, cancel, continue."""

import threading
import time
from collections.abc import Generator
from contextlib import closing

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.errors import UsageError
from napari_softmoe.geometry import Box
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import Tissue, find_tissue
from napari_softmoe.storage import digest


def duration(seconds: float) -> str:
    """Say roughly how long something takes."""
    if seconds < 90:
        return f"{max(1, round(seconds))}\N{NO-BREAK SPACE}s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Session:
    """One slide and one model. Creating it finds the tissue, so do that away from the window's thread."""

    def __init__(self, slide: Slide, scorer: Scorer) -> None:
        self.slide, self.scorer = slide, scorer
        self.info = scorer.describe(slide)
        self.tissue = find_tissue(slide, self.info.mpp)
        self._found = self.tissue.cells(self.info.grid)
        self.run = ScoringRun(self.info, self._found)
        self.per_second: float | None = None
        self.done, self.wanted = 0, int(self._found.sum())
        self._cancelled = threading.Event()

    def warm_up(self) -> None:
        """Load the model and time it, so that there is an estimate and Score starts at once."""
        runtime, side = self.scorer.runtime, self.scorer.model.spec.input_px
        glass = np.full((runtime.batch, side, side, 3), 255, np.uint8)
        runtime.logits(glass[:1])
        began = time.monotonic()
        runtime.logits(glass)
        self.per_second = runtime.batch * runtime.streams / max(time.monotonic() - began, 1e-3)

    def plan(
        self,
        mask: NDArray[np.integer] | None,
        region: shapely.Geometry | None,
        earlier: Heatmap | None,
        *,
        exclude_flagged: bool = False,
    ) -> None:
        """Decide what to score: the tissue ``mask`` as the user left it, inside ``region``, less ``earlier`` work."""
        grid, info = self.info.grid, self.info.model_copy(update={"exclude_flagged": exclude_flagged})
        cells = self._found if mask is None else Tissue(np.asarray(mask) > 0, self.tissue.pixel_px).cells(grid)
        if (cells != self._found).any():
            info = info.model_copy(update={"scoring_key": digest(info.scoring_key, cells.tobytes().hex())[:32]})
        within = np.ones_like(cells)
        if region is not None:
            boxes = shapely.box(*grid.corners(np.argwhere(cells)).T)
            within[cells] = shapely.intersects(region, boxes) & ~shapely.touches(region, boxes)
            if not (within & cells).any():
                raise UsageError("The drawn region", "holds no tissue", "Draw one on the tissue, or score it all.")
        run = ScoringRun(info, cells)
        same = ("fingerprint", "mpp", "model_key", "runtime")
        for source in filter(None, (self.run.snapshot(), earlier)):
            if all(getattr(source.info, name) == getattr(info, name) for name in same):
                run.adopt(source)
        self.run, self._within = run, within
        self.done, self.wanted = 0, int((run.pending & within).sum())
        self._cancelled.clear()

    def look_at(self, view: Box) -> None:
        """Score the cells in this box of level-0 pixels first."""
        self.run.focus = self.info.grid.cells_in(view)

    def score(self) -> Generator[None]:
        """Carry out the plan, yielding after each batch, until it is done or `cancel` is called."""
        began = time.monotonic()
        with closing(self.run.steps(self.slide, self.scorer, self._within)) as steps:
            for count in steps:
                self.done += count
                if self.done >= 32:
                    self.per_second = self.done / (time.monotonic() - began)
                if self._cancelled.is_set():
                    return
                yield

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def can_continue(self) -> bool:
        heatmap = self.run.snapshot()
        return bool(heatmap.count(Status.SCORED) and heatmap.count(Status.PENDING))

    def summary(self) -> str:
        """Say how much tissue there is, and how long the rest will take."""
        heatmap = self.run.snapshot()
        tissue = heatmap.status.size - heatmap.count(Status.GLASS)
        if not tissue:
            return "No tissue was found. Paint it in the tissue layer if that is wrong."
        text = f"{tissue * self.info.cell_mm2:.1f} mm² of tissue, {tissue} instances"
        left = self.wanted - self.done or heatmap.count(Status.PENDING)
        if not left:
            return f"{text}, scored in {duration(heatmap.info.seconds)}."
        return f"{text}: about {duration(left / self.per_second)} to go." if self.per_second else f"{text}."
