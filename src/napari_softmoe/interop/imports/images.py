"""An image of the whole slide: one plane of scores or of class numbers, or a plane for each class."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.interop.imports.scores import MAX_CLASSES, Column, add_up_to
from napari_softmoe.slides.slide import Slide

SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".npy")
MAX_PX = 2**26
_SAME_GREY = 2
_COULD_BE_OTHERWISE = {255: 100, 65535: 1000}
"""For each full scale, the value up to which a map may as well hold class numbers or percentages."""
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)


def _check_size(path: Path, pixels: int) -> None:
    if pixels > MAX_PX:
        raise HeatmapError(path, f"is over the limit of {MAX_PX // 10**6} million pixels", "Save a smaller copy of it.")


def _decode_tiff(path: Path) -> tuple[NDArray[Any], bool]:
    with tifffile.TiffFile(path) as tiff:
        first = tiff.series[0]
        # Planes that were written one by one are series of their own.
        planes = [series for series in tiff.series if series.shape == first.shape]
        small = (at for at, level in enumerate(first.levels) if level.size * len(planes) <= MAX_PX)
        number = next(small, len(first.levels) - 1)
        _check_size(path, first.levels[number].size * len(planes))
        page = first.keyframe
        has_alpha = first.axes.endswith("S") and any(sample in _ALPHA for sample in page.extrasamples)
        return np.array([series.levels[number].asarray() for series in planes]), has_alpha


def _decode(path: Path, options: ImportOptions) -> tuple[NDArray[Any], bool]:
    """Also tell whether the file says that its last plane is transparency."""
    if path.suffix.lower() == ".npy":
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        _check_size(path, mapped.size)
        return np.array(mapped), False
    if path.suffix.lower() in (".tif", ".tiff"):
        return _decode_tiff(path)
    with Image.open(path) as image:
        _check_size(path, image.width * image.height)
        # A palette may colour scores, or class numbers.
        shown = image.convert("RGBA") if image.mode == "P" and not options.tumour_classes else image
        return np.asarray(shown), shown.mode in ("LA", "RGBA")


def _planes_first(path: Path, stored: NDArray[Any]) -> NDArray[Any]:
    if stored.dtype.kind in "buif" and stored.ndim == 2:
        return stored[None]
    if stored.dtype.kind in "buif" and stored.ndim == 3 and min(stored.shape[::2]) <= MAX_CLASSES:
        return stored if stored.shape[0] < stored.shape[2] else np.moveaxis(stored, -1, 0)
    cause = f"is {stored.dtype} of shape {stored.shape}, not an image with up to {MAX_CLASSES} planes"
    raise HeatmapError(path, cause, "Export the plane with the score for tumour.")


def _full_scale(path: Path, planes: NDArray[Any], options: ImportOptions, remarks: list[str]) -> int:
    """Return the value that stands for a probability of 1 in an image of 8 or 16 bits, and 1 for any other."""
    are_classes = len(planes) == 1 and options.tumour_classes
    if planes.dtype.kind != "u" or planes.itemsize > 2 or are_classes or options.values not in (None, "probability"):
        return 1
    full = int(np.iinfo(planes.dtype).max)
    highest = int(planes.max(initial=0, where=planes < full))
    if options.values is None and len(planes) == 1 and 0 < highest <= _COULD_BE_OTHERWISE[full]:
        raise HeatmapError(
            path,
            f"has whole numbers of up to {highest}, which could be classes, percentages or low scores out of {full}",
            "For classes, say which numbers are tumour with --tumour-classes. "
            f"Otherwise give --values percent, or --values probability for scores out of {full}.",
        )
    if planes.max() <= 1:
        return 1
    remarks.append(f"Its values, of up to {planes.max()}, were divided by {full}.")
    return full


def read_planes(path: Path, options: ImportOptions, remarks: list[str]) -> list[Column]:
    """Return the planes, NaN where the image is transparent. Several are named by their numbers, from 0."""
    try:
        stored, has_alpha = _decode(path, options)
    except HeatmapError:
        raise
    except Exception as error:  # each decoder has classes of its own
        raise HeatmapError(path, f"is not a readable image ({error})", "Copy or export it again.") from error
    planes = _planes_first(path, stored.squeeze())
    whole = planes.dtype.kind == "u"
    tolerance = _SAME_GREY if whole and planes.max() > 1 else 0
    is_grey = len(planes) in (3, 4) and np.ptp(planes[:3].astype(np.float32), axis=0).max() <= tolerance
    # tifffile calls the fourth of any four planes alpha.
    by_class = len(planes) > 2 and not is_grey and add_up_to(np.iinfo(planes.dtype).max if whole else 1, list(planes))
    unseen = planes[-1] == 0 if (has_alpha and whole and not by_class) or (is_grey and len(planes) == 4) else False
    if is_grey or (has_alpha and len(planes) == 2):
        planes = planes[:1]
    elif whole and len(planes) in (3, 4) and not by_class and planes.max() > 1:
        cause = "is in colour, and a colour map cannot be turned back into scores"
        raise HeatmapError(path, cause, "Export the probabilities themselves, as a grey image or a table.")
    full = _full_scale(path, planes, options, remarks)
    values = planes.astype(np.float32) / full
    np.copyto(values, np.nan, where=unseen)
    if len(values) == 1:
        return [Column("probability" if full > 1 else "", values[0])]
    return [Column(str(number), plane) for number, plane in enumerate(values)]


def pixel_px_of(path: Path, shape: tuple[int, ...], slide: Slide, given: float | None) -> float:
    """Return the level-0 pixels that one pixel of the image covers. It must cover the slide, to within one."""
    size = np.array(shape[::-1])
    extent = np.array([slide.width, slide.height])
    stretched = float(extent.max() / size[extent.argmax()])
    # A map of whole tiles, or of a pyramid level, overhangs the slide or stops short of its edge.
    candidates = [given] if given else [2.0 ** round(np.log2(stretched)), stretched]
    for pixel_px in candidates:
        if (abs(extent / pixel_px - size) < (1 if pixel_px != stretched else 1.5)).all():
            return float(pixel_px)
    cause = f"has {size[0]} x {size[1]} pixels, which do not cover the slide's {slide.width} x {slide.height}"
    raise HeatmapError(path, cause, "Use an image of this whole slide, the same way up, without margins.")
