"""A grey image of the whole slide whose values are scores."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.slides.slide import Slide

SUFFIXES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".npy")
MAX_PX = 2**26
_SAME_GREY = 2


def _check_size(path: Path, pixels: int) -> None:
    if pixels > MAX_PX:
        raise HeatmapError(path, f"is over the limit of {MAX_PX // 10**6} million pixels", "Save a smaller copy of it.")


def _decode(path: Path) -> NDArray[Any]:
    if path.suffix.lower() == ".npy":
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        _check_size(path, mapped.size)
        return np.array(mapped)
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            levels = tiff.series[0].levels
            level = next((one for one in levels if one.size <= MAX_PX), levels[-1])
            _check_size(path, level.size)
            return level.asarray()
    with Image.open(path) as image:
        _check_size(path, image.width * image.height)
        return np.asarray(image.convert("RGBA") if image.mode == "P" else image)


def read_score_image(path: Path, remarks: list[str]) -> NDArray[np.float32]:
    """Return the scores, NaN where the image is transparent. Whole numbers count from 0 to their type's highest."""
    try:
        stored = _decode(path).squeeze()
    except HeatmapError:
        raise
    except Exception as error:  # each decoder has classes of its own
        raise HeatmapError(path, f"is not a readable image ({error})", "Copy or export it again.") from error
    if stored.dtype.kind not in "buif" or not (stored.ndim == 2 or (stored.ndim == 3 and stored.shape[2] <= 4)):
        raise HeatmapError(path, f"is {stored.dtype} of shape {stored.shape}, not one grey image", "Export one plane.")
    planes = np.atleast_3d(stored)
    if planes.shape[2] >= 3 and np.ptp(planes[..., :3], axis=2).max() > (_SAME_GREY if stored.dtype.kind == "u" else 0):
        cause = "is in colour, and a colour map cannot be turned back into scores"
        raise HeatmapError(path, cause, "Export the probabilities themselves, as a grey image or a table.")
    scores = planes[..., 0].astype(np.float32)
    if stored.dtype.kind in "ui" and scores.max() > 1:
        full = 255 if stored.dtype.itemsize == 1 else 65535
        remarks.append(f"Its values, of up to {scores.max():g}, were divided by {full}.")
        scores /= full
    if planes.shape[2] in (2, 4):
        scores[planes[..., -1] == 0] = np.nan
    return scores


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
