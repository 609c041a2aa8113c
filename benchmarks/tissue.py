"""Measure the tissue finder and the flags' false alarms on the frozen stand-in and on the whole atlas.

    python benchmarks/tissue.py

Atlas slides have no masks and some real artefacts, so every flag on them counts as a false alarm.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from napari_softmoe import open_slide
from napari_softmoe.core.geometry import Grid
from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.scoring.quality import quality_flags
from napari_softmoe.slides.tissue import find_tissue

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
TILE_UM = 199
sys.path.append(str(ROOT / "tests"))

from made.frozen import FAR_GLASS, Look, varied  # noqa: E402
from made.slides import write_tiff  # noqa: E402


def flags_of(slide, tissue, side_um):
    grid = Grid(slide.width, slide.height, side_um / slide.mpp)
    flags = []
    for cell in np.argwhere(tissue.tiles(grid)):
        tile = Image.fromarray(slide.read_level(0, grid.box(cell))).resize((224, 224), Image.Resampling.BILINEAR)
        flags.append(quality_flags(np.asarray(tile), side_um, slide.mpp))
    return np.array(flags)


def frozen_row(name, path):
    with open_slide(path) as slide:
        tissue = find_tissue(slide, slide.mpp)
        mask_mm2 = tissue.mask.sum() * (tissue.pixel_px * slide.mpp / 1000) ** 2
        close, wide = (flags_of(slide, tissue, side_um) for side_um in (TILE_UM, 2 * TILE_UM))
    tiles_mm2 = len(close) * (TILE_UM / 1000) ** 2
    print(f"| {name} | {mask_mm2:.2f} | {tiles_mm2:.2f} | {(close > 0).mean():.1%} | {(wide > 0).mean():.1%} |")


def frozen() -> None:
    print("| Stand-in (5.5 mm²) | Mask, mm² | Its tiles, mm² | Flagged | Flagged, 0.4 mm |\n|---|---|---|---|---|")
    path = DATA / "awkward" / "slides" / "frozen_stand_in.tif"
    frozen_row("As it is", path)
    with open_slide(path) as slide, tempfile.TemporaryDirectory() as work:
        pixels = slide.read(0, 0, slide.width, slide.height)
        for glass, halo, darkness in itertools.product(FAR_GLASS, ((0.5, 1), (1, 2)), (0.7, 1.4)):
            look = Look(glass, *halo, darkness)
            made = write_tiff(Path(work) / "varied.tif", varied(pixels, slide.mpp, look), slide.mpp, (1, 4))
            frozen_row(look, made)


def atlas() -> None:
    close, wide = {}, {}
    for path in sorted((DATA / "atlas" / "slides").iterdir()):
        with open_slide(path) as slide:
            tissue = find_tissue(slide, slide.mpp)
            close[slide.id] = flags_of(slide, tissue, TILE_UM)
            wide[slide.id] = flags_of(slide, tissue, 2 * TILE_UM)
    for side, by_slide in (("0.2 mm", close), ("0.4 mm", wide)):
        flags = np.concatenate(list(by_slide.values()))
        each = ", ".join(f"{Flag.words(flag)} {(flags & flag > 0).mean():.2%}" for flag in Flag)
        shares = sorted(((found > 0).mean(), name) for name, found in by_slide.items())
        worst = ", ".join(f"{name} {share:.1%}" for share, name in shares[:-4:-1])
        print(f"\nAtlas, {len(flags)} tiles of {side}: {(flags > 0).mean():.2%} flagged ({each}). Worst: {worst}.")


if __name__ == "__main__":
    frozen()
    atlas()
