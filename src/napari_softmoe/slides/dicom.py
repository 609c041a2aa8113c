"""Which DICOM files belong together. A slide is one series, with a file for each level, the label and the overview."""

import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import SlideError
from napari_softmoe.slides.source import RESCAN, not_brightfield, unsupported

_PREAMBLE_BYTES = 128
_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_UNREADABLE = "unreadable"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_NEEDED = (
    *("ImageType", "SOPInstanceUID", "SeriesInstanceUID", "PhotometricInterpretation", "PlanarConfiguration"),
    *("SamplesPerPixel", "BitsAllocated", "Rows", "Columns", "TotalPixelMatrixRows", "TotalPixelMatrixColumns"),
)


def is_dicom(path: Path) -> bool:
    """Tell a DICOM file by its extension or, since archives export them with none or with a UID, by its mark."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in (".dcm", ".dicom"):
        return path.is_file()
    if path.suffix and not path.suffix[1:].isdigit():
        return False
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return stream.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == b"DICM"
    except OSError:
        return False


def _read_header(path: Path) -> Any:
    import pydicom

    with warnings.catch_warnings(action="ignore"):  # they quote values, which may be patient details
        return pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SOPClassUID", "SeriesInstanceUID"])


def is_uncompressed(path: Path) -> bool:
    """Tell a DICOM file that holds its pixels as they are."""
    return is_dicom(path) and not _read_header(path).file_meta.TransferSyntaxUID.is_compressed


@lru_cache(2**14)
def _series_uid(path: Path, _changed: tuple[int, int]) -> str | None:
    """Return None for a file that is no part of a slide, such as a report."""
    try:
        with warnings.catch_warnings(action="ignore"):  # values are checked when they are first used
            found = _read_header(path)
            return str(found.SeriesInstanceUID) if found.SOPClassUID == _WHOLE_SLIDE_IMAGE else None
    except Exception:  # a damaged file fails in many classes
        return _UNREADABLE


def _series_of(path: Path) -> str | None:
    stat = path.stat()
    return _series_uid(path, (stat.st_ctime_ns, stat.st_size))


def group_series(files: Iterable[Path]) -> list[list[Path]]:
    """Group DICOM files by slide, largest file first. Those that cannot be read make a last group of their own."""
    groups: dict[str | None, list[Path]] = {}
    for file in sorted(files, key=lambda file: (-file.stat().st_size, file.name)):
        groups.setdefault(_series_of(file), []).append(file)
    no_slides = groups.pop(None, [])
    unreadable = groups.pop(_UNREADABLE, [])
    found = [*groups.values(), *filter(None, [unreadable])]
    return found or list(filter(None, [no_slides]))


def series_files(path: Path) -> list[Path]:
    """Return the files of a file's own series, or of a folder's first series, largest first."""
    folder = path if path.is_dir() else path.parent
    groups = group_series(filter(is_dicom, folder.iterdir()))
    if path.is_dir():
        return groups[0]
    return next((group for group in groups if path in group), [path])


def is_whole_slide_image(path: Path) -> bool:
    """Tell whether a DICOM file may be part of a slide: it says so, or is too damaged to say."""
    return _series_of(path) is not None


def _if_whole(path: Path) -> Any:
    """Return a file's header, or None if its pixels do not reach their end."""
    import pydicom

    with suppress(Exception):  # a damaged file fails in many classes
        found = pydicom.dcmread(path, defer_size=1024)
        pixels: Any = found.get_item("PixelData", keep_deferred=True)
        deflated = found.file_meta.TransferSyntaxUID.is_deflated
        if pixels.length == _UNDEFINED_LENGTH or deflated or pixels.value_tell + pixels.length <= path.stat().st_size:
            return found
    return None


def why_not_opened(path: Path, file: Path) -> SlideError | None:
    """Say what is unusual about the series of a file that OpenSlide refused; nothing if it is simply damaged."""
    with warnings.catch_warnings(action="ignore"):
        headers = [_if_whole(one) for one in series_files(file)]
        if any(header is None for header in headers):
            return None
        if headers[0].get("SamplesPerPixel") == 1:
            return not_brightfield(path, "grey or made of separate channels, probably fluorescence")
        if missing := [name for name in _NEEDED if any(header.get(name) in (None, "") for header in headers)]:
            return unsupported(path, f"is DICOM with {' and '.join(missing)} missing")
        parts = Counter(header.get("ConcatenationUID") for header in headers)
        for header in (header for header in headers if "ConcatenationUID" in header):
            if parts[header.ConcatenationUID] < header.get("InConcatenationTotalNumber", 2):
                return SlideError(path, "lacks one of the files that its levels are split into", RESCAN)
        if (headers[0].get("TotalPixelMatrixFocalPlanes") or 1) > 1:
            return not_brightfield(path, "a z-stack")
        return unsupported(path, "is a variant of the DICOM format")
