from itertools import product

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from made.heatmaps import heatmap_of

from napari_softmoe import save_heatmap
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of, repaired
from napari_softmoe.reports.overlap import measure_overlap

CELL, WIDTH, HEIGHT, FINE = 10.5, 30, 21, 20
POINTS = st.tuples(st.integers(-5, 35), st.integers(-5, 26))
AREAS = st.lists(POINTS, min_size=3, max_size=6).map(repaired)


def drawn(**areas):
    return Regions(tuple(Region(areas_of(area), kind) for kind, area in areas.items() if not area.is_empty))


@given(st.lists(st.sampled_from([0.1, 0.5, 0.9, np.nan]), min_size=6, max_size=6), AREAS, AREAS, AREAS)
def test_areas_match_a_brute_force_raster(values, tumor, ignore, reviewed):
    heatmap = heatmap_of(np.reshape(values, (2, 3)), CELL, width=WIDTH, height=HEIGHT, mpp=1000)
    y, x = (np.indices((HEIGHT * FINE, WIDTH * FINE)) + np.array([0.47, 0.53])[:, None, None]) / FINE
    cell = (y // CELL * 3 + x // CELL).astype(int)
    probability, truth = np.array(values)[cell], shapely.contains_xy(tumor, x, y)
    counts = (shapely.contains_xy(reviewed, x, y) | reviewed.is_empty) & ~shapely.contains_xy(ignore, x, y)
    parts = [truth & (probability >= 0.5), ~truth & (probability >= 0.5), truth & (probability < 0.5)]
    expected = [(part & counts).sum() / FINE**2 for part in (*parts, truth & np.isnan(probability))]
    found = measure_overlap(heatmap, drawn(tumor=tumor, ignore=ignore, reviewed=reviewed))
    assert list(vars(found).values())[:4] == pytest.approx(expected, abs=1)
    if expected[0] + expected[2] > 30:
        counts &= ~np.isnan(probability)
        every = (np.array(chosen)[cell[counts]] for chosen in product([False, True], repeat=6))
        best = max((one & truth[counts]).sum() / (one | truth[counts]).sum() for one in every)
        assert found.figures()["grid_ceiling_iou"] == pytest.approx(best, abs=0.02)


def test_empty_against_empty_is_undefined():
    figures = measure_overlap(heatmap_of([[0.1]]), Regions()).figures()
    assert [figures[name] for name in ("dice", "iou", "recall", "precision")] == [None] * 4


def test_the_command_counts_lesions_and_false_alarms(run, tmp_path):
    save_heatmap(heatmap_of([[0.9, 0.1, 0.1, 0.1, 0.9]]), tmp_path / "h.ome.zarr")
    write_regions(drawn(tumor=shapely.box(0, 0, 50, 100) | shapely.box(200, 0, 300, 100)), tmp_path / "r.geojson")
    found = run("overlap", tmp_path / "h.ome.zarr", tmp_path / "r.geojson", "--json").json
    figures = [found[name] for name in ("dice", "iou", "recall", "precision", "grid_ceiling_iou")]
    assert figures == pytest.approx([2 / 7, 1 / 6, 1 / 3, 1 / 4, 3 / 4])
    assert (found["lesions"], found["lesions_found"], found["false_alarms"]) == (2, 1, 1)
