"""Heatmaps from feature files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.special import expit

from napari_softmoe.core.errors import HeatmapError, SlideError, StorageError
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.picture import PICTURE_PX
from napari_softmoe.heatmaps.publishing import HeatmapFiles
from napari_softmoe.heatmaps.scores import Row, failure_row, score_row
from napari_softmoe.interop.feature_files import read_features
from napari_softmoe.interop.features import FeatureScene, require_alike
from napari_softmoe.models.predictors import FeaturePredictor
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.slides.source import Pixels


def feature_heatmap(predictor: FeaturePredictor, scene: FeatureScene) -> Heatmap:
    """Put each of a file's tiles on the tile of our grid that holds its centre. Of several, the highest speaks."""
    require_alike([scene], predictor.takes.width, predictor.takes.encoder, predictor.tiles.tile_um)
    prediction = predictor.predict(read_features(scene.path))
    grid = scene.info.grid
    tiles = (scene.corners_px()[:, ::-1] / grid.cell_px + 0.5).astype(int).clip(0, np.array(grid.shape) - 1)
    logit = np.full(grid.shape, np.nan, np.float32)
    np.fmax.at(logit, tuple(tiles.T), prediction.logits.ravel())
    tissue = scene.unchecked_tissue()
    info = scene.info.model_copy(
        update={
            "model": predictor.name,
            "model_key": predictor.key,
            "operating_point": predictor.operating_point,
            "runtime": predictor.runtime,
            "scoring_key": "",
            "fine_px": None,
            "slide_logit": prediction.slide_logit,
            "stain_warning": (tissue or scene.info).stain_warning,
        }
    )
    status = np.where(np.isnan(logit), Status.GLASS, Status.SCORED).astype(np.uint8)
    heatmap = Heatmap(info, expit(logit), logit, status, np.zeros_like(status))
    return heatmap.with_unreadable(tissue.lost) if tissue else heatmap


def _backdrop(scene: FeatureScene) -> tuple[Pixels, float]:
    """Return the slide for the picture, or white where it is out of reach."""
    downsample = max(scene.info.width, scene.info.height) / PICTURE_PX
    if scene.address:
        with suppress(SlideError), open_slide(scene.address) as slide:
            return slide.overview(downsample)
    return np.full((PICTURE_PX, PICTURE_PX, 3), 255, np.uint8), downsample


def score_features(
    predictor: FeaturePredictor,
    slides: Mapping[str, Callable[[], Sequence[FeatureScene]]],
    folder: Path,
    name: str,
    *,
    overwrite: bool = False,
) -> Iterator[Row]:
    """Score the files that each slide's function opens, and yield their rows. A bad one stops nothing."""
    for slide, open_scenes in slides.items():
        try:
            for scene in open_scenes():
                files = HeatmapFiles(folder, scene.path.stem)
                with files.claimed("model", overwrite=overwrite, wait_s=-1):
                    heatmap = feature_heatmap(predictor, scene).with_info(slide=files.id, model=name)
                    files.publish(heatmap, _backdrop(scene))
                yield score_row(heatmap)
        except (StorageError, SlideError, HeatmapError) as error:
            yield failure_row(slide, name, error)
