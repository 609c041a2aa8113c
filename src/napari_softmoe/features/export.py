"""Writing the features of slides into a folder, so that a run can be stopped and repeated."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from napari_softmoe.errors import SlideError, SoftMoEError, StorageError
from napari_softmoe.features.files import SUFFIX, read_header, write_features
from napari_softmoe.geometry import Cell
from napari_softmoe.heatmaps.heatmap import HeatmapInfo
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.batch import Job
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.address import SlideAddress, list_scenes, scene_id
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.slides.source import RESCAN
from napari_softmoe.storage import locked


@dataclass(frozen=True)
class Exported:
    """The outcome for one scene: how many tiles its file has, or why there is none."""

    id: str
    tiles: int = 0
    error: SoftMoEError | None = None


def _scenes(jobs: Sequence[Job]) -> dict[str, SlideAddress]:
    scenes: dict[str, SlideAddress] = {}
    folded: dict[str, SlideAddress] = {}
    for job in jobs:
        for address in list_scenes(job.path, job.mpp, reader=job.reader):
            name = scene_id(job.slide, address.scene) if job.slide else address.id
            other = folded.setdefault(name.casefold(), address)
            if other != address:
                raise SlideError(address, f"has the same slide id as {other}", "Rename one, or give only one.")
            scenes[name] = address
    return scenes


def _tiles_already_there(path: Path, info: HeatmapInfo, *, stamp: bool) -> int | None:
    """Return the size of a finished file of this very work. Another program's file is never replaced."""
    if not path.exists():
        return None
    try:
        header = read_header(path)
    except StorageError:
        return None
    if header.info is None:
        raise StorageError(path, "holds another program's features", "Choose another --out folder.")
    same = header.info.scoring_key == info.scoring_key and header.in_micrometres == stamp and header.seen is not None
    return header.count if same else None


def _export(slide: Slide, info: HeatmapInfo, scorer: Scorer, path: Path, stamp: bool, progress: Progress) -> int:
    tissue = scorer.find_cells(slide, info)
    if tissue.lost.any():
        raise SlideError(slide.address, "has tissue that is missing from the file", RESCAN)
    info = info.model_copy(update={"stain_warning": tissue.stain_warning})
    cells = [(row, column) for row, column in np.argwhere(tissue.cells).tolist()]
    if not cells:
        raise SlideError(slide.address, "has no tissue", "Look at it in napari, or leave it out.")
    found: dict[Cell, np.ndarray] = {}
    waiting = iter(cells)
    with closing(scorer.score_cells(slide, lambda count: list(islice(waiting, count)), "features")) as results:
        for scores in results:
            if scores.features is None or not np.isfinite(scores.logit).all():
                raise SlideError(slide.address, "has tissue that cannot be decoded", RESCAN)
            found.update(zip(scores.cells, scores.features, strict=True))
            progress(info.slide, len(found), len(cells))
    corners = info.grid.corners(cells)[:, :2]
    write_features(path, info, scorer.model, corners, np.stack([found[c] for c in cells]), stamp=stamp)
    return len(cells)


def export_features(
    jobs: Sequence[Job], scorer: Scorer, folder: Path, *, stamp: bool = False, progress: Progress = silent
) -> Iterator[Exported]:
    """Write one file for each scene, unless it is there already. A bad slide stops nothing."""
    for name, address in _scenes(jobs).items():
        path = folder / f"{name}{SUFFIX}"
        try:
            with locked(path, wait_s=-1), open_slide(address) as slide:
                info = scorer.describe(slide).model_copy(update={"slide": name, "operating_point": None})
                tiles = _tiles_already_there(path, info, stamp=stamp)
                outcome = Exported(name, tiles or _export(slide, info, scorer, path, stamp, progress))
        except (SlideError, StorageError) as error:
            outcome = Exported(name, error=error)
        yield outcome
