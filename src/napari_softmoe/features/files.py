"""One slide's features in the HDF5 layout of Trident and CLAM, or in STAMP's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_softmoe.errors import StorageError
from napari_softmoe.geometry import MAX_CELLS
from napari_softmoe.heatmaps.heatmap import HeatmapInfo
from napari_softmoe.model_spec import SeenPatients
from napari_softmoe.models.folder import Model
from napari_softmoe.storage import RESEARCH_USE, digest, parse_record, replacing_file

SUFFIX = ".h5"
MAX_VALUES = 2**31
_MPP_AT_1X = 10.0
_OWN = "softmoe"
_SEEN = "softmoe_seen"
_HASHED_ROWS = 64
_EXPORT_AGAIN = "Write it again with 'napari-softmoe features', Trident, CLAM or STAMP."


@dataclass(frozen=True)
class FeatureHeader:
    """What a file says of itself. Files of other programs leave much of it out."""

    path: Path
    count: int
    width: int
    encoder: str
    info: HeatmapInfo | None
    """Of our own files: the slide, and the model whose features they are."""
    seen: SeenPatients | None
    """Of our own files: whom that model had seen."""
    in_micrometres: bool
    tile_side: float | None
    """In the unit of the coordinates: level-0 pixels, or STAMP's micrometres."""
    slide_size: tuple[int, int] | None
    mpp: float | None


def seen_by_features(model: Model) -> SeenPatients:
    """A model that looks twice gives the features of its frozen trunk, which has learnt from none of its patients.

    They still chose that trunk among others, so they are no test patients.
    """
    seen = model.spec.seen_patients
    if not model.spec.looks_twice:
        return seen
    chosen_on = () if model.is_packaged else (*seen.trained_on, *seen.calibrated_on)
    return SeenPatients(salt=seen.salt, calibrated_on=chosen_on)


def write_features(
    path: Path,
    info: HeatmapInfo,
    model: Model,
    corners_px: NDArray[np.float64],
    features: NDArray[Any],
    *,
    stamp: bool,
) -> None:
    """Write the tiles whose top-left corners are ``corners_px``. STAMP wants those in micrometres."""
    input_px = model.spec.input_px
    tile_um = info.cell_px * info.mpp
    encoder = f"napari-softmoe-{info.model_key[:12]}"
    with replacing_file(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update({_OWN: info.model_dump_json(), "notice": RESEARCH_USE})
        file.attrs[_SEEN] = seen_by_features(model).model_dump_json()
        file["features"] = features.astype(np.float32)
        file["features"].attrs.update({"encoder": encoder, "name": info.slide})
        file["feats"] = file["features"]  # STAMP's name, for the same bytes
        if stamp:
            file["coords"] = (corners_px * info.mpp).astype(np.float32)
            file.attrs.update({"unit": "um", "tile_size_um": tile_um, "tile_size_px": input_px, "extractor": encoder})
            return
        file["coords"] = corners_px.round().astype(np.int64)
        file["coords"].attrs.update(
            {
                "name": info.slide,
                "patch_size": input_px,
                "patch_size_level0": round(info.cell_px),
                "level0_magnification": _MPP_AT_1X / info.mpp,
                "target_magnification": _MPP_AT_1X * input_px / tile_um,
                "overlap": 0,
                "level0_width": info.width,
                "level0_height": info.height,
            }
        )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield a file and its features."""
    if not path.is_file():
        raise StorageError(path, "does not exist", "Export this slide's features too, with 'napari-softmoe features'.")
    try:
        with h5py.File(path, "r") as file:
            name = next((name for name in ("features", "feats") if name in file), None)
            if name is None or "coords" not in file:
                raise StorageError(path, "lacks 'features' or 'coords'", _EXPORT_AGAIN)
            features = file[name]
            if features.ndim != 2 or file["coords"].shape != (len(features), 2):
                raise StorageError(path, "does not have one row of features for each (x, y)", _EXPORT_AGAIN)
            if len(features) > MAX_CELLS or features.size > MAX_VALUES:
                raise StorageError(path, f"has over {MAX_VALUES:,} values, the limit", "Use larger tiles.")
            yield file, features
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise StorageError(path, f"is damaged, or not an HDF5 file of features ({error})", _EXPORT_AGAIN) from error


def _tile_side(file: Any) -> float | None:
    if "tile_size_um" in file.attrs or file.attrs.get("unit") == "um":
        return float(file.attrs.get("tile_size_um") or file.attrs["tile_size"])
    about = file["coords"].attrs
    if "patch_size_level0" in about:
        return float(about["patch_size_level0"])
    return None


def read_header(path: Path) -> FeatureHeader:
    """Read all but the arrays."""
    with _opened(path) as (file, features):
        about = file["coords"].attrs
        info = parse_record(HeatmapInfo, json.loads(file.attrs[_OWN]), path) if _OWN in file.attrs else None
        size = (int(about["level0_width"]), int(about["level0_height"])) if "level0_width" in about else None
        magnification = float(about.get("level0_magnification", 0))
        return FeatureHeader(
            path,
            count=len(features),
            width=features.shape[1],
            encoder=str(features.attrs.get("encoder", file.attrs.get("extractor", ""))),
            info=info,
            seen=parse_record(SeenPatients, json.loads(file.attrs[_SEEN]), path) if _SEEN in file.attrs else None,
            in_micrometres="tile_size_um" in file.attrs or file.attrs.get("unit") == "um",
            tile_side=_tile_side(file),
            slide_size=size,
            mpp=_MPP_AT_1X / magnification if magnification > 0 else None,
        )


def read_corners(path: Path) -> NDArray[np.float64]:
    """Return each tile's top-left (x, y), in the file's own unit."""
    with _opened(path) as (file, _):
        corners = np.asarray(file["coords"], np.float64)
    if not np.isfinite(corners).all():
        raise StorageError(path, "has coordinates that are not numbers", _EXPORT_AGAIN)
    return corners


def read_features(path: Path) -> NDArray[np.float32]:
    """Return one row for each tile."""
    with _opened(path) as (_, features):
        values = np.asarray(features, np.float32)
    if not np.isfinite(values).all():
        raise StorageError(path, "has features that are not numbers", _EXPORT_AGAIN)
    return values


def features_digest(path: Path) -> str:
    """Hash a sample of a file's features, by which its copies are known whatever else they say."""
    with _opened(path) as (_, features):
        sample = np.asarray(features[:: max(1, len(features) // _HASHED_ROWS)], np.float32)
        return digest(features.shape, sample.tobytes().hex())
