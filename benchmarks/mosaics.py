"""Large slides for the benchmarks, pieced together from OCELOT fields. They are never committed."""

import csv
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from ocelot import OCELOT, cancer_share
from PIL import Image

from napari_softmoe import load_model
from napari_softmoe.models.seen import hashed_id

FIELD_MPP, MPP_40X = 0.778, 0.778 / 3
TILE_PX = 256


def fields() -> list[dict[str, str]]:
    with (OCELOT / "labels.csv").open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def unseen_fields() -> list[dict[str, str]]:
    """Return the fields of patients on whom the starter was not trained."""
    spec = load_model().spec
    return [row for row in fields() if hashed_id(spec.salt + row["patient"]) not in spec.trained_on]


@cache
def _tiles(field: str, side_px: int) -> list[list[bytes]]:
    """Return a field at that size as JPEG tiles. An empty name is glass."""
    image = Image.open(OCELOT / "images" / f"{field}.jpg") if field else Image.new("RGB", (8, 8), (243, 243, 243))
    pixels, starts = np.asarray(image.resize((side_px, side_px), Image.Resampling.LANCZOS)), range(0, side_px, TILE_PX)
    return [[imagecodecs.jpeg_encode(pixels[y : y + TILE_PX, x : x + TILE_PX], 80) for x in starts] for y in starts]


def write_mosaic(path: Path, names: np.ndarray, mpp: float = MPP_40X, stated_mpp: float | None = None) -> Path:
    """Write a JPEG pyramid with the downsamples of an Aperio scan, 1 and 4, and a level of one tile per field."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    full_px = round(1024 * FIELD_MPP / mpp)
    with tifffile.TiffWriter(scratch := path.with_suffix(".part"), bigtiff=True) as tiff:
        for side_px in dict.fromkeys((full_px, max(1, full_px // 4 // TILE_PX) * TILE_PX, TILE_PX)):
            rows = range(side_px // TILE_PX)
            tiff.write(
                (tile for line in names for y in rows for name in line for tile in _tiles(name, side_px)[y]),
                shape=(*(count * side_px for count in names.shape), 3),
                dtype="uint8",
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="rgb",
                subfiletype=int(side_px < full_px),
                resolution=(1e4 / (stated_mpp or mpp) * side_px / full_px,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    _tiles.cache_clear()
    return scratch.rename(path)


def tissue(rows: int, columns: int, seed: int = 0) -> np.ndarray:
    """Return a block of fields in a border of glass."""
    names = np.random.default_rng(seed).permutation([row["slide"] for row in fields()])
    return np.pad(np.resize(names, (rows, columns)).astype(object), 1, constant_values="")


def scan_at_40x(work: Path, rows: int, columns: int) -> Path:
    """Write a slide that states 0.25 mpp, so that instances straddle its tiles as they do in a real scan."""
    return write_mosaic(work / "slides" / f"{rows}x{columns}.tif", tissue(rows, columns), stated_mpp=0.25)


def with_focus(side: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return benign fields with a focus of 2 x 2 fields that are mostly cancer, and each cell's share of cancer."""
    rng, unseen = np.random.default_rng(seed), unseen_fields()
    names = rng.choice([row["slide"] for row in unseen if row["label"] == "benign"], (side, side)).astype(object)
    solid = [row["slide"] for row in unseen if cancer_share(row["slide"]).mean() > 0.6]
    y, x = rng.integers(side - 1, size=2)
    names[y : y + 2, x : x + 2] = rng.choice(solid, (2, 2))
    return names, np.block([[cancer_share(name) for name in line] for line in names])


def pure_tumour(side: int) -> np.ndarray:
    """Return a block of the fields that have the most cancer."""
    names = sorted((row["slide"] for row in fields()), key=lambda name: cancer_share(name).mean())
    return np.resize(np.array(names[-12:], object), (side, side))


def gigapixel(path: Path, side_px: int, seed: int = 0) -> Path:
    """Write a square slide with a full pyramid in a second or two: every tile of a level is the same stored bytes."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    tile, sides = _tiles(fields()[seed]["slide"], 1024)[1][1], [side_px // 4**level for level in range(4)]
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for side in sides:
            tiff.write(
                iter([tile, *[b""] * ((-(-side // TILE_PX)) ** 2 - 1)]),
                shape=(side, side, 3),
                dtype="uint8",
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="rgb",
                subfiletype=int(side < side_px),
                resolution=(4e4 * side / side_px,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            for name in ("TileOffsets", "TileByteCounts"):
                tag = page.tags[name]
                tag.overwrite([tag.value[0]] * len(tag.value))
    return path
