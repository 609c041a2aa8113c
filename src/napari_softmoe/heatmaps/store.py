"""A heatmap on disk: an OME-Zarr image, NGFF 0.4 on Zarr v2."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from napari_softmoe.errors import HeatmapError
from napari_softmoe.geometry import MAX_CELLS, placement
from napari_softmoe.heatmaps.heatmap import Heatmap, HeatmapInfo, Status
from napari_softmoe.storage import parse_record, read_document, recover_folder, replacing_folder

SUFFIX = ".ome.zarr"
_LABELS = ("status", "quality")
_SCORE_AGAIN = "Score the slide again."


def _multiscales(name: str, info: HeatmapInfo) -> list[dict[str, Any]]:
    place = placement(info.cell_px, info.mpp)
    transforms = [
        {"type": "scale", "scale": list(place["scale"])},
        {"type": "translation", "translation": list(place["translate"])},
    ]
    return [
        {
            "version": "0.4",
            "name": name,
            "axes": [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"],
            "datasets": [{"path": "0", "coordinateTransformations": transforms}],
        }
    ]


def _add_array(group: zarr.Group, name: str, values: NDArray[Any]) -> None:
    # Every chunk is written, so that a missing one means damage and never "nothing here".
    group.create_array(
        name,
        data=values,
        chunks=values.shape,
        fill_value=np.nan if values.dtype.kind == "f" else 0,
        chunk_key_encoding={"name": "v2", "separator": "/"},
        config={"write_empty_chunks": True},
    )


def check_replaceable(path: Path) -> None:
    """Refuse a target that holds anything but a heatmap: a slide can be called ``x.ome.zarr`` too."""
    if path.exists() and not (path / "logit").is_dir() and (path.is_file() or any(path.iterdir())):
        raise HeatmapError(path, "already exists and is not a heatmap", "Choose another folder or name.")


def save_heatmap(heatmap: Heatmap, path: Path) -> None:
    """Write a heatmap whole, in place of any earlier one."""
    check_replaceable(path)
    info = heatmap.info
    with replacing_folder(path) as scratch:
        attributes = {"multiscales": _multiscales("probability", info), "softmoe": info.model_dump(mode="json")}
        root = zarr.create_group(scratch, zarr_format=2, attributes=attributes)
        _add_array(root, "0", heatmap.probability)
        _add_array(root, "logit", heatmap.logit)
        labels = root.create_group("labels", attributes={"labels": list(_LABELS)})
        for name in _LABELS:
            attributes = {"multiscales": _multiscales(name, info), "image-label": {"version": "0.4"}}
            _add_array(labels.create_group(name, attributes=attributes), "0", getattr(heatmap, name))


def _read_array(path: Path, name: str, shape: tuple[int, int], dtype: type) -> NDArray[Any]:
    try:
        array = zarr.open_array(path / name, mode="r", zarr_format=2)
        if array.shape != shape or np.prod(array.chunks) > MAX_CELLS:
            raise ValueError(f"its shape is {array.shape}, not {shape}")
        if array.nchunks_initialized < array.nchunks:
            raise ValueError("a file of it is missing")
        return np.asarray(array[:], dtype)
    except Exception as error:  # each codec has its own
        raise HeatmapError(path, f"has a damaged array '{name}' ({error})", _SCORE_AGAIN) from error


def open_heatmap(path: str | os.PathLike[str]) -> Heatmap:
    """Read a heatmap that ``score`` or the plugin wrote.

    Raises
    ------
    SoftMoEError
        If it is missing, damaged, or from a later release.
    """
    path = Path(path).absolute()
    recover_folder(path)
    attributes = read_document(path / ".zattrs") if (path / ".zattrs").is_file() else None
    if not isinstance(attributes, dict) or "softmoe" not in attributes:
        cause = "is not a napari-softmoe heatmap" if path.exists() else "does not exist"
        raise HeatmapError(path, cause, f"Give a {SUFFIX} folder that 'score' wrote.")
    info = parse_record(HeatmapInfo, attributes["softmoe"], path)
    shape = info.grid.shape
    if shape[0] * shape[1] > MAX_CELLS:
        raise HeatmapError(path, f"claims more than the limit of {MAX_CELLS:,} cells", _SCORE_AGAIN)
    heatmap = Heatmap(
        info,
        *(_read_array(path, name, shape, np.float32) for name in ("0", "logit")),
        *(_read_array(path, f"labels/{name}/0", shape, np.uint8) for name in _LABELS),
    )
    if heatmap.status.max() > max(Status) or (np.isnan(heatmap.probability) == heatmap.scored).any():
        raise HeatmapError(path, "is damaged: its probabilities and its status disagree", _SCORE_AGAIN)
    return heatmap
