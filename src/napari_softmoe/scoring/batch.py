"""Scoring slides into a folder, so that a run can be killed, repeated, or shared with another run."""

import shutil
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_softmoe.errors import HeatmapError, SlideError, SoftMoEError
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo, Status
from napari_softmoe.heatmaps.picture import PICTURE_PX, save_picture
from napari_softmoe.heatmaps.store import SUFFIX, check_replaceable, open_heatmap, save_heatmap
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.slides.formats import refuse_shared_ids, slide_id
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.storage import BusyError, NewerFormatError, locked
from napari_softmoe.study.scores import Row, failure_row, merge_scores, read_scores, score_row

CHECKPOINT_S = 2.0


@dataclass(frozen=True)
class Job:
    """A slide to score."""

    path: Path
    mpp: float | None = None
    reader: str | None = None


@dataclass(frozen=True)
class Batch:
    """One pass of scoring into a folder.

    ``budget_s`` stops each slide that long after it was begun; ``tell`` hears what cannot wait for the slide's end.
    """

    scorer: Scorer
    folder: Path
    budget_s: float | None = None
    exclude_flagged: bool = False
    progress: Progress = silent
    tell: Callable[[str], None] = lambda message: None
    _stopping: threading.Event = field(default_factory=threading.Event)

    def score(self, jobs: Sequence[Job]) -> Generator[Row]:
        """Score each slide, and yield its row of scores.csv. A bad slide gets a row too, and stops nothing."""
        refuse_shared_ids(job.path for job in jobs)
        read_scores(self.folder)  # a table that could not be merged into is refused before the work, not after it
        for job in jobs:
            for output in (self._target(job), self._picture(job)):
                if output.resolve() == job.path.resolve():
                    raise SlideError(job.path, "would be overwritten by its own result", "Choose another --out folder.")
        unsaved: list[Row] = []
        due = 0.0
        try:
            for row in self._rows(jobs):
                unsaved.append(row)
                # Rewriting the table after each of many quick slides would take quadratic time.
                if (began := time.monotonic()) >= due:
                    merge_scores(self.folder, unsaved)
                    unsaved, due = [], began + 20 * (time.monotonic() - began)
                yield row
        finally:
            if unsaved:
                merge_scores(self.folder, unsaved)

    def _rows(self, jobs: Sequence[Job]) -> Generator[Row]:
        # Slides that another run is working on are put off until the end, when they are mostly finished.
        pool, wait_s = ThreadPoolExecutor(self.scorer.slides_at_once, "slide"), 0
        try:
            while jobs:
                futures = {pool.submit(self._row, job, wait_s): job for job in jobs}
                for future in as_completed(futures):
                    if row := future.result():
                        del futures[future]
                        yield row
                jobs, wait_s = list(futures.values()), 1
        finally:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)

    def _target(self, job: Job) -> Path:
        return self.folder / f"{slide_id(job.path.name)}{SUFFIX}"

    def _picture(self, job: Job) -> Path:
        return self.folder / f"{slide_id(job.path.name)}.png"

    def _row(self, job: Job, wait_s: float) -> Row | None:
        try:
            with locked(self._target(job), wait_s=wait_s), open_slide(job.path, job.mpp, reader=job.reader) as slide:
                return score_row(self._score(job, slide))
        except BusyError:
            return None
        except (SlideError, HeatmapError) as error:
            return failure_row(slide_id(job.path.name), self.scorer.model.name, error)

    def _score(self, job: Job, slide: Slide) -> Heatmap:
        began, target, picture = time.monotonic(), self._target(job), self._picture(job)
        checkpoint = target.with_name(f".{target.name}.part")
        check_replaceable(target)
        if picture.exists() and not target.exists() and not checkpoint.exists():
            raise HeatmapError(picture, "already exists and is not a heatmap's picture", "Choose another --out folder.")
        for warning in slide.warnings:
            self.tell(warning)
        info = self.scorer.describe(slide, exclude_flagged=self.exclude_flagged)
        published = _with_same_key(target, info)
        if published and not published.count(Status.PENDING) and not published.count(Status.UNREADABLE):
            heatmap = replace(published, info=info.model_copy(update={"seconds": published.info.seconds}))
            if heatmap.info == published.info and picture.exists():
                return published
        else:
            run = self.scorer.begin(slide, info)
            for earlier in filter(None, (published, _with_same_key(checkpoint, info))):
                run.adopt(earlier)
            self._fill(run, slide, checkpoint, began)
            heatmap = run.snapshot()
        if not self._stopping.is_set():
            overview = self.scorer.overview(slide, max(slide.width, slide.height) / PICTURE_PX)
            # With the old picture gone first, a kill between the two writes leaves none rather than a wrong one.
            with suppress(OSError):
                picture.unlink()
            save_heatmap(heatmap, target)
            save_picture(heatmap, *overview, picture)
            shutil.rmtree(checkpoint, ignore_errors=True)
        return heatmap

    def _fill(self, run: ScoringRun, slide: Slide, checkpoint: Path, began: float) -> None:
        left = int(run.pending.sum())
        total = left + run.snapshot().count(Status.SCORED)
        due, announced = time.monotonic() + CHECKPOINT_S, False
        with closing(run.steps(slide, self.scorer)) as steps:
            for count in steps:
                left -= count
                self.progress(slide.id, total - left, total)
                now = time.monotonic()
                if left and (now >= due or self._stopping.is_set()):
                    heatmap = run.snapshot()
                    save_heatmap(heatmap, checkpoint)
                    due = now + max(CHECKPOINT_S, 50 * (time.monotonic() - now))
                    if heatmap.verdict.label == "malignant" and not announced:
                        self.tell(f"{slide.id}: malignant already; the {left} instances to come cannot change that.")
                        announced = True
                if self._stopping.is_set() or (self.budget_s is not None and now - began >= self.budget_s):
                    return


def _with_same_key(path: Path, info: HeatmapInfo) -> Heatmap | None:
    """Return the heatmap at ``path`` if its work can be kept."""
    try:
        heatmap = open_heatmap(path)
    except NewerFormatError:
        raise HeatmapError(path, "was written by a later release", "Upgrade, or choose another folder.") from None
    except SoftMoEError:
        return None
    return heatmap if heatmap.info.scoring_key == info.scoring_key and heatmap.grid == info.grid else None
