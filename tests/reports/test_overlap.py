from itertools import product

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from made.heatmaps import fine_heatmap_of, heatmap_of

from napari_softmoe import save_heatmap
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of, repaired
from napari_softmoe.reports.statistics.overlap import measure_overlap, outcome_areas

CELL, WIDTH, HEIGHT, FINE = 10.5, 30, 21, 20


def on_the_slide_or_empty(area):
    return area if (area & shapely.box(0, 0, WIDTH, HEIGHT)).area else shapely.MultiPolygon()


POINTS = st.tuples(st.integers(-5, 35), st.integers(-5, 26))
AREAS = st.lists(POINTS, min_size=3, max_size=6).map(repaired).map(on_the_slide_or_empty)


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


@pytest.mark.parametrize("make", [heatmap_of, fine_heatmap_of])
def test_block_by_block_equals_one_overlay_of_the_outline(make):
    values = np.random.default_rng(0).random((40, 44))
    values[:8, :8] = np.nan
    heatmap = make(values)
    side = heatmap.finest_px
    ring = shapely.Point(20 * side, 20 * side).buffer(19 * side) - shapely.box(*np.array([30, 9, 35, 22.5]) * side)
    scored = shapely.box(0, 0, 44 * side, 40 * side) - shapely.box(0, 0, 8 * side, 8 * side)
    outline = heatmap.outline & scored
    expected = [area.area for area in (outline & ring, outline - ring, (ring & scored) - outline, ring - scored)]
    found = measure_overlap(heatmap, drawn(tumor=ring))
    assert [area * 1e6 for area in list(vars(found).values())[:4]] == pytest.approx(expected)
    assert [area.area for area in outcome_areas(heatmap, drawn(tumor=ring))] == pytest.approx(expected[:3])
    assert (found.lesions, found.lesions_found) == (1, 1)


def test_a_fine_map_is_measured_by_its_outline_and_not_by_its_tiles():
    values = np.full((8, 8), 0.01)
    values[:2, :2] = 0.99  # a quarter of a tile, whose mean stays under the cutoff
    figures = measure_overlap(fine_heatmap_of(values), drawn(tumor=shapely.box(0, 0, 50, 50))).figures()
    assert (figures["iou"], figures["grid_ceiling_iou"]) == pytest.approx((7 / 8, 1))


def test_regions_off_the_slide_are_refused_and_a_stray_one_is_named(run, tmp_path):
    heatmap, file = tmp_path / "h.ome.zarr", tmp_path / "r.geojson"
    save_heatmap(heatmap_of([[0.9, 0.1]]), heatmap)
    off, on = (Region(areas_of(shapely.box(left, 0, left + 100, 100))) for left in (200, 0))
    write_regions(Regions((off,)), file)
    assert "wholly outside the slide" in run("overlap", heatmap, file, code=1).err
    write_regions(Regions((off, on)), file)
    ran = run("overlap", heatmap, file, "--json")
    assert ran.json["dice"] == 1 and "1 of its 2 regions" in ran.err


@pytest.fixture
def benchmark(tmp_path):
    for slide in "ab":
        write_regions(drawn(tumor=shapely.box(0, 0, 100, 100)), tmp_path / f"b/regions/annotator-1/{slide}.geojson")
    (tmp_path / "b/manifest.csv").touch()
    save_heatmap(heatmap_of([[0.9, 0.1]], model_key="k"), tmp_path / "h/a.ome.zarr")
    return tmp_path / "h", tmp_path / "b"


@pytest.mark.parametrize("other", [{"model_key": "another"}, {"model_key": "k", "quick": True}])
def test_a_benchmark_does_not_pool_two_models(other, benchmark, run):
    save_heatmap(heatmap_of([[0.9, 0.1]], **other), benchmark[0] / "b.ome.zarr")
    ran = run("overlap", *benchmark, "--json", code=1)
    assert "cannot be pooled" in ran.err and not ran.out


@pytest.mark.parametrize("cause", ["not fully scored", "corrected by hand"])
def test_a_benchmark_leaves_out_partial_and_taught_heatmaps(cause, benchmark, run):
    partial = cause == "not fully scored"
    heatmap = heatmap_of([[0.9, np.nan]], model_key="k", origin="model" if partial else "taught")
    heatmap.status[0, 1] = 0 if partial else 1
    save_heatmap(heatmap, benchmark[0] / "b.ome.zarr")
    ran = run("overlap", *benchmark, "--json", code=1)
    assert ran.json["annotator-1"]["slides"] == 1 and cause in ran.err
    assert cause in run("overlap", benchmark[0] / "b.ome.zarr", benchmark[1] / "regions/annotator-1/b.geojson").err


def test_the_first_part_of_an_outline_can_be_a_false_alarm_too():
    found = measure_overlap(heatmap_of([[0.9, 0.1, 0.9, 0.1, 0.9]]), drawn(tumor=shapely.box(200, 0, 300, 100)))
    assert found.figures()["false_alarms"] == 2
