"""Which reader opens a file. Readers are imported on use."""

import pkgutil
from pathlib import Path

from napari_softmoe.core.errors import SlideError, UsageError
from napari_softmoe.slides.dicom import is_dicom
from napari_softmoe.slides.files import READER_OF_SUFFIX, UNSUPPORTED, is_slide_folder, is_zarr, suffix_of
from napari_softmoe.slides.source import Source, unsupported

_SOURCES = {
    "czi": "czi:CziSource",
    "ome-zarr": "ome_zarr:OmeZarrSource",
    "openslide": "openslide:OpenSlideSource",
    "pillow": "plain:PlainSource",
    "sdpc": "sdpc:SdpcSource",
    "tiff": "tiff:TiffSource",
    "tiffslide": "tiffslide:TiffSlideSource",
}
READERS = tuple(_SOURCES)

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def check_reader(reader: str | None) -> None:
    """Refuse a reader's name that is not known."""
    if reader not in (None, *READERS):
        raise UsageError(f"reader '{reader}'", "is not known", f"Choose from {', '.join(READERS)}.")


def _usual_reader(path: Path) -> str:
    suffix = suffix_of(path.name)
    if path.is_dir():
        if not is_slide_folder(path):
            cause = "is a folder, but not a DICOM, MIRAX or Zarr slide"
            raise SlideError(path, cause, "Give one of the slides in it.")
        return "ome-zarr" if is_zarr(path) else "openslide"
    if suffix in UNSUPPORTED:
        raise unsupported(path, f"is in the {UNSUPPORTED[suffix]} format")
    if is_dicom(path):
        return "openslide"
    if suffix in (".tif", ".tiff"):
        from napari_softmoe.slides.readers.tiff import has_overlapping_tiles

        return "openslide" if has_overlapping_tiles(path) else "tiff"
    if suffix:
        return READER_OF_SUFFIX[suffix]
    with path.open("rb") as stream:
        if stream.read(4) in _TIFF_MARKS:
            return "tiff"
    raise unsupported(path, "is not a slide, or is one in an unknown format")


def _source_class(path: Path, reader: str | None) -> type:
    check_reader(reader)
    name = reader or _usual_reader(path)
    found: type = pkgutil.resolve_name(f"{__package__}.{_SOURCES[name]}")
    return found


def count_scenes(path: Path, reader: str | None = None) -> int:
    """Count a file's scenes. Only the readers of formats that can have several say how."""
    kind = _source_class(path, reader)
    return int(kind.count_scenes(path)) if hasattr(kind, "count_scenes") else 1


def open_source(path: Path, scene: int = 1, reader: str | None = None) -> Source:
    """Open one scene with the named reader, or with the one for its format."""
    kind = _source_class(path, reader)
    if scene != 1:
        count = count_scenes(path, reader)
        if not 1 <= scene <= count:
            raise SlideError(path, f"has no scene {scene}", f"It has {count}, counted from 1.")
    source: Source = kind(path) if scene == 1 else kind(path, scene)
    return source
