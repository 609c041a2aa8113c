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

from napari_softmoe.core.errors import StorageError
from napari_softmoe.core.geometry import MPP_AT_1X
from napari_softmoe.core.storage import RESEARCH_USE, digest, parse_record, refuse_url, replacing_file
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.interop.hdf5 import WRITE_AGAIN, TileLayout, layout_of, opened
from napari_softmoe.models.predictor import Predictor
from napari_softmoe.models.seen import SeenPatients

SUFFIX = ".h5"
MAX_VALUES = 2**31
_OWN = "softmoe"
_SEEN = "softmoe_seen"
_HASHED_ROWS = 64


@dataclass(frozen=True)
class FeatureHeader:
    """What a file says of itself. Files of other programs leave much of it out."""

    path: Path
    count: int
    width: int
    encoder: str
    layout: TileLayout
    info: HeatmapInfo | None
    """Of our own files: the slide, and the model whose features they are."""
    seen: SeenPatients | None
    """Of our own files: whom that model had seen."""


def write_features(
    path: Path, info: HeatmapInfo, by: Predictor, corners_px: NDArray[Any], features: NDArray[Any], *, stamp: bool
) -> None:
    """Write the tiles whose top-left corners are ``corners_px``. STAMP wants those in micrometres."""
    input_px = by.tiles.input_px
    tile_um = info.cell_px * info.mpp
    encoder = f"napari-softmoe-{info.model_key[:12]}"
    with replacing_file(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update({_OWN: info.model_dump_json(), "notice": RESEARCH_USE})
        file.attrs[_SEEN] = (by.seen or SeenPatients()).model_dump_json()
        file["features"] = features.astype(np.float32)
        file["features"].attrs.update({"encoder": encoder, "name": info.slide})
        file["feats"] = file["features"]  # STAMP's name, for the same bytes
        if stamp:
            file["coords"] = (corners_px * info.mpp).astype(np.float32)
            file.attrs.update({"unit": "um", "tile_size_um": tile_um, "tile_size_px": input_px, "extractor": encoder})
            return
        file["coords"] = corners_px.round().astype(np.int64)
        file["coords"].attrs.update(
            name=info.slide,
            patch_size=input_px,
            patch_size_level0=round(info.cell_px),
            level0_magnification=MPP_AT_1X / info.mpp,
            target_magnification=MPP_AT_1X * input_px / tile_um,
            overlap=0,
            level0_width=info.width,
            level0_height=info.height,
        )


@contextmanager
def _with_features(path: Path) -> Iterator[tuple[Any, Any]]:
    if not path.is_file():
        refuse_url(path)
        raise StorageError(path, "does not exist", "Export this slide's features too, with 'napari-softmoe features'.")
    with opened(path) as file:
        features = file.get("features", file.get("feats"))
        if features is None or features.ndim != 2 or len(features) != len(file["coords"]):
            raise StorageError(path, "does not have one row of 'features' for each (x, y)", WRITE_AGAIN)
        if features.size > MAX_VALUES:
            raise StorageError(path, f"has over {MAX_VALUES:,} values, the limit", "Use larger tiles.")
        yield file, features


def read_header(path: Path) -> FeatureHeader:
    """Read all but the arrays."""
    with _with_features(path) as (file, features):
        return FeatureHeader(
            path,
            count=len(features),
            width=features.shape[1],
            encoder=str(features.attrs.get("encoder", file.attrs.get("extractor", ""))),
            layout=layout_of(file),
            info=parse_record(HeatmapInfo, json.loads(file.attrs[_OWN]), path) if _OWN in file.attrs else None,
            seen=parse_record(SeenPatients, json.loads(file.attrs[_SEEN]), path) if _SEEN in file.attrs else None,
        )


def read_features(path: Path) -> NDArray[np.float32]:
    """Return one row for each tile."""
    with _with_features(path) as (_, features):
        values = np.asarray(features, np.float32)
    if not np.isfinite(values).all():
        raise StorageError(path, "has features that are not numbers", WRITE_AGAIN)
    return values


def features_digest(path: Path) -> str:
    """Hash a sample of a file's features, by which its copies are known whatever else they say."""
    with _with_features(path) as (_, features):
        sample = np.asarray(features[:: max(1, len(features) // _HASHED_ROWS)], np.float32)
        return digest(features.shape, sample.tobytes().hex())
