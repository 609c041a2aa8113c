"""What is saved unasked of a slide that is scored in a window: its heatmaps, corrected tissue and margin."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import shapely

from napari_softmoe.core.errors import SoftMoEError, UsageError
from napari_softmoe.core.storage import data_folder, digest, locked, replacing_file, writing
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap, read_info, save_heatmap
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.slides.address import stored_under
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import Tissue

_WAIT_S = 30


@dataclass(frozen=True)
class SavedHeatmap:
    """A saved heatmap, as it is offered."""

    path: Path
    info: HeatmapInfo
    saved: datetime

    def __str__(self) -> str:
        return f"{self.info.title}, {self.info.mpp:.3g} µm per pixel, {self.saved:%d %b %H:%M}"


class Autosave:
    """One slide's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._margin_path = folder / "margin.geojson"

    def heatmap_path(self, info: HeatmapInfo) -> Path:
        """A heatmap replaces only one that it could continue from."""
        return self.folder / f"{digest(info.model_key, info.mpp, info.runtime, info.quick)[:16]}{SUFFIX}"

    def keep(self, heatmap: Heatmap) -> None:
        path = self.heatmap_path(heatmap.info)
        with locked(path, wait_s=_WAIT_S):
            save_heatmap(heatmap, path)

    def offered(self) -> list[SavedHeatmap]:
        """List the saved heatmaps, newest first."""
        found = []
        for path in self.folder.glob(f"[!.]*{SUFFIX}"):
            with suppress(SoftMoEError, OSError):  # scoring replaces a damaged one
                found.append(SavedHeatmap(path, read_info(path), datetime.fromtimestamp(path.stat().st_mtime)))
        return sorted(found, key=lambda one: one.saved, reverse=True)

    def by_model_of(self, info: HeatmapInfo) -> list[Heatmap]:
        """Open the saved heatmaps, quick and full, from which a run might start."""
        heatmaps = []
        for quick in (True, False):
            with suppress(SoftMoEError):
                heatmaps.append(open_heatmap(self.heatmap_path(info.model_copy(update={"quick": quick}))))
        return heatmaps

    def _tissue_path(self, found: Tissue) -> Path:
        return self.folder / f"tissue-{digest(found.mask.shape, found.pixel_px)[:16]}.npz"

    def keep_tissue(self, found: Tissue, corrected: Tissue) -> None:
        """Save the tissue as the user has painted it. If that is how it was found, nothing is kept."""
        path = self._tissue_path(found)
        if not np.array_equal(found.mask, corrected.mask):
            with replacing_file(path) as scratch:
                np.savez_compressed(scratch, mask=corrected.mask)
        elif path.exists():
            with writing(path):
                path.unlink()

    def tissue(self, found: Tissue) -> Tissue:
        """Return the tissue as the user left it, or as it was found."""
        try:
            with np.load(self._tissue_path(found)) as saved:
                return replace(found, mask=saved["mask"])
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            return found

    def keep_margin(self, painted: shapely.Geometry, slide: Slide) -> None:
        regions = Regions(() if painted.is_empty else (Region(areas_of(painted), "other", "Margin"),))
        write_regions(regions.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.bounds_xy), self._margin_path)

    def margin(self) -> shapely.MultiPolygon:
        """Return the area that the user has painted over the margin."""
        return read_regions(self._margin_path).union() if self._margin_path.exists() else shapely.MultiPolygon()

    def with_margin(self, findings: Findings) -> Findings:
        try:
            return findings.to_margin(self.margin())
        except UsageError:
            lost = "The margin that you marked is no longer on the edge, so distances are to the whole edge."
            return replace(findings, margin=None, doubts=(*findings.doubts, lost))


def autosave_of(fingerprint: str) -> Autosave:
    """Return what is saved of a slide. It is known by its content, so it may be moved or renamed."""
    return Autosave(stored_under(data_folder("scored"), fingerprint, ""))
