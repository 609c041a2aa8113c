from dataclasses import replace

import numpy as np
import pytest
import zarr
from made.heatmaps import heatmap_of

from napari_softmoe import SoftMoEError, open_heatmap, save_heatmap
from napari_softmoe.heatmaps.classes import NO_CLASS, TileClasses

NAMES = ("Grade 3", "Benign", "Grade 4")
PROBABILITY = np.float32([[[0.7, 0.1, 0.2], [0.3, 0.4, 0.3]], [[np.nan] * 3, [0.0, 0.1, 0.9]]])
CLASSES = TileClasses(NAMES, ("Grade 3", "Grade 4"), PROBABILITY)
PLAIN = heatmap_of([[0.9, 0.6], [np.nan, 0.9]])
HEATMAP = replace(PLAIN, classes=CLASSES)


@pytest.fixture
def stored(tmp_path):
    save_heatmap(HEATMAP, path := tmp_path / "a.ome.zarr")
    return path


def test_each_scored_tile_has_a_leading_class():
    assert CLASSES.leading.tolist() == [[0, 1], [NO_CLASS, 2]]


def test_classes_come_back_from_the_disk(stored):
    classes = open_heatmap(stored).classes
    assert classes.names == NAMES
    assert classes.tumour == ("Grade 3", "Grade 4")
    np.testing.assert_array_equal(classes.probability, PROBABILITY, strict=True)


def test_other_programs_find_each_class_as_a_channel(stored):
    group = zarr.open_group(stored / "classes", mode="r", zarr_format=2)
    assert [axis["name"] for axis in group.attrs["multiscales"][0]["axes"]] == ["c", "y", "x"]
    np.testing.assert_array_equal(group["0"][1], PROBABILITY[..., 1])


def test_a_heatmap_without_classes_replaces_one_with_them(stored):
    save_heatmap(PLAIN, stored)
    assert open_heatmap(stored).classes is None


def test_a_lost_class_is_noticed(stored):
    (stored / "classes/0/2/0/0").unlink()
    with pytest.raises(SoftMoEError, match="damaged"):
        open_heatmap(stored)


def test_an_unreadable_tile_has_no_class():
    heatmap = HEATMAP.with_unreadable(np.array([[True, False], [False, False]]))
    assert heatmap.classes.leading.tolist() == [[NO_CLASS, 1], [NO_CLASS, 2]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"names": ("a", "a", "b")}, "different names"),
        ({"tumour": ("Grade 5",)}, "do not include 'Grade 5'"),
        ({"probability": PROBABILITY[..., :2]}, "shape"),
        ({"probability": PROBABILITY[:1]}, "do not fit its tiles"),
    ],
)
def test_classes_that_do_not_fit_are_refused(change, cause, tmp_path):
    with pytest.raises(SoftMoEError, match=cause):
        save_heatmap(replace(PLAIN, classes=replace(CLASSES, **change)), tmp_path / "a.ome.zarr")
