"""A study's slides as feature files. A slide's own file need not be in reach."""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_softmoe.errors import SlideError, StorageError
from napari_softmoe.features.files import SUFFIX, FeatureHeader, read_corners, read_header
from napari_softmoe.heatmaps.heatmap import HeatmapInfo
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.slides.tissue import TissueCells, recalled_tissue
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study

_SAME_SIZE = 0.05


@dataclass(frozen=True, eq=False)
class FeatureScene:
    """A file, and where its tiles lie. ``info`` describes the slide, with a tile as its cell."""

    header: FeatureHeader
    info: HeatmapInfo
    address: SlideAddress | None = None

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def tile_um(self) -> float:
        return self.info.cell_px * self.info.mpp

    def corners_px(self) -> np.ndarray:
        return read_corners(self.path) / (self.info.mpp if self.header.in_micrometres else 1)

    def unchecked_tissue(self) -> TissueCells | None:
        """Look at the slide's stain and gaps, unless the file's writer did so or the slide is out of reach."""
        if self.header.seen is None and self.address:
            with suppress(SlideError), open_slide(self.address) as slide:
                return recalled_tissue(slide, self.info.mpp, self.info.grid)
        return None


@dataclass(frozen=True, eq=False)
class FeatureSlide:
    entry: Entry
    scenes: tuple[FeatureScene, ...]

    @property
    def fingerprint(self) -> str:
        return self.scenes[0].info.fingerprint


def _tile_side(header: FeatureHeader) -> float:
    """CLAM's feature files do not state it. Its tiles do not overlap by default, so it is their commonest step."""
    if header.tile_side:
        return header.tile_side
    corners = read_corners(header.path)
    in_rows = corners[np.lexsort((corners[:, 0], corners[:, 1]))]
    in_columns = corners[np.lexsort((corners[:, 1], corners[:, 0]))]
    steps = abs(np.concatenate([np.diff(in_rows, axis=0), np.diff(in_columns, axis=0)]))
    steps = steps[steps.min(1) == 0].max(1, initial=0)
    sides, counts = np.unique(steps[steps > 0], return_counts=True)
    if not len(sides):
        raise StorageError(
            header.path, "does not show how large its tiles are", "Export it with Trident, or 'features'."
        )
    return float(sides[counts.argmax()])


def _foreign_info(header: FeatureHeader, address: SlideAddress | None, given_mpp: float | None) -> HeatmapInfo:
    """Describe the slide of another program's file: from the slide itself if it is in reach."""
    side = _tile_side(header)
    mpp = given_mpp or header.mpp
    about: dict[str, object] = {"fingerprint": f"features of {header.path.stem}"}
    size = header.slide_size
    if address:
        with suppress(SlideError), open_slide(address) as slide:
            about = {"fingerprint": slide.fingerprint, "bounds_xy": slide.header.bounds_xy}
            size = (slide.width, slide.height)
            mpp = slide.mpp or mpp
    if mpp is None:
        remedy = "Give the slide's µm per pixel in cohort.csv or with --mpp, or put the slide in reach."
        raise StorageError(header.path, "does not state its slide's resolution", remedy)
    unit_px = 1 / mpp if header.in_micrometres else 1
    width, height = size or np.ceil((read_corners(header.path).max(0) + side) * unit_px).astype(int).tolist()
    place = {"slide": header.path.stem, "width": width, "height": height, "mpp": mpp, "cell_px": side * unit_px}
    return HeatmapInfo.model_validate(about | place | {"model": header.encoder})


def open_scene(path: Path, address: SlideAddress | None = None, mpp: float | None = None) -> FeatureScene:
    """Read a file's header. ``address`` is the slide that it is said to be of."""
    header = read_header(path)
    if not header.count:
        raise StorageError(path, "has no tiles", "Leave that slide out.")
    info = header.info
    if info is None:
        return FeatureScene(header, _foreign_info(header, address, address.mpp if address else mpp), address)
    if address and address.path.exists():
        same_mpp = address.mpp is None or np.isclose(address.mpp, info.mpp)
        if address.content_key() != info.content_key or not same_mpp:
            cause = f"was not made from {address} as it is now"
            raise StorageError(path, cause, "Run 'napari-softmoe features' again.")
    return FeatureScene(header, info, address)


def feature_slide(study: Study, entry: Entry, folder: Path) -> FeatureSlide:
    """Find the file of each scene of a slide."""
    paths = {1: folder / f"{entry.slide}{SUFFIX}"}
    for path in folder.glob(f"{glob.escape(entry.slide)}_scene*{SUFFIX}"):
        number = re.fullmatch(r"_scene(\d+)", path.stem.removeprefix(entry.slide))
        if number:
            paths[int(number[1])] = path
    if len(paths) > 1 and not paths[1].exists():
        del paths[1]  # a scene without tissue has no file
    return FeatureSlide(entry, tuple(open_scene(paths[n], study.address(entry, scene=n)) for n in sorted(paths)))


def require_alike(scenes: Sequence[FeatureScene], width: int, encoder: str, tile_um: float) -> None:
    """Refuse features that another encoder made, or that stand for tiles of another size."""
    for scene in scenes:
        header = scene.header
        other_encoder = bool(header.encoder and encoder) and header.encoder != encoder
        if header.width != width or other_encoder or abs(scene.tile_um / tile_um - 1) > _SAME_SIZE:
            raise StorageError(
                header.path,
                f"has {header.width} features by '{header.encoder}' for tiles of {scene.tile_um:.0f} µm, "
                f"where {width} by '{encoder}' for {tile_um:.0f} µm are needed",
                "Make all files with one encoder and one tile size.",
            )
