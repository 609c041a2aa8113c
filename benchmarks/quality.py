"""Measure each quality flag: artefacts simulated on real instances, and false alarms on the clean ones.

    python benchmarks/quality.py

The flags' limits were set on every other OCELOT field; this uses the rest.
"""

import sys
import time

import numpy as np
from artefacts import ARTEFACTS, LOOKALIKES
from ocelot import OCELOT
from PIL import Image

from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.scoring.quality import quality_flags

MPP = 0.778


def as_scored(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((224, 224), Image.Resampling.BILINEAR))


def wide_look(fields: list[np.ndarray], rng: np.random.Generator) -> None:
    """Tiles twice as wide, across which the same artefacts lie at the same size."""
    tiles = [field[256:768, 256:768] for field in fields]
    clean = np.array([quality_flags(as_scored(tile), 512 * MPP, MPP) for tile in tiles])
    solid = [tile for tile in tiles if (tile[..., 1] < 210).mean() > 0.6]
    print(f"\nTiles of 0.4 mm: {(clean > 0).mean():.1%} of {len(clean)} clean ones get a flag. Of {len(solid)} spoilt:")
    for name, spoil in ARTEFACTS.items():
        found = np.array([quality_flags(as_scored(spoil(tile, rng)), 512 * MPP, MPP) for tile in solid])
        print(f"{name}: {(found & Flag[name.upper()] > 0).mean():.0%} found")


def lookalikes(tiles: list[np.ndarray]) -> None:
    """Real tissue, made as dark as that of a frozen section."""
    print()
    for name, darken in LOOKALIKES.items():
        found = np.array([quality_flags(as_scored(darken(tile)), 256 * MPP, MPP) for tile in tiles])
        print(f"{name}: {(found & Flag.FOLD > 0).mean():.1%} of {len(tiles)} are taken for folds")


def main(first: int = 1) -> None:
    rng = np.random.default_rng(0)
    fields = [np.asarray(Image.open(path)) for path in sorted((OCELOT / "images").glob("*.jpg"))[first::2]]
    instances = []
    for field in fields:
        instances += list(field.reshape(4, 256, 4, 256, 3).swapaxes(1, 2).reshape(16, 256, 256, 3))
    resized = [as_scored(pixels) for pixels in instances]
    began = time.process_time()
    clean = np.array([quality_flags(pixels, 256 * MPP, MPP) for pixels in resized])
    each_ms = (time.process_time() - began) / len(clean) * 1000
    solid = [pixels for pixels in instances if (pixels[..., 1] < 210).mean() > 0.6][::6]
    print(f"| Flag | Found, of {len(solid)} | Any flag raised | False alarms, of {len(clean)} |\n|---|---|---|---|")
    for name, spoil in ARTEFACTS.items():
        flag = Flag[name.upper()]
        found = np.array([quality_flags(as_scored(spoil(pixels, rng)), 256 * MPP, MPP) for pixels in solid])
        print(
            f"| {name} | {(found & flag > 0).mean():.0%} | {(found > 0).mean():.0%} | {(clean & flag > 0).mean():.1%} |"
        )
    print(f"\nClean instances with any flag: {(clean > 0).mean():.1%}. CPU time: {each_ms:.2f} ms per instance.")
    wide_look(fields, rng)
    lookalikes(solid)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
