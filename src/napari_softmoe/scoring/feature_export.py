"""Writing the features of slides into a folder, so that a run can be stopped and repeated."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import SlideError, SoftMoEError, StorageError
from napari_softmoe.core.geometry import TileIndex
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import locked
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.interop.feature_files import SUFFIX, read_header, write_features
from napari_softmoe.scoring.batch import Job, scenes_of
from napari_softmoe.scoring.pipeline import in_turn
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.slides.source import RESCAN


@dataclass(frozen=True)
class FeatureOutcome:
    """The outcome for one scene: how many tiles its file has, or why there is none."""

    id: str
    tiles: int = 0
    error: SoftMoEError | None = None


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
    same = (
        header.info.scoring_key == info.scoring_key
        and header.layout.in_micrometres == stamp
        and header.seen is not None
    )
    return header.count if same else None


def _export(slide: Slide, info: HeatmapInfo, scorer: Scorer, path: Path, stamp: bool, progress: Progress) -> int:
    tissue = scorer.find_tiles(slide, info)
    if tissue.lost.any():
        raise SlideError(slide.address, "has tissue that is missing from the file", RESCAN)
    info = info.model_copy(update={"stain_warning": tissue.stain_warning})
    tiles = [(row, column) for row, column in np.argwhere(tissue.tiles).tolist()]
    if not tiles:
        raise SlideError(slide.address, "has no tissue", "Look at it in napari, or leave it out.")
    found: dict[TileIndex, np.ndarray] = {}
    with closing(scorer.score_tiles(slide, in_turn(tiles), "close")) as results:
        for scores in results:
            if scores.features is None:
                raise SlideError(slide.address, "has tissue that cannot be decoded", RESCAN)
            found.update(zip(scores.tiles, scores.features, strict=True))
            progress(info.slide, len(found), len(tiles))
    corners = info.grid.corners(tiles)[:, :2]
    write_features(path, info, scorer.predictor, corners, np.stack([found[tile] for tile in tiles]), stamp=stamp)
    return len(tiles)


def export_scenes(
    jobs: Sequence[Job], scorer: Scorer, folder: Path, *, stamp: bool = False, progress: Progress = silent
) -> Iterator[FeatureOutcome]:
    """Write one file for each scene, unless it is there already. A bad slide stops nothing."""
    for scene in scenes_of(jobs):
        name = scene.id
        path = folder / f"{name}{SUFFIX}"
        try:
            with locked(path, wait_s=-1), open_slide(scene.address) as slide:
                info = scorer.describe(slide).model_copy(update={"slide": name})
                tiles = _tiles_already_there(path, info, stamp=stamp)
                outcome = FeatureOutcome(name, tiles or _export(slide, info, scorer, path, stamp, progress))
        except (SlideError, StorageError) as error:
            outcome = FeatureOutcome(name, error=error)
        yield outcome
