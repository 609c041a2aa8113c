import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_softmoe.core.geometry import Grid, group_tiles, placement, plausible_mpp, slide_to_world, world_to_slide


@pytest.mark.parametrize(("width", "columns"), [(1, 1), (512, 2), (513, 2), (514, 3)])
def test_an_overhang_of_under_two_pixels_gets_no_cell(width, columns):
    assert Grid(width, 10, 256).shape == (1, columns)


@given(st.floats(8, 900), st.integers(0, 5000))
def test_cells_tile_without_gap_or_drift(cell_px, column):
    grid = Grid(10**7, 1000, cell_px)
    assert grid.box((0, column)).right == grid.box((0, column + 1)).left
    assert abs(grid.box((0, column)).left - column * cell_px) <= 0.5


def test_a_layer_element_is_centred_on_its_cell():
    place = placement(399.1, 0.5)
    world = np.array([7, 3]) * place["scale"] + place["translate"]
    assert world_to_slide(world, 0.5) == pytest.approx([3.5 * 399.1, 7.5 * 399.1])
    assert slide_to_world([0.5, 10.5], 2).tolist() == [20, 0]


@pytest.mark.parametrize(
    ("stated", "mpp"), [("0,2520", 0.252), (264.58, None), (352.78, None), (None, None), ("nan", None)]
)
def test_only_a_microscopes_resolution_is_believed(stated, mpp):
    assert plausible_mpp(stated) == mpp


def test_bags_are_eight_by_eight():
    assert [len(bag) for bag in group_tiles(np.ones((9, 16), bool))] == [64, 64, 8, 8]
