"""Heatmaps from feature files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from napari_softmoe.errors import HeatmapError, ModelError, SlideError, StorageError, UsageError
from napari_softmoe.features.files import SUFFIX, read_features
from napari_softmoe.features.head import FeatureHead
from napari_softmoe.features.studies import FeatureScene, feature_slide, open_scene, require_alike
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.picture import PICTURE_PX
from napari_softmoe.model_spec import Features
from napari_softmoe.models.folder import Model
from napari_softmoe.scoring.batch import KEPT
from napari_softmoe.scoring.outputs import KeptError, Outputs, stored_heatmap
from napari_softmoe.scoring.reuse import is_protected
from napari_softmoe.slides.address import list_scenes
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.storage import locked
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.scores import Row, failure_row, merge_scores, score_row
from napari_softmoe.study.study import Study


class FeatureScorer:
    """A model that was trained on features."""

    def __init__(self, model: Model) -> None:
        shape = model.spec.architecture.backbone
        if not isinstance(shape, Features):
            raise ModelError(model.name, "scores pixels, not feature files", "Give it slides, and no --features.")
        self.model = model
        self._shape = shape
        self._head = FeatureHead(model)

    def heatmap(self, scene: FeatureScene) -> Heatmap:
        """Put each tile on the cell that holds its centre. Where tiles overlap, the highest speaks."""
        spec = self.model.spec
        require_alike([scene], self._shape.width, self._shape.encoder, spec.cell_um)
        scores = self._head.score(read_features(scene.path))
        grid = scene.info.grid
        cells = (scene.corners_px()[:, ::-1] / grid.cell_px + 0.5).astype(int).clip(0, np.array(grid.shape) - 1)
        logit = np.full(grid.shape, np.nan, np.float32)
        np.fmax.at(logit, tuple(cells.T), scores.tiles)
        tissue = scene.unchecked_tissue()
        info = scene.info.model_copy(
            update={
                "model": self.model.name,
                "model_key": self.model.key,
                "operating_point": spec.operating_point,
                "runtime": "numpy cpu float32",
                "scoring_key": "",
                "fine_px": None,
                "slide_logit": scores.slide,
                "stain_warning": (tissue or scene.info).stain_warning,
            }
        )
        status = np.where(np.isnan(logit), Status.GLASS, Status.SCORED).astype(np.uint8)
        heatmap = Heatmap(info, expit(logit), logit, status, np.zeros_like(status))
        return heatmap.with_unreadable(tissue.lost) if tissue else heatmap


def _backdrop(heatmap: Heatmap, slide_path: Path | None) -> tuple[Pixels, float]:
    """Return the slide for the picture, or white where it is out of reach."""
    info = heatmap.info
    downsample = max(info.width, info.height) / PICTURE_PX
    for address in list_scenes(slide_path) if slide_path and slide_path.exists() else ():
        if address.fingerprint() == info.fingerprint:
            with open_slide(address) as slide:
                return slide.overview(downsample)
    return np.full((PICTURE_PX, PICTURE_PX, 3), 255, np.uint8), downsample


@dataclass(frozen=True)
class FeatureBatch:
    """One pass of scoring feature files into a folder. A bad file gets a row too, and stops nothing."""

    scorer: FeatureScorer
    folder: Path
    name: str
    overwrite: bool = False

    def _publish(self, scene: FeatureScene, slide_path: Path | None) -> Row:
        outputs = Outputs(self.folder, scene.path.stem)
        with locked(outputs.heatmap, wait_s=-1):
            outputs.check_free()
            published = stored_heatmap(outputs.heatmap)
            if published and is_protected(published) and not self.overwrite:
                raise outputs.refuse_corrected(published)
            heatmap = self.scorer.heatmap(scene)
            info = heatmap.info.model_copy(update={"slide": outputs.id, "model": self.name})
            heatmap = replace(heatmap, info=info)
            outputs.publish(heatmap, *_backdrop(heatmap, slide_path))
        return score_row(heatmap)

    def _rows(self, slide: str, find: Callable[[], Sequence[FeatureScene]], slide_path: Path | None) -> list[Row]:
        try:
            return [self._publish(scene, slide_path) for scene in find()]
        except KeptError as error:
            return [failure_row(slide, self.name, error) | {KEPT: True}]
        except (StorageError, SlideError, HeatmapError) as error:
            return [failure_row(slide, self.name, error)]

    def _recorded(self, rows: Iterator[Row]) -> Iterator[Row]:
        unsaved = []
        try:
            for row in rows:
                if KEPT not in row:
                    unsaved.append(row)
                yield row
        finally:
            merge_scores(self.folder, unsaved)

    def score_study(self, study: Study, entries: Sequence[Entry], features: Path) -> Iterator[Row]:
        def rows_of(entry: Entry) -> list[Row]:
            return self._rows(
                entry.slide, lambda: feature_slide(study, entry, features).scenes, study.slide_path(entry)
            )

        return self._recorded(row for entry in entries for row in rows_of(entry))

    def score_files(self, paths: Sequence[Path], mpp: float | None) -> Iterator[Row]:
        def rows_of(file: Path) -> list[Row]:
            return self._rows(file.stem, lambda: [open_scene(file, mpp=mpp)], None)

        files = [file for path in paths for file in (sorted(path.glob(f"[!.]*{SUFFIX}")) if path.is_dir() else [path])]
        if not files or any(file.suffix.lower() != SUFFIX for file in files):
            remedy = f"Give {SUFFIX} files or their folder; 'napari-softmoe features' writes them."
            raise UsageError(self.scorer.model.name, "scores feature files, not slides", remedy)
        if len({file.stem.casefold() for file in files}) < len(files):
            raise UsageError(paths[0], "has two files of one name", "Score them into different --out folders.")
        return self._recorded(row for file in files for row in rows_of(file))
