"""A fold is flagged, and tissue that is dark by itself is not."""

import numpy as np
import pytest
from scipy import ndimage

from napari_softmoe import open_slide
from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.scoring.quality import quality_flags

Y, X = np.mgrid[:256, :256]
BAND = abs(X + 0.4 * Y - 180 - 8 * np.sin(Y / 35)) < 35


@pytest.fixture(scope="module")
def tile(data):
    """Even, pink tissue of a real frozen section, thinned."""
    pixels = open_slide(data / "slides" / "TCGA-CR-7395-01A-01-TS1.svs").read(2800, 1500, 256, 256)
    return (pixels / 255) ** 0.6


def is_flagged(light):
    return Flag.FOLD in quality_flags((light * 255).astype(np.uint8), 199, 0.778)


def test_three_layers_of_the_same_tissue_are_a_fold(tile):
    assert not is_flagged(tile)
    assert is_flagged(np.where(BAND[..., None], tile**3.3, tile))


@pytest.mark.parametrize("colour", [(29, 35, 89), (235, 20, 120)], ids=["nuclei", "collagen"])
def test_a_band_of_another_stain_is_none(colour, tile):
    assert not is_flagged(np.where(BAND[..., None], np.divide(colour, 255), tile))


def test_nor_are_dark_clumps_of_the_same(tile):
    clumps = [
        ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(256, 256)), 14) > 0 for seed in range(20)
    ]
    assert sum(is_flagged(np.where(dark[..., None], tile**3.3, tile)) for dark in clumps) <= 1
