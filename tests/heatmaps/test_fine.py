from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis.extra.numpy import arrays
from made.heatmaps import POINT, fine_heatmap_of, heatmap_of
from scipy.special import expit

from napari_softmoe import SoftMoEError, open_heatmap, save_heatmap
from napari_softmoe.core.geometry import Grid
from napari_softmoe.heatmaps.lesions import find_lesions
from napari_softmoe.heatmaps.outline import tile_polygons
from napari_softmoe.heatmaps.picture import overlay


def disc(centre=(420, 330), radius=150):
    """A fine map of 25 px pixels whose logit falls through 0 on a circle."""
    y, x = (np.mgrid[:32, :40] + 0.5) * 25
    return expit((radius - np.hypot(x - centre[0], y - centre[1])) / 25)


def test_the_outline_follows_an_edge_to_a_fraction_of_a_pixel():
    heatmap = fine_heatmap_of(disc())
    circle = shapely.Point(420, 330).buffer(150, quad_segs=64)
    assert shapely.hausdorff_distance(heatmap.outline, circle) < 3
    assert heatmap.positive_mm2 == pytest.approx(np.pi * 0.15**2, rel=0.01)
    assert find_lesions(heatmap).area_mm2 == pytest.approx([np.pi * 0.15**2], rel=0.03)


def test_the_outline_stays_on_the_slide_and_off_the_glass():
    fine = np.full((8, 12), 0.99)
    fine[:, :4] = np.nan
    outline = fine_heatmap_of(fine, width=260, operating_point=POINT.model_copy(update={"cutoff": 0.01})).outline
    assert outline.bounds == pytest.approx((100, 0, 260, 200))


@given(arrays(bool, (6, 7)))
def test_without_a_fine_map_the_outline_is_exactly_the_cells(selected):
    grid = Grid(650, 600, 100.0)
    found = tile_polygons(selected, grid)
    assert found.is_valid
    assert found.symmetric_difference(shapely.union_all(shapely.box(*grid.corners(np.argwhere(selected)).T))).area == 0


@given(arrays(np.uint8, (8, 8)))
def test_any_fine_map_gives_a_valid_outline_around_just_the_pixels_over_the_cutoff(levels):
    fine = np.choose(levels % 5, [np.nan, 0, 0.3, 0.5, 1])
    outline = fine_heatmap_of(fine).outline
    y, x = (np.mgrid[:8, :8] + 0.5) * 25
    assert outline.is_valid
    assert (shapely.contains_xy(outline, x, y) == (fine >= 0.5)).all()


def test_the_fine_map_is_stored_hashed_and_missed_when_damaged(tmp_path):
    heatmap = fine_heatmap_of(disc())
    save_heatmap(heatmap, str(tmp_path / "a.ome.zarr"))
    again = open_heatmap(tmp_path / "a.ome.zarr")
    assert (again.info.fine_px, again.content_hash) == (25, heatmap.content_hash)
    assert replace(heatmap, fine=heatmap.fine[::-1]).content_hash != heatmap.content_hash
    (tmp_path / "a.ome.zarr/fine/0/0/0").unlink()
    with pytest.raises(SoftMoEError, match="damaged array 'fine/0'"):
        open_heatmap(tmp_path / "a.ome.zarr")


def test_the_picture_paints_the_fine_map_and_not_its_cells():
    fine = np.zeros((8, 8))
    fine[:, :2] = 1
    picture = np.asarray(overlay(fine_heatmap_of(fine), np.full((200, 200, 3), 255, np.uint8), 1, 200))
    assert picture[100, 25, 2] < 150 and picture[100, 75].min() == 255


def test_malignant_beside_an_empty_outline_is_explained():
    point = POINT.model_copy(update={"cutoff": 0.9, "threshold": 0.6})
    heatmap = heatmap_of([[0.7, 0.7, 0.7]], operating_point=point)
    assert heatmap.outline.is_empty
    assert heatmap.verdict.label == "malignant" and "nothing is outlined" in str(heatmap.verdict)
    assert not heatmap_of([[0.95, 0.7, 0.7]], operating_point=point).verdict.reason


def test_packaged_numbers_and_another_stain_give_no_verdict():
    point = POINT.model_copy(update={"uncalibrated": True})
    assert heatmap_of([[0.1]], operating_point=point).verdict.label == "none"
    verdict = heatmap_of([[0.1]], stain_warning="this is an immunostain.").verdict
    assert (verdict.label, verdict.reason) == ("none", "this is an immunostain.")
