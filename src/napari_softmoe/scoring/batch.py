"""Scoring slides into a folder, so that a run can be killed, repeated, or shared with another run."""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from napari_softmoe.core.errors import HeatmapError, SlideError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import BusyError
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.heatmaps.picture import PICTURE_PX
from napari_softmoe.heatmaps.publishing import HeatmapFiles, stored_heatmap
from napari_softmoe.heatmaps.scores import Row, failure_row, recorded, score_row
from napari_softmoe.heatmaps.store import save_heatmap
from napari_softmoe.scoring.reuse import can_adopt, is_up_to_date
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.slides.address import SlideAddress, list_scenes, refuse_shared_ids, scene_id
from napari_softmoe.slides.slide import Slide, open_slide

CHECKPOINT_S = 2.0


@dataclass(frozen=True)
class Job:
    """A slide to score, with all its scenes. ``slide`` is its id in a study, whose cohort says which file is meant."""

    path: Path
    mpp: float | None = None
    reader: str | None = None
    slide: str = ""


@dataclass(frozen=True)
class NamedScene:
    """A scene of a job, and the id that its results go by."""

    id: str
    address: SlideAddress
    in_study: bool


def scenes_of(jobs: Sequence[Job]) -> list[NamedScene]:
    """List each scene once."""
    scenes = dict.fromkeys(
        NamedScene(scene_id(job.slide, address.scene) if job.slide else address.id, address, bool(job.slide))
        for job in jobs
        for address in list_scenes(job.path, job.mpp, reader=job.reader)
    )
    refuse_shared_ids((scene.id, scene.address) for scene in scenes)
    return list(scenes)


@dataclass(frozen=True)
class Batch:
    """One pass of scoring into a folder.

    ``budget_s`` stops each slide that long after it was begun; ``tell`` hears what cannot wait for the slide's end.
    ``name`` is recorded in place of the model's. ``overwrite`` lets results be replaced that scoring cannot make
    again: taught and imported heatmaps, and those of another slide of the same name.
    """

    scorer: Scorer
    folder: Path
    budget_s: float | None = None
    exclude_flagged: bool = False
    progress: Progress = silent
    tell: Callable[[str], None] = lambda message: None
    name: str = ""
    quick: bool = False
    overwrite: bool = False
    _stopping: threading.Event = field(default_factory=threading.Event)

    def score(self, jobs: Sequence[Job]) -> Generator[Row]:
        """Score each scene, and yield its row of scores.csv. A bad slide gets a row too, and stops nothing."""
        scenes = scenes_of(jobs)
        for scene in scenes:
            files = HeatmapFiles(self.folder, scene.id)
            if scene.address.path.resolve() in (files.heatmap.resolve(), files.picture.resolve()):
                cause = "would be overwritten by its own result"
                raise SlideError(scene.address.path, cause, "Choose another --out folder.")
        with closing(self._rows(scenes)) as rows, closing(recorded(self.folder, rows)) as saved:
            for done, row in enumerate(saved, 1):
                yield row
                if len(scenes) > 1:
                    self.progress("All slides", done, len(scenes))

    def _rows(self, scenes: Sequence[NamedScene]) -> Generator[Row]:
        # Slides that another run is working on are put off until the end, when they are mostly finished.
        pool = ThreadPoolExecutor(self.scorer.slides_at_once, "slide")
        wait_s = 0
        try:
            while scenes:
                futures = {pool.submit(self._row, scene, wait_s): scene for scene in scenes}
                for future in list(futures):
                    row = future.result()
                    if row:
                        del futures[future]
                        yield row
                scenes = list(futures.values())
                wait_s = 1
        finally:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)

    @property
    def _model_name(self) -> str:
        return self.name or self.scorer.predictor.name

    def _row(self, scene: NamedScene, wait_s: float) -> Row | None:
        files = HeatmapFiles(self.folder, scene.id)
        try:
            with files.claimed("model", overwrite=self.overwrite, wait_s=wait_s) as published:
                if published and not (self.overwrite or scene.in_study):
                    files.check_same_slide(published, scene.address)
                with open_slide(scene.address) as slide:
                    return score_row(self._score(slide, files, published))
        except BusyError:
            return None
        except (SlideError, HeatmapError) as error:
            return failure_row(scene.id, self._model_name, error)

    def _wanted(self, slide: Slide, files: HeatmapFiles, published: Heatmap | None) -> HeatmapInfo:
        """Describe the heatmap to be made. A quick look never takes the place of a finished full one."""
        info = self.scorer.describe(slide, exclude_flagged=self.exclude_flagged)
        has_full = published and published.finished and not published.info.quick and can_adopt(published, info)
        if self.quick and not has_full:
            info = self.scorer.describe(slide, exclude_flagged=self.exclude_flagged, quick=True)
        return info.model_copy(update={"slide": files.id, "model": self._model_name})

    def _score(self, slide: Slide, files: HeatmapFiles, published: Heatmap | None) -> Heatmap:
        began = time.monotonic()
        for warning in slide.warnings:
            self.tell(warning)
        info = self._wanted(slide, files, published)
        if published and is_up_to_date(published, info):
            heatmap = published
        else:
            run = self.scorer.begin(slide, info)
            run.continue_from(published, stored_heatmap(files.checkpoint))
            prepared_s = time.monotonic() - began
            with self.scorer.turn():
                if not self._stopping.is_set():
                    self._fill(run, slide, files, time.monotonic() - prepared_s)
            heatmap = run.snapshot()
        if self._stopping.is_set():
            return heatmap
        if published and published.info.fingerprint != slide.fingerprint:
            self.tell(f"{files.id}: the slide is not the one that was scored before, whose result is replaced.")
        if heatmap is not published or not files.picture.exists():
            files.publish(heatmap, self.scorer.overview(slide, max(slide.width, slide.height) / PICTURE_PX))
        files.note_source(slide.address)
        return heatmap

    def _fill(self, run: ScoringRun, slide: Slide, files: HeatmapFiles, began: float) -> None:
        due = time.monotonic() + CHECKPOINT_S
        announced = False
        with closing(run.steps(slide, self.scorer)) as steps:
            for _ in steps:
                work = run.progress
                self.progress(files.id, work.done, work.total)
                now = time.monotonic()
                if work.done < work.total and (now >= due or self._stopping.is_set()):
                    heatmap = run.snapshot()
                    save_heatmap(heatmap, files.checkpoint)
                    due = now + max(CHECKPOINT_S, 50 * (time.monotonic() - now))
                    if not announced and heatmap.verdict.label == "malignant":
                        left = heatmap.count(Status.PENDING)
                        self.tell(f"{files.id}: malignant already; the {left} tiles to come cannot change that.")
                        announced = True
                if self._stopping.is_set() or (self.budget_s is not None and now - began >= self.budget_s):
                    return
