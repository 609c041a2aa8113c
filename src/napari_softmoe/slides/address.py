"""One value that says which slide is meant, and what can be told about it without decoding a pixel."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from napari_softmoe.core.caches import content_digest
from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.storage import digest
from napari_softmoe.slides.dicom import is_dicom, series_files
from napari_softmoe.slides.files import find_slides, is_mirax, is_zarr, slide_id
from napari_softmoe.slides.readers.choice import check_reader, count_scenes
from napari_softmoe.slides.source import as_slide_error

_SAMPLE_BYTES = 2**16
_SAMPLES = 32
_DESKTOP_FILES = (".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r")
_IN_NO_CONTENT_KEY = (".DS_Store", "Thumbs.db", "desktop.ini")


class _FolderHash(str):
    """The hash of a folder that stored files may know by other values. It is equal to each of those."""

    earlier: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in hash_aliases(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def hash_aliases(fingerprint: str) -> tuple[str, ...]:
    """Return every value under which a slide's work may be stored, today's first."""
    return (str(fingerprint), *getattr(fingerprint, "earlier", ()))


def stored_under(folder: Path, fingerprint: str, suffix: str) -> Path:
    """Return the file in a folder that is named after a slide's fingerprint, or where it is to be."""
    paths = [folder / f"{alias}{suffix}" for alias in hash_aliases(fingerprint)]
    return next(filter(Path.exists, paths), paths[0])


@dataclass(frozen=True)
class SlideAddress:
    """All that `open_slide` needs. It can be hashed, and sent to another process.

    Attributes
    ----------
    path
        A slide file, or a DICOM, MIRAX or Zarr folder. It is made absolute.
    scene
        Which of the file's scanned areas, from 1. The main one is 1, and the others follow in the file's order.
    mpp
        Micrometres per level-0 pixel, to take the place of what the file says.
    reader
        The name of a reader, to use instead of the usual one for this format.
    """

    path: Path
    scene: int = 1
    mpp: float | None = None
    reader: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(os.path.abspath(self.path)))

    def __str__(self) -> str:
        return str(self.path) if self.scene == 1 else f"{self.path}, scene {self.scene}"

    @property
    def id(self) -> str:
        """The file name less its slide extension; after the first scene, with ``_scene2`` and so on."""
        return scene_id(slide_id(self.path.name), self.scene)

    def fingerprint(self) -> str:
        """Hash samples of the content: who this slide is. Moving, renaming or touching it changes nothing."""
        with as_slide_error(self.path, "cannot be read"):
            return self._of_scene([_sampled_digest(files) for files in _listings(self.path)])

    def content_key(self) -> str:
        """Hash every byte: whether the slide is still the same. Only the first call reads an unchanged file."""
        with as_slide_error(self.path, "cannot be read"):
            return self._of_scene(_complete_digests(self.path))

    def _of_scene(self, of_file: list[str]) -> str:
        """Return this scene's hash from the file's: today's, and any that stored files may have instead."""
        present, *earlier = (one if self.scene == 1 else digest(one, self.scene)[:32] for one in of_file)
        if not earlier:
            return present
        hashed = _FolderHash(present)
        hashed.earlier = tuple(earlier)
        return hashed


def scene_id(file_id: str, scene: int) -> str:
    """Return the id of one scene of a file."""
    return file_id if scene == 1 else f"{file_id}_scene{scene}"


def _pixels_path(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".mrxs" else path


def _is_stray(file: Path) -> bool:
    name = file.name.casefold()
    return name in _DESKTOP_FILES or name.startswith("._") or name.endswith(":zone.identifier")


def _listings(path: Path) -> list[list[Path]]:
    """Return a slide's files in order. Stored fingerprints may also count stray files, or sort as Windows does."""
    root = _pixels_path(path)
    if not root.is_dir():
        return [[path]]
    every = sorted((file for file in root.rglob("[!.]*") if file.is_file()), key=lambda file: file.parts)
    own = [file for file in every if not _is_stray(file)]
    listings = [own, every, *(sorted(files, key=PureWindowsPath) for files in (own, every))]
    return [files for at, files in enumerate(listings) if files not in listings[:at]]


def _sampled_digest(files: list[Path]) -> str:
    """Heatmaps, regions, rounds and models hold this value, so it must never change."""
    sizes = [file.stat().st_size for file in files]
    summary = hashlib.sha256(repr(sizes).encode())
    stride = max(1, len(files) // _SAMPLES)
    for file, size in zip(files[::stride], sizes[::stride], strict=True):
        with file.open("rb") as stream:
            for offset in (*range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)), max(0, size - _SAMPLE_BYTES)):
                stream.seek(offset)
                summary.update(stream.read(_SAMPLE_BYTES))
    return summary.hexdigest()[:32]


def _complete_digests(path: Path) -> list[str]:
    """Return the hash of a slide's own files, and that with the stray files that stored keys may count."""
    root = _pixels_path(path)
    if not (root.is_dir() and (is_zarr(root) or is_mirax(root))):
        return [content_digest(series_files(path) if path.is_dir() or is_dicom(path) else [path])]
    every = sorted((file for file in root.rglob("*") if file.is_file()), key=lambda file: file.parts)
    own = [file for file in every if not _is_stray(file)]
    counted = [file for file in every if file.name not in _IN_NO_CONTENT_KEY and not file.name.startswith("._")]
    listings = [own] if counted == own else [own, counted]
    return [content_digest(files, [file.relative_to(root).as_posix() for file in files]) for files in listings]


def list_scenes(
    path: str | os.PathLike[str], mpp: float | None = None, *, reader: str | None = None
) -> list[SlideAddress]:
    """Return the address of each scene of one slide. Overviews, labels and thumbnails are not scenes.

    A file that cannot be read gets one address, and opening that says why.
    """
    check_reader(reader)
    try:
        with as_slide_error(Path(path), "cannot be read"):
            count = count_scenes(Path(path), reader)
    except SlideError:
        count = 1
    return [SlideAddress(Path(path), scene, mpp, reader) for scene in range(1, max(count, 1) + 1)]


def find_addresses(
    paths: Iterable[str | os.PathLike[str]], mpp: float | None = None, *, reader: str | None = None
) -> list[SlideAddress]:
    """Return the address of every scene and DICOM series among files and below folders.

    Damaged files and formats that no reader opens are listed too, and opening them says why.
    """
    return [address for path in find_slides(map(Path, paths)) for address in list_scenes(path, mpp, reader=reader)]


def refuse_shared_ids(named: Iterable[tuple[str, object]]) -> None:
    """Refuse two slides, each after its id, whose results would land in one file on a disk that ignores letter case."""
    first: dict[str, object] = {}
    for name, slide in named:
        other = first.setdefault(name.casefold(), slide)
        if other != slide:
            raise SlideError(slide, f"has the same slide id as {other}", "Rename one, or give only one.")
