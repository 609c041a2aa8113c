"""Shapes of known size, on a drawn section, through the commands that a user has."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from made.heatmaps import fine_heatmap_of, heatmap_of
from made.slides import GLASS, section, write_tiff
from shapely import affinity

import napari_softmoe as softmoe
from napari_softmoe.heatmaps.cases import CaseSummary, SlideSummary
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.lesions import find_hotspots, find_lesions
from napari_softmoe.heatmaps.measures import size_class
from napari_softmoe.heatmaps.picture import DIAMETER_RGB, TO_EDGE_RGB, overlay, with_caption
from napari_softmoe.heatmaps.verdict import Verdict
from napari_softmoe.interop.qupath.objects import export_heatmap
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.slides.tissue import Tissue

PATCH_MM = 0.025
# In µm. A lumen lies 0.1 mm from the disc, and a tear from the bottom edge ends 0.1 mm from the ellipse.
SIZE_UM = 3200, 2400
LUMEN = shapely.Point(1700, 900).buffer(200, 64)
TEAR = shapely.box(2140, 1700, 2260, 2200)
TISSUE = shapely.box(200, 200, 3000, 2200) - LUMEN - TEAR
DISC = shapely.Point(1000, 900).buffer(400, 64)
ELLIPSE = affinity.scale(shapely.Point(2200, 1450).buffer(150, 64), 2, 1)
KNOWN = [(np.pi * 0.4**2, 0.8, 0.3), (np.pi * 0.3 * 0.15, 0.6, 0.5)]


def inside(shape, pixel_um):
    x, y = (np.arange(pixel_um / 2, side, pixel_um) for side in SIZE_UM)
    return shapely.contains_xy(shape, x[None], y[:, None])


def drawn_slide(folder, mpp):
    on_tissue = inside(TISSUE, mpp)
    pixels = np.where(on_tissue[..., None], section(*on_tissue.shape[::-1]), np.uint8(GLASS))
    return softmoe.open_slide(write_tiff(folder / "s.tif", pixels, mpp))


def lit(shape, slide):
    return fine_heatmap_of(np.where(inside(shape, 25), 0.9, 0.1), 8, 200 / slide.mpp, slide)


def region_file(path, mpp, **shapes):
    regions = [Region(areas_of(affinity.scale(one, 1 / mpp, 1 / mpp, origin=(0, 0))), k) for k, one in shapes.items()]
    write_regions(Regions(tuple(regions)), path)
    return path


def with_tissue(values, mask, pixel_px=10):
    return replace(heatmap_of(values), tissue=Tissue(np.asarray(mask, bool), pixel_px))


def bar_below_an_edge():
    values = np.full((9, 9), 0.1)
    values[2, 3:6] = 0.9
    mask = np.ones((90, 90))
    mask[:5] = 0
    return with_tissue(values, mask)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return drawn_slide(tmp_path_factory.mktemp("slide"), 4.0)


@pytest.mark.parametrize("mpp", [1.0, 2.0, 4.0])
def test_a_heatmap_and_a_drawing_match_known_shapes_within_a_patch(mpp, run, tmp_path):
    slide = drawn_slide(tmp_path, mpp)
    softmoe.save_heatmap(lit(DISC | ELLIPSE, slide), tmp_path / "s.ome.zarr")
    for outline in (tmp_path / "s.ome.zarr", region_file(tmp_path / "s.geojson", mpp, tumor=DISC | ELLIPSE)):
        found = run("measure", outline, "--slide", slide.path, "--json").json
        assert found["tissue_mm2"] == pytest.approx(TISSUE.area / 1e6, rel=0.01)
        assert found["tumour_share"] == pytest.approx((DISC | ELLIPSE).area / TISSUE.area, rel=0.02)
        for lesion, (area, diameter, to_edge) in zip(found["lesions"], KNOWN, strict=True):
            assert lesion["area_mm2"] == pytest.approx(area, rel=0.03)
            assert lesion["diameter_mm"] == pytest.approx(diameter, abs=PATCH_MM)
            assert lesion["to_edge_mm"] == pytest.approx(to_edge, abs=PATCH_MM)


def test_the_distance_is_to_the_marked_margin(slide, tmp_path):
    left = region_file(tmp_path / "left.geojson", slide.mpp, tumor=shapely.box(100, 300, 300, 2100))
    found = softmoe.measure_tumour(lit(DISC | ELLIPSE, slide), slide, margin=left)
    assert [lesion["to_edge_mm"] for lesion in found["lesions"]] == pytest.approx([0.4, 1.7], abs=PATCH_MM)
    assert "from the margin" in found["summary"]


def test_a_margin_that_misses_the_edge_is_refused(slide, tmp_path):
    lumen = region_file(tmp_path / "lumen.geojson", slide.mpp, tumor=LUMEN.buffer(50))
    with pytest.raises(softmoe.SoftMoEError, match="covers none of the section's outer edge"):
        softmoe.measure_tumour(lit(DISC, slide), slide, margin=lumen)


def test_glass_and_what_is_ignored_count_in_no_area(slide, tmp_path):
    shapes = {"tumor": shapely.box(0, 400, 700, 1400), "ignore": shapely.box(0, 400, 700, 900)}
    with pytest.warns(UserWarning, match="where no tissue was found"):
        found = softmoe.measure_tumour(region_file(tmp_path / "s.geojson", slide.mpp, **shapes), slide.path)
    assert found["tumour_mm2"] == pytest.approx(0.25, rel=0.02)
    assert found["lesions"][0]["to_edge_mm"] == 0
    assert "It lies at the edge." in found["summary"]


@pytest.mark.parametrize(("gap_px", "to_edge_mm"), [(20, 0.9), (50, 0.1)])
def test_a_narrow_gap_is_a_tear_and_a_wide_one_parts_two_sections(gap_px, to_edge_mm):
    mask = np.zeros((230, 400))
    mask[10:220, 10:390] = 1
    mask[:, 160 : 160 + gap_px] = 0
    values = np.full((23, 40), 0.1)
    values[10:13, 12:15] = 0.9
    # The edge reaches a little way into the mouth of so wide a tear.
    assert with_tissue(values, mask).measures.lesions()[0].to_edge_mm == pytest.approx(to_edge_mm, abs=0.035)


def test_specks_beside_the_section_do_not_move_its_edge():
    mask = np.zeros((200, 200))
    mask[50:190, 10:190] = 1
    mask[30:33, 10:190] = np.arange(180) % 10 < 3
    values = np.full((20, 20), 0.1)
    values[6, 10] = 0.9
    assert with_tissue(values, mask).measures.lesions()[0].to_edge_mm == pytest.approx(0.1, abs=0.002)


def test_where_the_scan_ends_the_distance_is_not_called_the_edges():
    values = np.full((9, 9), 0.1)
    values[2, 4] = 0.9
    findings = Findings.of(with_tissue(values, np.ones((90, 90))))
    assert findings.edge_sentence == "It lies 0.2\xa0mm from the end of the scan."


def test_the_sentence_the_labels_and_the_verdict_tell_of_the_same_lesions():
    heatmap = with_tissue([[0.6, 0.1, 0.1, 0.9], [0.1, 0.1, 0.1, 0.7], [0.8, 0.1, 0.1, 0.1]], np.ones((30, 40)))
    heatmap.tissue.mask[20:, :12] = False
    assert Findings.of(heatmap).sentence == (
        "Two suspicious areas, 0.03\xa0mm² in all (28% of the tissue). The largest is 0.22\xa0mm across."
    )
    assert heatmap.outlined == "2 areas, 0.03 mm² in all"
    assert find_lesions(heatmap).labels.tolist() == [[2, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 0]]


def test_an_empty_or_unfinished_outline_clears_nothing():
    heatmap = with_tissue([[0.002, np.nan]], np.ones((10, 20)))
    findings = Findings.of(replace(heatmap, status=np.array([[2, 0]], np.uint8)))
    assert findings.sentence.endswith("That does not rule out cancer.")
    assert findings.cautions == ["Part of the tissue is not scored yet, so there may be more."]
    assert find_hotspots(heatmap) == []


def test_a_nodes_class_is_given_on_request_and_by_the_longest_deposit(slide):
    thin = shapely.box(400, 1900, 2000, 1950) | shapely.box(1950, 300, 2000, 1950)
    heatmap = lit(DISC | thin, slide)
    assert "node_class" not in softmoe.measure_tumour(heatmap, slide)
    assert softmoe.measure_tumour(heatmap, slide, node=True)["node_class"] == "a macrometastasis"
    assert [size_class(mm)[:7] for mm in (0.2, 0.21, 2, 2.01)] == ["isolate", "a micro", "a micro", "a macro"]


def test_scoring_records_the_tissue_without_its_glass(toy, run, tmp_path):
    path = write_tiff(tmp_path / "s.tif", section(640, 512, (40, 40, 600, 470), (320, 160, 448, 288)))
    run("score", path, "--model", toy.folder, "--out", tmp_path / "out")
    (row,) = csv.DictReader((tmp_path / "out" / "scores.csv").read_text(encoding="utf-8-sig").splitlines())
    found = run("measure", tmp_path / "out" / "s.ome.zarr", "--json").json
    assert float(row["tissue_mm2"]) == pytest.approx(1.12 * 0.86, rel=0.015)
    assert float(row["tumour_share"]) == pytest.approx(found["tumour_mm2"] / (1.12 * 0.86), rel=0.015)
    assert float(row["largest_lesion_mm"]) == pytest.approx(found["lesions"][0]["diameter_mm"], abs=1e-4)
    assert "suspicious area" in run("measure", tmp_path / "out" / "s.ome.zarr").out


def test_qupath_gets_the_measures_and_their_lines(tmp_path):
    export_heatmap(bar_below_an_edge(), tmp_path / "s.geojson")
    features = json.loads((tmp_path / "s.geojson").read_text(encoding="utf-8"))["features"]
    named = {one["properties"].get("name"): one for one in features}
    assert named["Lesion 1"]["properties"]["measurements"]["To edge mm"] == pytest.approx(0.15, abs=0.001)
    assert named["Lesion 1"]["properties"]["measurements"]["Diameter mm"] == pytest.approx(0.1**0.5)
    assert shapely.geometry.shape(named["To edge, lesion 1"]["geometry"]).bounds[1::2] == pytest.approx(
        (50, 200), abs=1
    )


def test_another_slide_or_none_is_refused(slide, run, tmp_path):
    softmoe.save_heatmap(lit(DISC, slide), tmp_path / "s.ome.zarr")
    other = write_tiff(tmp_path / "other.tif", section(64, 64))
    assert "is not the slide" in run("measure", tmp_path / "s.ome.zarr", "--slide", other, code=1).err
    assert "--slide" in run("measure", tmp_path / "s.ome.zarr", code=2).err


def test_the_picture_draws_the_diameter_and_the_way_to_the_edge():
    heatmap = bar_below_an_edge()
    picture = np.asarray(with_caption(overlay(heatmap, np.full((90, 90, 3), 200, np.uint8), 10, 900), heatmap))[:900]
    rows = [np.flatnonzero((picture == colour).all(-1).any(1))[[0, -1]] for colour in (DIAMETER_RGB, TO_EDGE_RGB)]
    np.testing.assert_allclose(rows, [[200, 300], [50, 200]], atol=8)


def test_a_case_is_benign_only_if_all_its_slides_are():
    benign = SlideSummary("a", Verdict("benign", 0.2), 1, 0.1, 3.0)
    malignant = SlideSummary("b", Verdict("malignant", 0.9), 1, 0.1, 1.0)
    assert CaseSummary([benign]).verdict == "benign"
    assert CaseSummary([benign, SlideSummary("unscored")]).verdict == "none"
    case = CaseSummary([benign, malignant, SlideSummary("unscored")])
    assert (case.verdict, case.deciding, case.largest) == ("malignant", malignant, benign)
