"""A half-copied slide is never benign, and a slide that leaves out glass is as good as a whole one."""

import shutil

import numpy as np
import pytest
import tifffile
import zarr
from made.labs import write_model
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import score_slide

PIXELS = section(512, 512, (40, 40, 340, 470), (96, 352, 224, 448))
"""The lesion is in the lower half, and the last column of 128 px is glass."""


@pytest.fixture
def score(tmp_path):
    model = write_model(tmp_path / "toy")
    return lambda path: score_slide(path, model, mpp=2.0, exact=True)


def chunked_zarr(path, steps):
    datasets = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, 2 * s, 2 * s]}]}
        for n, s in enumerate(steps)
    ]
    axes = [{"name": "c", "type": "channel"}, *({"name": a, "type": "space", "unit": "micrometer"} for a in "yx")]
    root = zarr.create_group(path, zarr_format=2, attributes={"multiscales": [{"axes": axes, "datasets": datasets}]})
    for number, step in enumerate(steps):
        level = np.asarray(Image.fromarray(PIXELS).reduce(step)).transpose(2, 0, 1)
        root.create_array(
            str(number),
            data=level,
            chunks=(3, 128 // step, 128 // step),
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
    return path


def zero_from(path, share):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        start, end = page.dataoffsets[0], page.dataoffsets[-1] + page.databytecounts[-1]
    cut = start + int(share * (end - start))
    with path.open("rb+") as stream:
        stream.seek(cut)
        stream.write(bytes(end - cut))
    return path


def assert_unreadable(heatmap):
    assert heatmap.verdict.label == "none"
    assert "could not be read" in heatmap.verdict.reason


@pytest.mark.parametrize(("steps", "damaged"), [((1,), "0"), ((1, 4), "0"), ((1, 4), "01")])
def test_missing_chunks_of_tissue_are_unreadable(steps, damaged, score, tmp_path):
    path = chunked_zarr(tmp_path / "a.ome.zarr", steps)
    assert score(path).verdict.label == "malignant"
    for level in damaged:
        for row in "23":
            shutil.rmtree(path / level / "0" / row)
    assert_unreadable(score(path))


def test_tissue_that_only_the_coarse_level_has_lost_is_not_taken_for_glass(score, tmp_path):
    path = chunked_zarr(tmp_path / "a.ome.zarr", (1, 4))
    shutil.rmtree(path / "1" / "0")
    assert_unreadable(score(path))


@pytest.mark.parametrize("layout", [{"tile": (128, 128)}, {"rowsperstrip": 16}, {"rowsperstrip": 512}])
def test_a_zeroed_tail_of_an_uncompressed_tiff_is_unreadable(layout, score, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **layout)
    assert_unreadable(score(zero_from(tmp_path / "a.tif", 0.55)))


def test_a_level_that_is_black_where_another_shows_tissue_is_unreadable(score, tmp_path):
    black = PIXELS.copy()
    black[256:] = 0
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(black, tile=(128, 128), compression="zlib", metadata=None)
        tiff.write(PIXELS[::4, ::4], tile=(128, 128), compression="zlib", subfiletype=1, metadata=None)
    assert_unreadable(score(tmp_path / "a.tif"))


def sparse_tiff(path, pixels, left_out):
    tiles = (
        None if left_out(x, y) else pixels[y : y + 128, x : x + 128]
        for y in range(0, 512, 128)
        for x in range(0, 512, 128)
    )
    tifffile.imwrite(path, tiles, shape=pixels.shape, dtype=np.uint8, tile=(128, 128), compression="zlib")
    return path


def test_tiles_that_are_left_out_across_tissue_are_unreadable(score, tmp_path):
    assert_unreadable(score(sparse_tiff(tmp_path / "a.tif", PIXELS, lambda x, y: y >= 256)))


def test_gaps_in_glass_stay_glass_even_right_beside_tissue(score, tmp_path):
    benign = section(512, 512, (40, 40, 382, 470))
    whole = score(write_tiff(tmp_path / "whole.tif", benign))
    sparse = score(sparse_tiff(tmp_path / "a.tif", benign, lambda x, y: x >= 384))
    assert sparse.verdict.label == "benign"
    np.testing.assert_array_equal(sparse.status, whole.status)


def test_missing_chunks_of_glass_stay_glass(score, tmp_path):
    path = chunked_zarr(tmp_path / "a.ome.zarr", (1, 4))
    whole = score(path)
    for row in "0123":
        (path / "0" / "0" / row / "3").unlink()
    np.testing.assert_array_equal(score(path).status, whole.status)


def test_training_and_features_refuse_a_half_copied_slide(small_lab, run):
    zero_from(small_lab.slide("011"), 0.3)
    assert "missing from the file" in run("calibrate", small_lab.folder, "--model=first", "--name=here", code=1).err
    features = ("features", small_lab.slide("011"), "--model", small_lab.folder / "models/first", "--exact")
    assert "missing from the file" in run(*features, "--out", small_lab.root / "f", code=1).err
