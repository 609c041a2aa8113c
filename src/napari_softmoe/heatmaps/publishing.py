"""The one way by which a heatmap gets into a folder of results, whether it was scored, taught or imported."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import shapely

from napari_softmoe.core.errors import HeatmapError, SoftMoEError
from napari_softmoe.core.storage import NewerFormatError, locked, reading, write_text
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.info import Origin
from napari_softmoe.heatmaps.picture import save_picture
from napari_softmoe.heatmaps.store import SUFFIX, check_replaceable, open_heatmap, read_info, save_heatmap
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.source import Pixels

_OVERWRITE = "or add --overwrite to replace it."
_REPLACES: dict[Origin, tuple[Origin, ...]] = {
    "model": ("model",),
    "taught": ("model", "taught"),
    "imported": ("imported",),
}
"""What each kind of heatmap may take the place of unasked."""


class KeptError(HeatmapError):
    """The folder holds a result under this id that scoring would destroy, so it and its row stay as they are."""


@dataclass(frozen=True)
class HeatmapFiles:
    """What scoring writes under one id."""

    folder: Path
    id: str

    @property
    def heatmap(self) -> Path:
        return self.folder / f"{self.id}{SUFFIX}"

    @property
    def picture(self) -> Path:
        return self.folder / f"{self.id}.png"

    @property
    def checkpoint(self) -> Path:
        return self.folder / f".{self.id}{SUFFIX}.part"

    @property
    def _source(self) -> Path:
        """The file that holds the slide's path. A heatmap is passed on, so the path stays out of it."""
        return self.folder / ".sources" / self.id

    @contextmanager
    def claimed(self, origin: Origin, *, overwrite: bool = False, wait_s: float = 0) -> Iterator[Heatmap | None]:
        """Be the only writer, and yield the heatmap that is there. Refuse to write over what may not be replaced."""
        with locked(self.heatmap, wait_s=wait_s):
            check_replaceable(self.heatmap)
            if (
                origin != "imported"
                and self.picture.exists()
                and not (self.heatmap.exists() or self.checkpoint.exists())
            ):
                cause = "already exists and is not a heatmap's picture"
                raise HeatmapError(self.picture, cause, "Choose another --out folder.")
            earlier = stored_heatmap(self.heatmap)
            if earlier and not overwrite and earlier.info.origin not in _REPLACES[origin]:
                cause = f"already holds the heatmap of {earlier.info.title}, which was left as it is"
                remedy = "Choose another --out folder" + ("." if origin == "taught" else f", {_OVERWRITE}")
                raise KeptError(self.heatmap, cause, remedy)
            yield earlier

    def check_same_slide(self, published: Heatmap, address: SlideAddress) -> None:
        """Refuse another slide of the same name. One that has moved, or was scanned again in place, is the same."""
        if not self._source.exists():
            return
        with reading(self._source):
            earlier = Path(self._source.read_text(encoding="utf-8"))
        if earlier == address.path.resolve():
            return
        with suppress(SoftMoEError):
            if address.fingerprint() == published.info.fingerprint:
                return
        cause = f"is the result of another slide of that name, {earlier}, and was left as it is"
        raise KeptError(self.heatmap, cause, f"Score {address.path} into another --out folder, {_OVERWRITE}")

    def note_source(self, address: SlideAddress) -> None:
        write_text(self._source, str(address.path.resolve()).encode(errors="replace").decode())

    def publish(
        self, heatmap: Heatmap, overview: tuple[Pixels, float] | None, marked: shapely.Geometry | None = None
    ) -> None:
        """Write the heatmap and, on an overview of its slide, its picture."""
        # With the old picture gone first, a kill between the two writes leaves none rather than a wrong one.
        with suppress(OSError, SoftMoEError):
            # An import has no picture, so an image of that name is someone's own.
            if read_info(self.heatmap).origin != "imported":
                self.picture.unlink()
        save_heatmap(heatmap, self.heatmap)
        if overview:
            save_picture(heatmap, *overview, self.picture, marked=marked)
        shutil.rmtree(self.checkpoint, ignore_errors=True)


def stored_heatmap(path: Path) -> Heatmap | None:
    """Return the heatmap at a path, unless it is missing or damaged."""
    try:
        return open_heatmap(path)
    except NewerFormatError:
        raise HeatmapError(path, "was written by a later release", "Upgrade, or choose another folder.") from None
    except SoftMoEError:
        return None
