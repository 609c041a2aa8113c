"""HALO, NDPA and mask images."""

import math
import shutil

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis.extra.numpy import arrays
from made.heatmaps import heatmap_of
from PIL import Image

from napari_softmoe import SoftMoEError, read_regions, save_heatmap
from napari_softmoe.core.raster import pixel_edges, pixel_polygons
from napari_softmoe.regions import masks
from napari_softmoe.regions.masks import read_mask


def placed(regions, width, height):
    return regions.on_slide("s", "f", 1, (0, 0), (width, height))


@pytest.mark.parametrize("name", ["halo.xml", "halo.annotations"])
def test_halo_has_one_tumour(name, data):
    regions = read_regions(data / "awkward/regions" / name)
    assert [(region.kind, region.geometry.area) for region in regions.regions] == [("tumor", 40_000)]


def test_halos_ellipses_rectangles_exclusions_and_rulers(tmp_path):
    def region(kind, negative, *corners):
        vertices = "".join(f'<V X="{x}" Y="{y}"/>' for x, y in corners)
        return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    drawn = region("Ellipse", 0, (0, 0), (200, 100)) + region("Rectangle", 1, (90, 40), (110, 60))
    drawn += region("Ruler", 0, (0, 0), (500, 0), (500, 500))
    layer = f'<Annotation Name="Tumor"><Regions>{drawn}</Regions></Annotation>'
    (tmp_path / "a.annotations").write_text(f"<Annotations>{layer}</Annotations>")
    regions = read_regions(tmp_path / "a.annotations")
    assert (regions.union("tumor").area, regions.skipped) == (pytest.approx(math.pi * 5000 - 400, rel=1e-3), 1)


def write_ndpi(path, centre_nm=(49_900, -24_950)):
    """1000 x 800 px at 0.499 µm, with the tags that say where the image's centre lies on the glass."""
    tags = [(65422 + axis, "i", 1, nm, True) for axis, nm in enumerate(centre_nm)]
    scale = {"resolution": (1e4 / 0.499,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path.with_suffix(".tif"), np.zeros((800, 1000, 3), np.uint8), extratags=tags, **scale)
    return path.with_suffix(".tif")


def test_ndpa_is_placed_from_the_centre_of_the_glass(data, tmp_path):
    regions = read_regions(data / "awkward/regions/x.ndpi.ndpa", slide=write_ndpi(tmp_path / "x"))
    # The image's centre (500, 400) lies 100 px right of the glass's, and 50 px above it.
    assert placed(regions, 1000, 800).union("tumor").bounds == pytest.approx((400, 450, 600, 650), abs=0.01)
    assert placed(regions, 500, 400).union("tumor").bounds == pytest.approx((200, 225, 300, 325), abs=0.01)


def test_ndpa_is_measured_but_never_placed_on_a_guess(data, run, tmp_path):
    file = shutil.copy(data / "awkward/regions/x.ndpi.ndpa", tmp_path)
    facts = run("regions", file, "--json").json
    assert (facts["count"], facts["area_px"], facts["tumor_area_um2"]) == (1, None, pytest.approx(99.8**2))
    save_heatmap(heatmap_of([[0.9]]), tmp_path / "h.ome.zarr")
    assert "NDPI" in run("overlap", tmp_path / "h.ome.zarr", file, code=1).err
    assert "NDPI" in run("regions", file, "--out", tmp_path / "a.geojson", code=1).err
    assert "glass" in run("regions", file, "--slide", write_ndpi(tmp_path / "other", ()), code=1).err


def test_ndpas_circles_pins_and_open_lines(tmp_path):
    line = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in [(0, 0), (9000, 0), (9000, 9000)])
    annotations = [
        '<annotation type="circle"><x>0</x><y>0</y><radius>10000</radius></annotation>',
        '<annotation type="pin"><x>0</x><y>0</y></annotation>',
        f'<annotation type="freehand"><closed>0</closed><pointlist>{line}</pointlist></annotation>',
    ]
    views = "".join(f"<ndpviewstate><title>Tumor</title>{one}</ndpviewstate>" for one in annotations)
    (tmp_path / "a.ndpi.ndpa").write_text(f"<annotations>{views}</annotations>")
    regions = read_regions(tmp_path / "a.ndpi.ndpa")
    assert (regions.area_px, regions.skipped) == (pytest.approx(math.pi * 100, rel=1e-3), 2)


