"""Frozen sections: glass that darkens around the tissue, and nuclei as dark as ink."""

import numpy as np
import pytest
from made.frozen import Look, varied
from made.scanners import shrunk
from PIL import Image

from napari_softmoe import open_slide
from napari_softmoe.core.geometry import Grid
from napari_softmoe.scoring.quality import quality_flags
from napari_softmoe.slides.tissue import tissue_in

MPP = 1.12
LOOKS = {
    "as it is": None,
    "dim glass, wide halo, dark": Look("dim", 1, 2, 1.4),
    "bright glass, steep halo, light": Look("bright", 1, 1, 0.7),
}


@pytest.fixture(scope="module")
def stand_in(data):
    """Without some of the far glass, which only costs time."""
    return open_slide(data / "awkward/slides/frozen_stand_in.tif").read(1200, 400, 3600, 3400)


@pytest.mark.parametrize("look", LOOKS)
def test_the_area_is_right_and_little_is_flagged(look, stand_in):
    pixels = varied(stand_in, MPP, LOOKS[look]) if LOOKS[look] else stand_in
    mask, warning = tissue_in(shrunk(pixels, 4), 4 * MPP)
    assert mask.sum() * (4 * MPP / 1000) ** 2 == pytest.approx(5.5, rel=0.1)
    assert warning is None
    for side_um in (199, 398):
        grid = Grid(3600, 3400, side_um / MPP)
        cells = np.argwhere(grid.mean_of(mask, 4) > 0.03)
        tiles = (Image.fromarray(pixels[grid.box(cell).slices()]).resize((224, 224)) for cell in cells)
        flagged = np.mean([quality_flags(np.asarray(tile), side_um, MPP) > 0 for tile in tiles])
        assert flagged < 0.05 if LOOKS[look] else flagged == 0


def test_in_the_halo_fat_and_a_fragment_stay_in_and_marker_stays_out(stand_in):
    light = shrunk(stand_in, 4).astype(float)
    fat, fragment, marker = np.s_[300:420, 0:50], np.s_[30:44, 400:414], np.s_[770:820, 200:600]
    y, x = np.mgrid[:120, :50]
    light[fat][(y % 16 == 0) | (x % 16 == 0)] *= (0.96, 0.86, 0.94)
    light[fragment] = light[400:414, 400:414]
    light[marker] *= (0.2, 0.4, 0.85)
    mask, _ = tissue_in(light.astype(np.uint8), 4 * MPP)
    assert mask[fat].mean() > 0.8 and mask[fragment].mean() > 0.9
    assert mask[marker].mean() < 0.01


def test_a_clump_of_nuclei_is_no_marker():
    assert not quality_flags(np.full((224, 224, 3), (29, 35, 89), np.uint8), 199, 0.5) & 8
