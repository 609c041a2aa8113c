"""A study's slides as feature files. A slide's own file need not be in reach."""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import SlideError, StorageError, UsageError
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.interop.feature_files import SUFFIX, FeatureHeader, read_header
from napari_softmoe.interop.hdf5 import MIN_STEP_PX, read_corners, usual_step
from napari_softmoe.slides.address import SlideAddress, refuse_shared_ids
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.slides.tissue import TissueTiles, cached_tissue
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study

_SAME_SIZE = 1.25
"""By this factor the tiles of two scanners may differ, when both are cut to the same number of pixels."""
_SAME_MAGNIFICATION = 1.5
"""And by this, when Trident gives both the same nominal magnification."""
_OFF_THE_SLIDE = 0.02
_CLEARLY_BETTER = 0.05


@dataclass(frozen=True, eq=False)
class FeatureScene:
    """A file, and where its tiles lie. ``info`` describes the slide, on a grid of tiles of their size."""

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
        """Return each tile's top-left (x, y), and refuse tiles that miss the slide."""
        corners = read_corners(self.path) * self.header.layout.unit_px(self.info.mpp)
        if self.header.layout.may_be_transposed and (tissue := self.unchecked_tissue()):
            as_written, transposed = (self._share_on(tissue.tiles, xy) for xy in (corners, corners[:, ::-1]))
            corners = corners[:, ::-1] if transposed > as_written + _CLEARLY_BETTER else corners
        off = ((corners >= (self.info.width, self.info.height)) | (corners <= -self.info.cell_px)).any(axis=1)
        if off.mean() > _OFF_THE_SLIDE:
            size = f"{self.info.width} x {self.info.height} px"
            cause = f"has {off.sum()} of {len(corners)} tiles outside its slide's {size}"
            remedy = "Check that it belongs to this slide, and the slide's mpp. Keep STAMP 1's info.json beside it."
            raise StorageError(self.path, cause, remedy)
        return corners

    def _share_on(self, tissue: np.ndarray, corners: np.ndarray) -> float:
        columns, rows = (corners / self.info.cell_px + 0.5).astype(int).T
        inside = (rows >= 0) & (rows < tissue.shape[0]) & (columns >= 0) & (columns < tissue.shape[1])
        return float(tissue[rows[inside], columns[inside]].sum() / len(corners))

    def has_tiles_of(self, tile_um: float) -> bool:
        """Tell whether these tiles are of that size, as nearly as one command gives it on two scanners."""
        layout = self.header.layout
        nominal_um = self.info.cell_px * (layout.mpp or self.info.mpp)
        factor, nominal_factor = (max(own / tile_um, tile_um / own) for own in (self.tile_um, nominal_um))
        return factor <= (_SAME_MAGNIFICATION if nominal_factor <= _SAME_SIZE else _SAME_SIZE)

    def unchecked_tissue(self) -> TissueTiles | None:
        """Look at the slide's stain and gaps, unless the file's writer did so or the slide is out of reach."""
        if self.header.seen is None and self.address:
            with suppress(SlideError), open_slide(self.address) as slide:
                return cached_tissue(slide, self.info.mpp, self.info.grid)
        return None


def _foreign_info(header: FeatureHeader, address: SlideAddress | None, given_mpp: float | None) -> HeatmapInfo:
    """Describe the slide of another program's file: from the slide itself if it is in reach."""
    # CLAM's feature files state no size. Its tiles do not overlap by default.
    side = header.layout.side or usual_step(read_corners(header.path))
    if side is None:
        raise StorageError(header.path, "does not show how large its tiles are", "Export it with Trident instead.")
    if side < MIN_STEP_PX and not header.layout.unit_um:
        cause = f"has tiles {side:g} apart, so its coords are not pixels of level 0"
        raise StorageError(header.path, cause, "Write them in those pixels, as Trident and CLAM do.")
    mpp = given_mpp or header.layout.mpp
    about: dict[str, object] = {"fingerprint": f"features of {header.path.stem}"}
    size = header.layout.slide_size if len(header.layout.slide_size) == 2 else None
    if address:
        with suppress(SlideError), open_slide(address) as slide:
            about = {"fingerprint": slide.fingerprint, "bounds_xy": slide.bounds_xy}
            size = (slide.width, slide.height)
            header.layout.check_slide(header.path, *size, within=_OFF_THE_SLIDE)  # readers pad differently
            mpp = slide.mpp or mpp
    if mpp is None:
        remedy = "Give the slide's µm per pixel in cohort.csv or with --mpp, or put the slide in reach."
        raise StorageError(header.path, "does not state its slide's resolution", remedy)
    unit_px = header.layout.unit_px(mpp)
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


def feature_scenes(study: Study, entry: Entry, folder: Path) -> list[FeatureScene]:
    """Find the file of each scene of a slide."""
    paths = {1: folder / f"{entry.slide}{SUFFIX}"}
    for path in folder.glob(f"{glob.escape(entry.slide)}_scene*{SUFFIX}"):
        number = re.fullmatch(r"_scene(\d+)", path.stem.removeprefix(entry.slide))
        if number:
            paths[int(number[1])] = path
    if len(paths) > 1 and not paths[1].exists():
        del paths[1]  # a scene without tissue has no file
    return [open_scene(paths[number], study.address(entry, scene=number)) for number in sorted(paths)]


def find_feature_files(paths: Sequence[Path], model: str) -> list[Path]:
    """List the files among these and in these folders, for a model that takes nothing else."""
    files = [file for path in paths for file in (sorted(path.glob(f"[!.]*{SUFFIX}")) if path.is_dir() else [path])]
    if not files or any(file.suffix.lower() != SUFFIX for file in files):
        remedy = f"Give {SUFFIX} files or their folder; 'napari-softmoe features' writes them."
        raise UsageError(model, "scores feature files, not slides", remedy)
    refuse_shared_ids((file.stem, file) for file in files)
    return files


def require_alike(scenes: Sequence[FeatureScene], width: int, encoder: str, tile_um: float) -> None:
    """Refuse features that another encoder made, or that stand for tiles of another size."""
    for scene in scenes:
        header = scene.header
        other_encoder = bool(header.encoder and encoder) and header.encoder != encoder
        if header.width != width or other_encoder or not scene.has_tiles_of(tile_um):
            raise StorageError(
                header.path,
                f"has {header.width} features by '{header.encoder}' for tiles of {scene.tile_um:.0f} µm, "
                f"where {width} by '{encoder}' for {tile_um:.0f} µm are needed",
                "Make all files with one encoder and one tile size.",
            )
