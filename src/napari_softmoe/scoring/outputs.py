"""One scene's files in a folder of results, and when they may be replaced."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.errors import HeatmapError, SoftMoEError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.picture import save_picture
from napari_softmoe.heatmaps.store import SUFFIX, check_replaceable, open_heatmap, save_heatmap
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.source import Pixels
from napari_softmoe.storage import NewerFormatError, reading, write_text

_OVERWRITE = "or add --overwrite to replace it."


class KeptError(HeatmapError):
    """The folder holds a result under this id that scoring would destroy, so it and its row stay as they are."""


@dataclass(frozen=True)
class Outputs:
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

    def check_free(self) -> None:
        """Refuse to write over anything that scoring did not write."""
        check_replaceable(self.heatmap)
        if self.picture.exists() and not self.heatmap.exists() and not self.checkpoint.exists():
            cause = "already exists and is not a heatmap's picture"
            raise HeatmapError(self.picture, cause, "Choose another --out folder.")

    def refuse_corrected(self, published: Heatmap) -> KeptError:
        cause = f"was {published.info.origin}, so scoring cannot make it again, and has left it as it is"
        return KeptError(self.heatmap, cause, f"Score into another folder, {_OVERWRITE}")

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

    def publish(self, heatmap: Heatmap, overview: Pixels, downsample: float) -> None:
        """Write the heatmap and its picture."""
        # With the old picture gone first, a kill between the two writes leaves none rather than a wrong one.
        with suppress(OSError):
            self.picture.unlink()
        save_heatmap(heatmap, self.heatmap)
        save_picture(heatmap, overview, downsample, self.picture)
        shutil.rmtree(self.checkpoint, ignore_errors=True)


def stored_heatmap(path: Path) -> Heatmap | None:
    """Return the heatmap at a path, unless it is missing or damaged."""
    try:
        return open_heatmap(path)
    except NewerFormatError:
        raise HeatmapError(path, "was written by a later release", "Upgrade, or choose another folder.") from None
    except SoftMoEError:
        return None
