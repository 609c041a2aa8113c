"""Other programs' feature files: where their tiles lie, and which of them belong together."""

import json

import h5py
import numpy as np
import pytest
from made.slides import section, write_tiff

from napari_softmoe import SoftMoEError, open_heatmap
from napari_softmoe.interop.features import open_scene, require_alike
from napari_softmoe.slides.address import SlideAddress

BRIEF = """
extends = "feature-camel2"
features = { hidden = 16 }
training = { steps = 100, learning_rate = 0.01, validate_every = 50, average_steps = 5 }
"""


def features(path, corners, extractor=None, **about):
    with h5py.File(path, "w") as file:
        file.update(coords=corners, features=np.ones((len(corners), 8)))
        file["coords"].attrs.update(about)
        if extractor:
            file.attrs["extractor"] = extractor
    return path


@pytest.fixture
def slide(tmp_path):
    """Tissue in the top row of 4 x 4 tiles of 256 µm."""
    return SlideAddress(write_tiff(tmp_path / "s.tif", section(512, 512, (0, 0, 512, 128))))


def test_stamp_1s_tiles_land_on_the_tumour(data, run, tmp_path):
    folder = data / "awkward/others/stamp1"
    run("init", tmp_path, "--table", folder / "labels.csv", "--slides", folder / "slides")
    (tmp_path / "r.toml").write_text(BRIEF)
    run("train", tmp_path, "--features", folder / "features", "--name", "m", "--recipe", tmp_path / "r.toml")
    run("score", tmp_path, "--model", "m")
    heatmap = open_heatmap(tmp_path / "heatmaps/m/s7.ome.zarr")
    assert heatmap.info.cell_px == pytest.approx(512)
    assert heatmap.outline.bounds == pytest.approx((1024, 1024, 2048, 2048))


@pytest.mark.parametrize("step", [1, -1], ids=["from the slide", "from its cache"])
def test_stamp_1_writes_x_and_y_in_either_order(step, slide, tmp_path):
    path = features(tmp_path / "s.h5", [(x, 0)[::step] for x in (0, 224, 448, 672)], "STAMP-extract-1.1.1_uni")
    assert open_scene(path, slide).corners_px().round().tolist() == [[0, 0], [128, 0], [256, 0], [384, 0]]


def test_stamp_1_keeps_another_tile_size_beside_its_files(slide, tmp_path):
    (tmp_path / "info.json").write_text(json.dumps({"microns": 128, "patch_size": 224}))
    path = features(tmp_path / "s.h5", [(0, 0), (224, 0)], "STAMP-extract-1.1.1_uni")
    assert open_scene(path, slide).tile_um == pytest.approx(128)


@pytest.mark.parametrize(
    ("corners", "about", "cause"),
    [
        ([(0, 0), (1, 0), (2, 0)], {}, "not pixels"),
        ([(0, 0), (512, 0), (1024, 0)], {}, "outside its slide"),
        ([(0, 0), (128, 0)], {"level0_width": 9000, "level0_height": 512}, "slide of 9000 x 512"),
    ],
)
def test_tiles_that_do_not_fit_their_slide_are_refused(corners, about, cause, slide, tmp_path):
    with pytest.raises(SoftMoEError, match=cause):
        open_scene(features(tmp_path / "s.h5", corners, **about), slide).corners_px()


def trident(folder, mpp, side_px=512):
    path = features(folder / f"{mpp}.h5", [(0, 0)], patch_size_level0=side_px, level0_magnification=40)
    return open_scene(path, mpp=mpp)


@pytest.mark.parametrize("mpps", [(0.252, 0.2265), (0.21, 0.29), (0.29, 0.21)])
def test_one_trident_command_on_two_scanners_is_one_tile_size(mpps, tmp_path):
    first, second = (trident(tmp_path, mpp) for mpp in mpps)
    assert second.has_tiles_of(first.tile_um)


@pytest.mark.parametrize("side_px", [256, 768, 1024])
def test_another_command_is_not(side_px, tmp_path):
    with pytest.raises(SoftMoEError, match="one tile size"):
        require_alike([trident(tmp_path, 0.25, side_px)], 8, "", 128)
