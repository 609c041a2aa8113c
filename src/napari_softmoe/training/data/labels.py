"""Where tumour is known to be on a slide, from mask images or from the study's drawings."""

import zlib
from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.annotation.drawings import drawn_files
from napari_softmoe.core.geometry import Box
from napari_softmoe.core.storage import digest, reading
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.regions import masks
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.study import Study
from napari_softmoe.training.recipe import Sources

Points = NDArray[np.float64]
Classes = NDArray[np.int8]
UNKNOWN, OTHER, TUMOUR = -1, 0, 1
_SAMPLES = 3
"""How many points along a patch's side are asked for their class."""
_KEPT_MASKS = 256
_MAX_MASK_SIDE = 2048
_STEPS_PER_LOGIT = 8
_NO_VALUE = -128


class LabelMap(ABC):
    """What is known of one scene of a slide."""

    source = "regions"
    """Which of a recipe's `Sources` it counts as."""
    key: str
    """A hash of what it says."""

    @abstractmethod
    def classes_at(self, x: Points, y: Points) -> Classes:
        """Return the class at each slide position."""

    def shares(self, square: Box, patches: int) -> NDArray[np.float32]:
        """Return the shares of each patch of a square that are tumour and not tumour, as (rows, columns, 2)."""
        steps = (np.arange(patches * _SAMPLES) + 0.5) / (patches * _SAMPLES)
        x, y = np.meshgrid(square.left + steps * square.width, square.top + steps * square.height)
        classes = self.classes_at(x, y).reshape(patches, _SAMPLES, patches, _SAMPLES)
        return np.stack([(classes == kind).mean((1, 3)) for kind in (TUMOUR, OTHER)], axis=-1).astype(np.float32)


class Polygons(LabelMap):
    """What lies in both areas, or in neither, is unknown."""

    def __init__(self, tumour: shapely.Geometry, other: shapely.Geometry) -> None:
        self._areas = [tumour, other]
        self.key = digest(tumour.wkb_hex, other.wkb_hex)

    def classes_at(self, x: Points, y: Points) -> Classes:
        shapely.prepare(self._areas)
        in_tumour, in_other = (shapely.contains_xy(area, x, y) for area in self._areas)
        return np.select([in_tumour == in_other, in_tumour], [UNKNOWN, TUMOUR], OTHER).astype(np.int8)


class Raster(LabelMap):
    """Classes on a grid that spans ``size`` level-0 pixels. They are kept compressed, since a study has many."""

    def __init__(self, classes: Classes, size: tuple[float, float], source: str) -> None:
        self._packed = zlib.compress(classes.astype(np.int8).tobytes())
        self._shape: tuple[int, int] = classes.shape[0], classes.shape[1]
        self._size = size
        self.source = source
        self.key = digest(self._packed.hex(), size)

    def classes_at(self, x: Points, y: Points) -> Classes:
        classes = _unpacked(self._packed).reshape(self._shape)
        width, height = self._size
        rows = (y / height * classes.shape[0]).astype(int).clip(0, classes.shape[0] - 1)
        columns = (x / width * classes.shape[1]).astype(int).clip(0, classes.shape[1] - 1)
        return np.where((x < width) & (y < height), classes[rows, columns], np.int8(UNKNOWN))


@lru_cache(_KEPT_MASKS)
def _unpacked(packed: bytes) -> Classes:
    return np.frombuffer(zlib.decompress(packed), np.int8)


