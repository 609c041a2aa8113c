"""What is saved unasked of a slide that is scored in a window: its heatmaps, and the corrections to its tissue."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.storage import digest, locked, replacing_file, writing
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap, read_info, save_heatmap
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

    def _heatmap_path(self, info: HeatmapInfo) -> Path:
        """A heatmap replaces only one that it could continue from."""
        return self.folder / f"{digest(info.model_key, info.mpp, info.runtime, info.quick)[:16]}{SUFFIX}"

    def keep(self, heatmap: Heatmap) -> None:
        path = self._heatmap_path(heatmap.info)
        with locked(path, wait_s=_WAIT_S):
            save_heatmap(heatmap, path)

    def offered(self) -> list[SavedHeatmap]:
        """List the saved heatmaps, newest first."""
        found = []
        for path in self.folder.glob(f"[!.]*{SUFFIX}"):
            with suppress(SoftMoEError, OSError):  # scoring replaces a damaged one
                found.append(SavedHeatmap(path, read_info(path), datetime.fromtimestamp(path.stat().st_mtime)))
        return sorted(found, key=lambda kept: kept.saved, reverse=True)

    def by_model_of(self, info: HeatmapInfo) -> list[Heatmap]:
        """Open the saved heatmaps, quick and full, from which a run might start."""
        heatmaps = []
        for quick in (True, False):
            with suppress(SoftMoEError):
                heatmaps.append(open_heatmap(self._heatmap_path(info.model_copy(update={"quick": quick}))))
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
