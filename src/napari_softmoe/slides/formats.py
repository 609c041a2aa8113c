"""Which files and folders are slides, what each is called, and which reader opens it."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from napari_softmoe.errors import SlideError, UsageError
from napari_softmoe.slides.source import Source

# Longer suffixes stand before those that they end in.
_READER_OF_SUFFIX = {
    ".ome.tiff": "ome-tiff",
    ".ome.tif": "ome-tiff",
    ".ome.zarr": "ome-zarr",
    ".zarr": "ome-zarr",
    ".svs": "tiffslide",
    ".ndpi": "tiffslide",
    ".scn": "tiffslide",
    ".tiff": "tiffslide",
    ".tif": "tiffslide",
    ".sdpc": "sdpc",
    ".mrxs": "openslide",
    ".bif": "openslide",
    ".dcm": "openslide",
    ".png": "pillow",
    ".jpeg": "pillow",
    ".jpg": "pillow",
}
SUFFIXES = tuple(_READER_OF_SUFFIX)
READERS = tuple(sorted(set(_READER_OF_SUFFIX.values())))
_SAMPLE_BYTES = 2**16
_SAMPLES = 32


def _suffix(name: str) -> str:
    return next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")


def slide_id(name: str) -> str:
    """Return a file name less its slide extension. Dots and leading zeros stay."""
    return name[: len(name) - len(_suffix(name))] or name


def is_slide_folder(path: Path) -> bool:
    """Tell whether a folder is one slide: Zarr, MIRAX data, or DICOM files and no other slide."""
    if not path.is_dir():
        return False
    if path.name.lower().endswith(".zarr") or (path / "Slidedat.ini").exists():
        return True
    return {_suffix(child.name) for child in path.iterdir()} - {""} == {".dcm"}


def is_heatmap(path: Path) -> bool:
    """Tell one of our heatmaps from a slide that is stored as OME-Zarr too."""
    return (path / "labels" / "status").is_dir() and (path / "logit").is_dir()


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for child in sorted(folder.iterdir()):
        if child.name.startswith(".") or is_heatmap(child):
            continue
        if not child.is_dir():
            if _suffix(child.name) and not (child.suffix == ".png" and is_heatmap(child.with_suffix(".ome.zarr"))):
                yield child
        elif not is_slide_folder(child):
            yield from _walk(child, seen)
        elif not child.with_name(f"{child.name}.mrxs").exists():
            yield child


def find_slides(paths: Iterable[Path]) -> list[Path]:
    """List the slides among files and below folders, each once. Our own heatmaps and their pictures are no slides."""
    found: dict[str, Path] = {}
    for path in paths:
        try:
            slides = list(_walk(path, set())) if path.is_dir() and not is_slide_folder(path) else [path]
        except OSError as error:
            raise SlideError(error.filename, f"cannot be listed ({error.strerror})", "Check your access.") from error
        if not slides:
            raise SlideError(path, "holds no slides", f"Slides end in {', '.join(SUFFIXES)}.")
        for slide in slides:
            found.setdefault(os.path.abspath(slide), Path(os.path.abspath(slide)))
    return list(found.values())


def refuse_shared_ids(slides: Iterable[Path]) -> None:
    """Refuse two slides whose results would land in one file on a disk that ignores letter case."""
    first: dict[str, Path] = {}
    for slide in slides:
        if (other := first.setdefault(slide_id(slide.name).casefold(), slide)) != slide:
            raise SlideError(slide, f"has the same slide id as {other}", "Rename one of them, or give only one.")


def fingerprint(path: Path) -> str:
    """Hash samples of a slide's content. Moving, renaming or touching the slide does not change it."""
    root = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    files = sorted(p for p in root.rglob("[!.]*") if p.is_file()) if root.is_dir() else [path]
    sizes = [file.stat().st_size for file in files]
    summary = hashlib.sha256(repr(sizes).encode())
    stride = max(1, len(files) // _SAMPLES)
    for file, size in zip(files[::stride], sizes[::stride], strict=True):
        with file.open("rb") as stream:
            for offset in (*range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)), max(0, size - _SAMPLE_BYTES)):
                stream.seek(offset)
                summary.update(stream.read(_SAMPLE_BYTES))
    return summary.hexdigest()[:32]


def check_reader(reader: str | None) -> None:
    """Refuse a reader's name that is not known."""
    if reader not in (None, *READERS):
        raise UsageError(f"reader '{reader}'", "is not known", f"Choose from {', '.join(READERS)}.")


def _usual_reader(path: Path) -> str:
    suffix = _suffix(path.name)
    if path.is_dir() and not is_slide_folder(path):
        raise SlideError(path, "is a folder, but not a DICOM, MIRAX or Zarr slide", "Give one of the slides in it.")
    if suffix in (".tif", ".tiff"):
        from tifffile import PLANARCONFIG, TiffFile

        with TiffFile(path) as tiff:
            if tiff.is_bif:  # tiffslide ignores the overlap of Ventana's tiles
                return "openslide"
            if tiff.is_ome or tiff.is_imagej or tiff.pages.first.planarconfig == PLANARCONFIG.SEPARATE:
                return "ome-tiff"
    return _READER_OF_SUFFIX.get(suffix, "openslide" if path.is_dir() else "tiffslide")


def open_source(path: Path, reader: str | None = None) -> Source:
    """Open a slide with the named reader, or with the one for its format. Readers are imported on use."""
    check_reader(reader)
    match reader or _usual_reader(path):
        case "sdpc":
            from napari_softmoe.slides.sdpc import SdpcSource

            return SdpcSource(path)
        case "openslide":
            from napari_softmoe.slides.openslide import OpenSlideSource

            return OpenSlideSource(path)
        case "ome-tiff":
            from napari_softmoe.slides.ome_tiff import OmeTiffSource

            return OmeTiffSource(path)
        case "ome-zarr":
            from napari_softmoe.slides.ome_zarr import OmeZarrSource

            return OmeZarrSource(path)
        case "pillow":
            from napari_softmoe.slides.plain import PlainSource

            return PlainSource(path)
        case _:
            from napari_softmoe.slides.tiff import TiffSource

            return TiffSource(path)
