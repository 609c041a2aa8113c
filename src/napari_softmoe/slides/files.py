"""Which files and folders are slides, and what each is called."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.storage import refuse_url
from napari_softmoe.slides.dicom import group_series, is_dicom

# Longer suffixes stand before those that they end in.
READER_OF_SUFFIX = {
    ".ome.tiff": "tiff",
    ".ome.tif": "tiff",
    ".ome.btf": "tiff",
    ".ome.tf2": "tiff",
    ".ome.tf8": "tiff",
    ".ome.zarr": "ome-zarr",
    ".zarr": "ome-zarr",
    ".svs": "tiff",
    ".ndpi": "tiff",
    ".scn": "tiff",
    ".qptiff": "tiff",
    ".tiff": "tiff",
    ".tif": "tiff",
    ".btf": "tiff",
    ".tf2": "tiff",
    ".tf8": "tiff",
    ".sdpc": "sdpc",
    ".czi": "czi",
    ".mrxs": "openslide",
    ".bif": "openslide",
    ".vms": "openslide",
    ".vmu": "openslide",
    ".svslide": "openslide",
    ".avs": "openslide",
    ".dcm": "openslide",
    ".dicom": "openslide",
    ".png": "pillow",
    ".jpeg": "pillow",
    ".jpg": "pillow",
    ".bmp": "pillow",
}
SUFFIXES = tuple(READER_OF_SUFFIX)
UNSUPPORTED = {
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".vsi": "Olympus VSI",
    ".oir": "Olympus OIR",
    ".oib": "Olympus OIB",
    ".kfb": "KFBio",
    ".kfbf": "KFBio",
    ".mds": "Motic MDS",
    ".mdsx": "Motic MDSX",
    ".tmap": "UNIC TMAP",
    ".tron": "Intemedic TRON",
    ".zyp": "ZYP",
    ".ibl": "IBL",
    ".dyqx": "DYQX",
    ".dmetrix": "DMetrix",
    ".csp": "CSP",
    ".vmic": "PreciPoint VMIC",
    ".rts": "Roche RTS",
    ".lif": "Leica LIF",
    ".nd2": "Nikon ND2",
    ".zvi": "Zeiss ZVI",
    ".lsm": "Zeiss LSM",
    ".ims": "Imaris",
    ".afi": "Aperio fluorescence",
    ".ndpis": "Hamamatsu fluorescence",
    ".dzi": "Deep Zoom",
    ".szi": "Deep Zoom",
    ".zif": "Zoomify",
    ".jp2": "bare JPEG 2000",
    ".jpx": "bare JPEG 2000",
    ".ozx": "zipped OME-Zarr",
    ".zarr.zip": "zipped OME-Zarr",
}
"""Slides that no reader opens. They are found like any other, so that opening them can say so."""
_COMPANION_FOLDERS = {".mrxs": "{}", ".vsi": "_{}_", ".dzi": "{}_files"}
"""Where these formats keep their pixels, by the stem of the slide's file."""
_UUID = re.compile(r"(?<=.)\.[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$", re.IGNORECASE)


def suffix_of(name: str) -> str:
    """Return the slide extension that a name ends in, in small letters, or nothing."""
    return next((suffix for suffix in (*SUFFIXES, *UNSUPPORTED) if name.lower().endswith(suffix)), "")


def slide_id(name: str) -> str:
    """Return a file name less its slide extension. Dots and leading zeros stay."""
    return name[: len(name) - len(suffix_of(name))] or name


def without_uuid(name: str) -> str:
    """Return a slide's id without the UUID that the Genomic Data Commons puts after a barcode."""
    return _UUID.sub("", name)


def is_zarr(path: Path) -> bool:
    """Tell a Zarr group by its name or its metadata."""
    return path.name.lower().endswith(".zarr") or any((path / name).is_file() for name in (".zgroup", "zarr.json"))


def is_mirax(path: Path) -> bool:
    """Tell the folder that holds a MIRAX slide's pixels."""
    return (path / "Slidedat.ini").exists()


def is_dicom_folder(path: Path) -> bool:
    """Tell whether a folder holds DICOM files, and no file of another slide format."""
    others = [child for child in path.iterdir() if suffix_of(child.name) and not child.name.startswith(".")]
    return all(map(is_dicom, others)) and any(map(is_dicom, path.iterdir()))


def is_slide_folder(path: Path) -> bool:
    """Tell whether a folder opens as a slide: Zarr, MIRAX data, or DICOM files and no other slide."""
    return path.is_dir() and (is_zarr(path) or is_mirax(path) or is_dicom_folder(path))


def is_heatmap(path: Path) -> bool:
    """Tell one of our heatmaps from a slide that is stored as OME-Zarr too."""
    return (path / "labels" / "status").is_dir() and (path / "logit").is_dir()


def _companions(children: list[Path]) -> set[str]:
    """Name what belongs to a slide or a heatmap beside it, and is no slide of its own."""
    names = set()
    for child in children:
        suffix = child.suffix.lower()
        if suffix in _COMPANION_FOLDERS:
            names.add(_COMPANION_FOLDERS[suffix].format(child.stem))
        elif suffix == ".vms":
            names |= {one.name for one in children if one.name.startswith(child.stem) and one.suffix == ".jpg"}
        elif suffix == ".zarr" and is_heatmap(child):
            names |= {child.name, f"{slide_id(child.name)}.png"}
    return names


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if is_zarr(folder) or is_mirax(folder):
        yield folder
        return
    children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    dicom_files = set(filter(is_dicom, children))
    series = [files[0] for files in group_series(dicom_files)]
    if series and is_dicom_folder(folder):
        series[0] = folder
    yield from series
    companions = _companions(children)
    for child in children:
        if child.name in companions or child in dicom_files or is_heatmap(child):
            continue
        if child.is_dir():
            yield from _walk(child, seen)
        elif suffix_of(child.name):
            yield child


def find_slides(paths: Iterable[Path]) -> list[Path]:
    """List the slides among files and below folders, each once, whether or not their format can be read.

    A DICOM folder stands for its first series, and each further series is listed by its largest file. Our own
    heatmaps and their pictures are no slides.
    """
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            refuse_url(path, SlideError)
        try:
            slides = list(_walk(path, set())) if path.is_dir() else [path]
        except OSError as error:
            raise SlideError(error.filename, f"cannot be listed ({error.strerror})", "Check your access.") from error
        if not slides:
            raise SlideError(path, "holds no slides", f"Slides end in {', '.join(SUFFIXES)}.")
        found += [Path(os.path.abspath(slide)) for slide in slides]
    return list(dict.fromkeys(found))
