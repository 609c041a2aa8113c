"""Which DICOM files belong together. A slide is one series, with a file for each level, the label and the overview."""

import warnings
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

_PREAMBLE_BYTES = 128
_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_UNREADABLE = "unreadable"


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

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they quote values, which may be patient details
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
