"""Where tumour is known to be on a slide, from mask images or from the study's drawings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.errors import StudyError
from napari_softmoe.geometry import Box
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.regions import masks
from napari_softmoe.regions.files import read_regions
from napari_softmoe.storage import digest, file_digest, reading
from napari_softmoe.study.annotating import drawn_files
from napari_softmoe.study.study import Study
from napari_softmoe.training.recipe import Sources
from napari_softmoe.training.slides import Section, TrainingSlide

Points = NDArray[np.float64]
Classes = NDArray[np.int8]
UNKNOWN, OTHER, TUMOUR = -1, 0, 1
_SAMPLES = 3
"""How many points along a patch's side are asked for their class."""
_KEPT_MASKS = 512
_MAX_MASK_SIDE = 2048


@dataclass(frozen=True, eq=False)
class Truth:
    """What is known of one scene of a slide."""

    source: Literal["masks", "regions"]
    key: str
    """A hash of the files that it comes from."""
    classes_at: Callable[[Points, Points], Classes]
    """Takes slide x and y."""

    def shares(self, square: Box, patches: int) -> NDArray[np.float32]:
        """Return the shares of each patch of a square that are tumour and not tumour, as (rows, columns, 2)."""
        steps = (np.arange(patches * _SAMPLES) + 0.5) / (patches * _SAMPLES)
        x, y = np.meshgrid(square.left + steps * square.width, square.top + steps * square.height)
        classes = self.classes_at(x, y).reshape(patches, _SAMPLES, patches, _SAMPLES)
        return np.stack([(classes == kind).mean((1, 3)) for kind in (TUMOUR, OTHER)], axis=-1).astype(np.float32)


def classes_on(heatmap: Heatmap, truth: Truth | None, *, benign: bool) -> Classes:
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


@lru_cache(_KEPT_MASKS)
def _mask_classes(path: Path, key: str, sources: Sources, width: int, height: int) -> Classes:
    """``key`` keeps a file that was changed from being served from memory."""
    meanings = {str(value): "tumor" for value in sources.tumour_values}
    meanings |= {str(value): "other" for value in sources.other_values}
    mask = masks.read_mask(path, meanings)
    mask.pixel_px(width, height)  # refuses a mask of another shape than its slide
    classes = np.full(mask.index.shape, UNKNOWN, np.int8)
    classes[mask.where("other")] = OTHER
    classes[mask.where("tumor")] = TUMOUR
    step = -(-max(classes.shape) // _MAX_MASK_SIDE)
    return classes[step // 2 :: step, step // 2 :: step].copy()


def _mask_truth(path: Path, section: Section, sources: Sources) -> Truth:
    key = file_digest(path)
    width = section.grid.width
    height = section.grid.height
    load = partial(_mask_classes, path, key, sources, width, height)
    load()  # a bad file is named before training starts

    def classes_at(x: Points, y: Points) -> Classes:
        classes = load()
        rows = (y / height * classes.shape[0]).astype(int).clip(0, classes.shape[0] - 1)
        columns = (x / width * classes.shape[1]).astype(int).clip(0, classes.shape[1] - 1)
        return np.where((x < width) & (y < height), classes[rows, columns], np.int8(UNKNOWN))

    return Truth("masks", key, classes_at)


def polygon_truth(tumour: shapely.Geometry, other: shapely.Geometry) -> Truth:
    """What lies in both, or in neither, is unknown."""
    shapely.prepare([tumour, other])

    def classes_at(x: Points, y: Points) -> Classes:
        in_tumour = shapely.contains_xy(tumour, x, y)
        in_other = shapely.contains_xy(other, x, y)
        return np.select([in_tumour == in_other, in_tumour], [UNKNOWN, TUMOUR], OTHER).astype(np.int8)

    return Truth("regions", digest(tumour.wkb_hex, other.wkb_hex), classes_at)


def _drawn_truth(paths: Sequence[Path], section: Section) -> Truth | None:
    """Unite the finished drawings of a slide. Where annotators disagree, nothing is known."""
    tumours = []
    others = []
    size = section.grid.width, section.grid.height
    for path in paths:
        regions = read_regions(path)
        if regions.info.status != "draft":
            regions = regions.on_slide(section.address.id, section.fingerprint, None, regions.info.bounds_xy)
            reviewed = regions.reviewed_area(*size)
            tumour = regions.union("tumor")
            tumours.append(tumour - regions.union("ignore"))
            others.append(reviewed - tumour)
    if not tumours:
        return None
    return polygon_truth(shapely.union_all(tumours), shapely.union_all(others))


def _mask_files(folder: Path) -> dict[str, Path]:
    with reading(folder):
        files = sorted(path for path in folder.iterdir() if path.suffix.lower() in masks.SUFFIXES)
    return {path.stem.casefold().removesuffix("_mask"): path for path in files}


def gather_truths(study: Study, slides: Sequence[TrainingSlide], sources: Sources) -> dict[str, Truth]:
    """Return, by scene id, what the sources with a weight know of these slides, and of no others. Masks go first."""
    mask_files = _mask_files(study.folder / sources.mask_folder) if sources.masks else {}
    drawings: dict[str, list[Path]] = {}
    for drawn in drawn_files(study) if sources.regions else ():
        drawings.setdefault(drawn.scene.id, []).append(drawn.path)
    truths = {}
    for slide in slides:
        for section in slide.sections:
            name = slide.id_of(section)
            if name.casefold() in mask_files:
                truths[name] = _mask_truth(mask_files[name.casefold()], section, sources)
            elif truth := _drawn_truth(drawings.get(name, []), section):
                truths[name] = truth
    return truths


def known_sections(slide: TrainingSlide, truths: Mapping[str, Truth]) -> dict[Section, Truth]:
    """Return a slide's scenes with tissue of which something is known."""
    found = {section: truths.get(slide.id_of(section)) for section in slide.sections if section.tissue.any()}
    return {section: truth for section, truth in found.items() if truth}


def require_every_source(study: Study, truths: dict[str, Truth], sources: Sources) -> None:
    """Refuse a weight that would silently do nothing."""
    found = {truth.source for truth in truths.values()}
    if sources.masks and "masks" not in found:
        remedy = "Name each mask after its slide, as in 013.png or 013_mask.tif."
        raise StudyError(study.folder / sources.mask_folder, "has no mask of a training slide", remedy)
    if sources.regions and "regions" not in found:
        remedy = "Draw on some with 'napari-softmoe annotate --split train', and press Done."
        raise StudyError(study.folder, "has no finished drawing of a training slide", remedy)