def test_only_the_user_says_what_a_masks_values_mean(data, run):
    file = data / "awkward/regions/mask.png"
    asked = run("regions", file, "--json").json
    assert (asked["area_px"], asked["tumor_area_px"], asked["unmapped"]) == (40_000, 0, ["2"])
    assert run("regions", file, "--json", "--classes", "2=tumor").json["tumor_area_px"] == 40_000


VALUES = np.zeros((30, 40), np.uint8)
VALUES[5:15, 10:30] = 2
VALUES[20:, :5] = 1
COLOURS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)


def with_palette(path):
    image = Image.fromarray(VALUES)
    image.putpalette(COLOURS.tobytes())
    image.save(path)


SAVED = {
    "grey.png": (lambda path: Image.fromarray(VALUES).save(path), "2"),
    "palette.png": (with_palette, "2"),
    "deep.png": (lambda path: Image.fromarray(VALUES.astype(np.uint16) * 1000).save(path), "2000"),
    "bits.png": (lambda path: Image.fromarray(VALUES == 2).save(path), "1"),
    "grey_as_rgb.png": (lambda path: Image.fromarray(VALUES).convert("RGB").save(path), "2"),
    "clear.png": (lambda path: Image.fromarray(np.dstack([COLOURS[VALUES], VALUES * 99])).save(path), "#FF0000"),
    "float.tif": (lambda path: tifffile.imwrite(path, VALUES.astype(np.float32)), "2"),
    "one_plane.tif": (lambda path: tifffile.imwrite(path, VALUES[None]), "2"),
    "planar.tiff": (lambda path: tifffile.imwrite(path, COLOURS[VALUES].transpose(2, 0, 1), photometric=2), "#ff0000"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mask_is_scaled_to_its_slide_however_it_was_saved(name, tmp_path):
    save, tumour = SAVED[name]
    save(tmp_path / name)
    regions = placed(read_regions(tmp_path / name, {tumour: "tumor"}), 640, 480)
    assert regions.union("tumor").equals(shapely.box(160, 80, 480, 240))


def test_a_mask_as_arrays_leaves_unstated_values_unknown(tmp_path):
    Image.fromarray(VALUES).save(tmp_path / "m.png")
    mask = read_mask(tmp_path / "m.png", {"2": "tumor", "1": "benign"})
    assert (mask.where("tumor").sum(), mask.where("other").sum(), mask.pixel_px(400, 300)) == (200, 50, (10, 10))
    with pytest.raises(SoftMoEError, match="not the shape of its slide"):
        mask.pixel_px(300, 400)


def test_a_large_tiled_mask_is_read_coarsely(tmp_path, monkeypatch):
    monkeypatch.setattr(masks, "MAX_MASK_PX", VALUES.size)
    tifffile.imwrite(tmp_path / "m.tif", VALUES.repeat(4, 0).repeat(4, 1), tile=(32, 32))
    np.testing.assert_array_equal(read_mask(tmp_path / "m.tif", {"2": "tumor"}).where("tumor"), VALUES == 2)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.arange(1200, dtype=np.uint16).reshape(30, 40), "different values"),
        (VALUES / 3, "probabilities"),
        (np.stack([VALUES] * 5), "several planes"),
    ],
)
def test_what_is_no_mask_is_named(pixels, cause, tmp_path, run):
    tifffile.imwrite(tmp_path / "m.tif", pixels)
    assert cause in run("regions", tmp_path / "m.tif", code=1).err


@given(arrays(bool, (6, 7)))
def test_pixels_become_exactly_their_squares(selected):
    rows, columns = np.nonzero(selected)
    found = pixel_polygons(selected, pixel_edges(selected))
    assert found.is_valid and found.area == selected.sum()
    assert shapely.contains_xy(found, columns + 0.5, rows + 0.5).all()
