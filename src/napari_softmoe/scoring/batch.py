"""Scoring slides into a folder, so that a run can be killed, repeated, or shared with another run."""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from napari_softmoe.errors import HeatmapError, SlideError
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo, Status
from napari_softmoe.heatmaps.picture import PICTURE_PX
from napari_softmoe.heatmaps.store import save_heatmap
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.outputs import KeptError, Outputs, stored_heatmap
from napari_softmoe.scoring.reuse import Reuse, can_adopt, is_finished_in_full, is_protected, reuse
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.slides.address import SlideAddress, list_scenes, scene_id
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.storage import BusyError, locked
from napari_softmoe.study.scores import Row, failure_row, merge_scores, read_scores, score_row

CHECKPOINT_S = 2.0
KEPT = "kept"
"""Set in the row of a slide that was refused, so that the earlier row of its id stays in scores.csv."""


@dataclass(frozen=True)
class Job:
    """A slide to score, with all its scenes. ``slide`` is its id in a study, whose cohort says which file is meant."""

    path: Path
    mpp: float | None = None
    reader: str | None = None
    slide: str = ""


@dataclass(frozen=True)
class _Scene:
    address: SlideAddress
    outputs: Outputs
    in_study: bool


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
        scenes = self._scenes(jobs)
        read_scores(self.folder)  # a table that could not be merged into is refused before the work, not after it
        unsaved: list[Row] = []
        due = 0.0
        try:
            for done, row in enumerate(self._rows(scenes), 1):
                if KEPT not in row:
                    unsaved.append(row)
                # Rewriting the table after each of many quick slides would take quadratic time.
                began = time.monotonic()
                if unsaved and began >= due:
                    merge_scores(self.folder, unsaved)
                    unsaved = []
                    due = began + 20 * (time.monotonic() - began)
                yield row
                if len(scenes) > 1:
                    self.progress("All slides", done, len(scenes))
        finally:
            if unsaved:
                merge_scores(self.folder, unsaved)

    def _scenes(self, jobs: Sequence[Job]) -> list[_Scene]:
        """List the scenes, and refuse two whose results would land in one file on a disk that ignores letter case."""
        scenes: dict[str, _Scene] = {}
        for job in jobs:
            for address in list_scenes(job.path, job.mpp, reader=job.reader):
                outputs = Outputs(self.folder, scene_id(job.slide, address.scene) if job.slide else address.id)
                other = scenes.setdefault(outputs.id.casefold(), _Scene(address, outputs, bool(job.slide))).address
                if other != address:
                    raise SlideError(address, f"has the same slide id as {other}", "Rename one, or give only one.")
                if job.path.resolve() in (outputs.heatmap.resolve(), outputs.picture.resolve()):
                    raise SlideError(job.path, "would be overwritten by its own result", "Choose another --out folder.")
        return list(scenes.values())

    def _rows(self, scenes: Sequence[_Scene]) -> Generator[Row]:
        # Slides that another run is working on are put off until the end, when they are mostly finished.
        pool = ThreadPoolExecutor(self.scorer.slides_at_once, "slide")
        wait_s = 0
        try:
            while scenes:
                futures = {pool.submit(self._row, scene, wait_s): scene for scene in scenes}
                for future in as_completed(futures):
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
        return self.name or self.scorer.model.name

    def _row(self, scene: _Scene, wait_s: float) -> Row | None:
        try:
            with locked(scene.outputs.heatmap, wait_s=wait_s):
                published = self._published(scene)
                with open_slide(scene.address) as slide:
                    return score_row(self._score(slide, scene.outputs, published))
        except BusyError:
            return None
        except KeptError as error:
            return failure_row(scene.outputs.id, self._model_name, error) | {KEPT: True}
        except (SlideError, HeatmapError) as error:
            return failure_row(scene.outputs.id, self._model_name, error)

    def _published(self, scene: _Scene) -> Heatmap | None:
        """Return the heatmap that is there, unless it must not be replaced. A slide that fails must not oust it."""
        scene.outputs.check_free()
        published = stored_heatmap(scene.outputs.heatmap)
        if published and not self.overwrite:
            if is_protected(published):
                raise scene.outputs.refuse_corrected(published)
            if not scene.in_study:
                scene.outputs.check_same_slide(published, scene.address)
        return published

    def _wanted(self, slide: Slide, outputs: Outputs, published: Heatmap | None) -> HeatmapInfo:
        """Describe the heatmap to be made. A quick look never takes the place of a finished full one."""
        info = self.scorer.describe(slide, exclude_flagged=self.exclude_flagged)
        has_full = published is not None and is_finished_in_full(published) and can_adopt(published, info)
        if self.quick and not has_full:
            info = self.scorer.describe(slide, exclude_flagged=self.exclude_flagged, quick=True)
        return info.model_copy(update={"slide": outputs.id, "model": self._model_name})

    def _score(self, slide: Slide, outputs: Outputs, published: Heatmap | None) -> Heatmap:
        began = time.monotonic()
        for warning in slide.warnings:
            self.tell(warning)
        info = self._wanted(slide, outputs, published)
        if published and reuse(published, info) is Reuse.AS_IT_IS:
            heatmap = published
        else:
            run = self.scorer.begin(slide, info)
            for earlier in (published, stored_heatmap(outputs.checkpoint)):
                if earlier and can_adopt(earlier, info):
                    run.adopt(earlier)
            self._fill(run, slide, outputs, began)
            heatmap = run.snapshot()
        if self._stopping.is_set():
            return heatmap
        if published and published.info.fingerprint != info.fingerprint:
            self.tell(f"{outputs.id}: the slide is not the one that was scored before, whose result is replaced.")
        if heatmap is not published or not outputs.picture.exists():
            outputs.publish(heatmap, *self.scorer.overview(slide, max(slide.width, slide.height) / PICTURE_PX))
        outputs.note_source(slide.address)
        return heatmap

    def _fill(self, run: ScoringRun, slide: Slide, outputs: Outputs, began: float) -> None:
        due = time.monotonic() + CHECKPOINT_S
        announced = False
        with closing(run.steps(slide, self.scorer)) as steps:
            for _ in steps:
                work = run.progress
                self.progress(outputs.id, work.done, work.total)
                now = time.monotonic()
                if work.done < work.total and (now >= due or self._stopping.is_set()):
                    heatmap = run.snapshot()
                    save_heatmap(heatmap, outputs.checkpoint)
                    due = now + max(CHECKPOINT_S, 50 * (time.monotonic() - now))
                    if not announced and heatmap.verdict.label == "malignant":
                        left = heatmap.count(Status.PENDING)
                        self.tell(f"{outputs.id}: malignant already; the {left} tiles to come cannot change that.")
                        announced = True
                if self._stopping.is_set() or (self.budget_s is not None and now - began >= self.budget_s):
                    return
