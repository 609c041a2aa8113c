"""A heatmap on disk: an OME-Zarr image, NGFF 0.4 on Zarr v2."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from pydantic import Field

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.geometry import MAX_FINE_PIXELS, MAX_TILES, placement
from napari_softmoe.core.storage import (
    Record,
    parse_record,
    read_document,
    recover_folder,
    refuse_url,
    replacing_folder,
)
from napari_softmoe.heatmaps.classes import MAX_CLASSES, TileClasses
from napari_softmoe.heatmaps.heatmap import Heatmap, PatchLogits, Status
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.slides.tissue import Tissue

SUFFIX = ".ome.zarr"
_CHUNK_SIDE = 1024
_SCORE_AGAIN = "Score the slide again."


class _ClassNames(Record):
    names: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    tumour: tuple[str, ...]


def _multiscales(name: str, pixel_px: float, mpp: float, *, channels: bool = False) -> list[dict[str, Any]]:
    place = placement(pixel_px, mpp)
    leading = [{"name": "c", "type": "channel"}] if channels else []
    transforms = [
        {"type": "scale", "scale": [1.0] * len(leading) + list(place["scale"])},
        {"type": "translation", "translation": [0.0] * len(leading) + list(place["translate"])},
    ]
    return [
        {
            "version": "0.4",
            "name": name,
            "axes": leading + [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"],
            "datasets": [{"path": "0", "coordinateTransformations": transforms}],
        }
    ]


def _add_array(group: zarr.Group, name: str, values: NDArray[Any]) -> None:
    if values.dtype == np.float16:  # QuPath's reader has no such type, and looks at every array
        values = values.astype(np.float32)
    # Every chunk is written, so that a missing one means damage and never "nothing here".
    group.create_array(
        name,
        data=values,
        chunks=(1,) * (values.ndim - 2) + tuple(min(extent, _CHUNK_SIDE) for extent in values.shape[-2:]),
        fill_value=np.nan if values.dtype.kind == "f" else 0,
        chunk_key_encoding={"name": "v2", "separator": "/"},
        config={"write_empty_chunks": True},
    )


def check_replaceable(path: Path) -> None:
    """Refuse a target that holds anything but a heatmap, even a damaged one. A slide can have the same suffix."""
    holds_something = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if holds_something and not (path / "logit").is_dir():
        raise HeatmapError(path, "already exists and is not a heatmap", "Choose another folder or name.")


def _add_labels(root: zarr.Group, heatmap: Heatmap) -> None:
    arrays = {"status": heatmap.status, "quality": heatmap.quality}
    if heatmap.look is not None:
        arrays["look"] = heatmap.look
    labels = root.create_group("labels", attributes={"labels": list(arrays)})
    for name, values in arrays.items():
        multiscales = _multiscales(name, heatmap.info.cell_px, heatmap.info.mpp)
        attributes: dict[str, Any] = {"multiscales": multiscales, "image-label": {"version": "0.4"}}
        _add_array(labels.create_group(name, attributes=attributes), "0", values)


def _add_classes(root: zarr.Group, classes: TileClasses, info: HeatmapInfo) -> None:
    attributes: dict[str, Any] = {
        "multiscales": _multiscales("classes", info.cell_px, info.mpp, channels=True),
        "softmoe": _ClassNames(names=classes.names, tumour=classes.tumour).model_dump(mode="json"),
    }
    channels = np.moveaxis(classes.probability, -1, 0).astype(np.float32)
    _add_array(root.create_group("classes", attributes=attributes), "0", channels)


def save_heatmap(heatmap: Heatmap, path: str | os.PathLike[str]) -> None:
    """Write a heatmap whole, in place of any earlier one.

    Raises
    ------
    SoftMoEError
        If ``path`` holds something else, or cannot be written.
    """
    path = Path(path).absolute()
    info = heatmap.info
    check_replaceable(path)
    expected = info.fine_shape if info.fine_px else None
    if (None if heatmap.fine is None else heatmap.fine.shape) != expected:
        raise HeatmapError(path, "would get a fine map that does not fit info.fine_px", "Give both, or neither.")
    if heatmap.classes and heatmap.classes.probability.shape[:2] != info.grid.shape:
        raise HeatmapError(path, "would get classes that do not fit its tiles", "Give them for each tile.")
    with replacing_folder(path) as scratch:
        multiscales = _multiscales("probability", info.cell_px, info.mpp)
        attributes = {"multiscales": multiscales, "softmoe": info.model_dump(mode="json")}
        root = zarr.create_group(scratch, zarr_format=2, attributes=attributes)
        _add_array(root, "0", heatmap.probability)
        _add_array(root, "logit", heatmap.logit)
        _add_labels(root, heatmap)
        if heatmap.fine is not None:
            multiscales = _multiscales("fine probability", heatmap.finest_px, info.mpp)
            _add_array(root.create_group("fine", attributes={"multiscales": multiscales}), "0", heatmap.fine)
        if heatmap.classes:
            _add_classes(root, heatmap.classes, info)
        if tissue := heatmap.tissue:
            about = {"multiscales": _multiscales("tissue", tissue.pixel_px, info.mpp), "pixel_px": tissue.pixel_px}
            _add_array(root.create_group("tissue", attributes=about), "0", tissue.mask.astype(np.uint8))
        if heatmap.patch_logits:
            _add_array(root, "wide_logit", heatmap.patch_logits.wide)
            _add_array(root, "close_logit", heatmap.patch_logits.close)


def _read_array(path: Path, name: str, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    try:
        array = zarr.open_array(path / name, mode="r", zarr_format=2)
        if array.shape != shape or np.prod(array.chunks) > MAX_TILES:
            raise ValueError(f"its shape is {array.shape}, not {shape}")
        if array.nchunks_initialized < array.nchunks:
            raise ValueError("a file of it is missing")
        return np.asarray(array[:], dtype)
    except Exception as error:  # each codec has its own
        raise HeatmapError(path, f"has a damaged array '{name}' ({error})", _SCORE_AGAIN) from error


def read_info(path: Path) -> HeatmapInfo:
    """Read what a heatmap records, without its arrays."""
    recover_folder(path)
    attributes = read_document(path / ".zattrs") if (path / ".zattrs").is_file() else None
    if not isinstance(attributes, dict) or "softmoe" not in attributes:
        refuse_url(path, HeatmapError)
        cause = "is not a napari-softmoe heatmap" if path.exists() else "does not exist"
        raise HeatmapError(path, cause, f"Give a {SUFFIX} folder that 'score' wrote.")
    info = parse_record(HeatmapInfo, attributes["softmoe"], path)
    if math.prod(info.grid.shape) > MAX_TILES:
        raise HeatmapError(path, f"claims more than the limit of {MAX_TILES:,} tiles", _SCORE_AGAIN)
    if math.prod(info.fine_shape) > MAX_FINE_PIXELS:
        raise HeatmapError(path, f"claims a fine map over the limit of {MAX_FINE_PIXELS:,} pixels", _SCORE_AGAIN)
    return info


def _read_patch_logits(path: Path, info: HeatmapInfo) -> PatchLogits | None:
    if not (path / "wide_logit").is_dir():
        return None
    return PatchLogits(
        wide=_read_array(path, "wide_logit", info.fine_shape, np.float16),
        close=_read_array(path, "close_logit", info.fine_shape, np.float16),
    )


def _read_classes(path: Path, info: HeatmapInfo) -> TileClasses | None:
    if not (path / "classes").is_dir():
        return None
    attributes = read_document(path / "classes" / ".zattrs")
    named = parse_record(_ClassNames, attributes.get("softmoe") if isinstance(attributes, dict) else None, path)
    shape = (len(named.names), *info.grid.shape)
    if math.prod(shape) > MAX_FINE_PIXELS:
        raise HeatmapError(path, f"claims classes over the limit of {MAX_FINE_PIXELS:,} values", _SCORE_AGAIN)
    return TileClasses(named.names, named.tumour, np.moveaxis(_read_array(path, "classes/0", shape, np.float32), 0, -1))


def _read_tissue(path: Path) -> Tissue | None:
    if not (path / "tissue").is_dir():
        return None
    match read_document(path / "tissue" / ".zattrs"), read_document(path / "tissue" / "0" / ".zarray"):
        case {"pixel_px": int(side) | float(side)}, {"shape": [int(rows), int(columns)]} if (
            side > 0 and 0 < rows * columns <= MAX_FINE_PIXELS
        ):
            return Tissue(_read_array(path, "tissue/0", (rows, columns), np.bool_), side)
    raise HeatmapError(path, "has a damaged tissue mask", _SCORE_AGAIN)


def open_heatmap(path: str | os.PathLike[str]) -> Heatmap:
    """Read a heatmap that ``score`` or the plugin wrote.

    Raises
    ------
    SoftMoEError
        If it is missing, damaged, or from a later release.
    """
    path = Path(path).absolute()
    info = read_info(path)
    shape = info.grid.shape
    heatmap = Heatmap(
        info,
        probability=_read_array(path, "0", shape, np.float32),
        logit=_read_array(path, "logit", shape, np.float32),
        status=_read_array(path, "labels/status/0", shape, np.uint8),
        quality=_read_array(path, "labels/quality/0", shape, np.uint8),
        fine=_read_array(path, "fine/0", info.fine_shape, np.float32) if info.fine_px else None,
        look=_read_array(path, "labels/look/0", shape, np.uint8) if (path / "labels" / "look").is_dir() else None,
        patch_logits=_read_patch_logits(path, info),
        classes=_read_classes(path, info),
        tissue=_read_tissue(path),
    )
    if heatmap.status.max() > max(Status) or (np.isnan(heatmap.probability) == heatmap.scored).any():
        raise HeatmapError(path, "is damaged: its probabilities and its status disagree", _SCORE_AGAIN)
    return heatmap