class SoftMap:
    """A model's probabilities for one scene. They are kept as compressed whole numbers, since a study has many."""

    def __init__(self, heatmap: Heatmap) -> None:
        steps = np.nan_to_num(np.round(log_odds(heatmap.finest) * _STEPS_PER_LOGIT), nan=_NO_VALUE)
        # A last row and column without values stand for all that lies beyond the map.
        steps = np.pad(steps, (0, 1), constant_values=_NO_VALUE)
        self._packed = zlib.compress(steps.clip(_NO_VALUE, -_NO_VALUE - 1).astype(np.int8).tobytes())
        self._shape = steps.shape
        self._pixel_px = heatmap.finest_px

    def shares(self, square: Box, patches: int) -> NDArray[np.float32]:
        """Return what `LabelMap.shares` does. Where the model has scored nothing, both shares are 0."""
        steps = _unpacked(self._packed).reshape(self._shape)
        centres = (np.arange(patches) + 0.5) / patches
        rows = ((square.top + centres * square.height) / self._pixel_px).astype(int).clip(0, self._shape[0] - 1)
        columns = ((square.left + centres * square.width) / self._pixel_px).astype(int).clip(0, self._shape[1] - 1)
        own = steps[np.ix_(rows, columns)]
        tumour = expit(own / _STEPS_PER_LOGIT)
        return np.asarray(np.stack([tumour, 1 - tumour], axis=-1) * (own != _NO_VALUE)[..., None], np.float32)


def classes_on(heatmap: Heatmap, truth: LabelMap | None, *, benign: bool) -> Classes:
    """Return the class of each pixel that a fine map shows. Without a truth, only a benign slide's is known."""
    shown = ~np.isnan(heatmap.finest)
    rows, columns = np.nonzero(shown)
    x, y = (columns + 0.5) * heatmap.finest_px, (rows + 0.5) * heatmap.finest_px
    classes = np.full(shown.shape, UNKNOWN, np.int8)
    if truth:
        classes[shown] = truth.classes_at(x, y)
    elif benign:
        classes[shown] = np.where((x < heatmap.info.width) & (y < heatmap.info.height), OTHER, UNKNOWN)
    return classes


def _mask_labels(path: Path, sources: Sources, size: tuple[int, int]) -> LabelMap:
    meanings = {str(value): "tumor" for value in sources.tumour_values}
    meanings |= {str(value): "other" for value in sources.other_values}
    mask = masks.read_mask(path, meanings)
    mask.pixel_px(*size)  # refuses a mask of another shape than its slide
    classes = np.full(mask.index.shape, UNKNOWN, np.int8)
    classes[mask.where("other")] = OTHER
    classes[mask.where("tumor")] = TUMOUR
    step = -(-max(classes.shape) // _MAX_MASK_SIDE)
    return Raster(classes[step // 2 :: step, step // 2 :: step], size, "masks")


class StudyLabels:
    """The masks and drawings of a study, as far as a recipe gives them a weight."""

    def __init__(self, study: Study, sources: Sources) -> None:
        self._sources = sources
        folder = study.folder / sources.mask_folder
        with reading(folder):
            files = sorted(folder.iterdir()) if sources.masks else []
        images = (path for path in files if path.suffix.lower() in masks.SUFFIXES)
        self._masks = {path.stem.casefold().removesuffix("_mask"): path for path in images}
        self._drawings: dict[str, list[Path]] = {}
        for drawn in drawn_files(study) if sources.regions else ():
            self._drawings.setdefault(drawn.scene.id, []).append(drawn.path)

    def drawings(self, scene_id: str, slide: Slide) -> list[Regions]:
        """Return each annotator's drawing of a scene, finished or not."""
        drawn = map(read_regions, self._drawings.get(scene_id, []))
        return [regions.on_slide(slide.id, slide.fingerprint, None, slide.bounds_xy) for regions in drawn]

    def of(self, scene_id: str, slide: Slide) -> LabelMap | None:
        """Return a scene's mask, or else its finished drawings united. Where annotators disagree, nothing is known."""
        size = slide.width, slide.height
        if scene_id.casefold() in self._masks:
            return _mask_labels(self._masks[scene_id.casefold()], self._sources, size)
        finished = [regions for regions in self.drawings(scene_id, slide) if regions.info.status != "draft"]
        tumour = [regions.union("tumor") - regions.union("ignore") for regions in finished]
        other = [regions.reviewed_area(*size) - regions.union("tumor") for regions in finished]
        return Polygons(shapely.union_all(tumour), shapely.union_all(other)) if finished else None
