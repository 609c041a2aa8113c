from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from made.slides import section, write_tiff

from napari_softmoe import SoftMoEError, open_slide, read_regions
from napari_softmoe.annotation.editing import Drawing, enclosed, unreviewed_warning
from napari_softmoe.annotation.wand import grow
from napari_softmoe.core.geometry import Box


def square(start, end):
    return [(start, start), (end, start), (end, end), (start, end)]


@pytest.fixture
def drawing(tmp_path):
    return Drawing(
        SimpleNamespace(id="", fingerprint="", mpp=None, bounds_xy=(0, 0), width=100, height=100),
        tmp_path / "a.geojson",
    )


def on_disk(drawing, kind="tumor"):
    return read_regions(drawing.path).union(kind).area


def test_strokes_undo_and_redo_are_each_saved(drawing):
    drawing.stroke("tumor", square(-20, 50))
    drawing.stroke("ignore", square(10, 20))
    drawing.stroke("cut_out", square(10, 20))
    assert (on_disk(drawing), on_disk(drawing, "ignore")) == (2400, 100)
    drawing.undo()
    assert on_disk(drawing) == 2500
    drawing.redo()
    drawing.stroke("erase", square(0, 30))
    assert (on_disk(drawing), on_disk(drawing, "ignore")) == (1600, 0)


def test_a_crossed_line_keeps_both_loops(drawing):
    drawing.stroke("tumor", [(0, 0), (20, 20), (20, 0), (0, 20)])
    assert on_disk(drawing) == 200


def test_a_status_cannot_contradict_the_drawing(drawing):
    with pytest.raises(SoftMoEError, match="no tumour drawn"):
        drawing.finish("done")
    drawing.finish("no_tumor")
    drawing.stroke("tumor", square(0, 10))
    assert read_regions(drawing.path).info.status == "draft"
    with pytest.raises(SoftMoEError, match="has tumour drawn"):
        drawing.finish("no_tumor")


def test_having_seen_the_heatmap_cannot_be_undone(drawing):
    drawing.stroke("tumor", square(0, 10))
    drawing.saw_heatmap()
    drawing.undo()
    assert read_regions(drawing.path).info.heatmap_seen


def test_a_stroke_that_cannot_be_written_is_not_shown_as_saved(drawing, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    drawing.stroke("tumor", square(0, 10))
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(SoftMoEError, match="No space"):
        drawing.stroke("tumor", square(20, 30))
    assert drawing.regions.area_px == on_disk(drawing) == 100


@pytest.mark.parametrize("turns", [1, 1.3, 2, 3.5])
@pytest.mark.parametrize("wobble", [0, 0.4])
def test_a_lasso_means_all_that_it_encloses(turns, wobble):
    angle = np.linspace(0, 2 * np.pi * turns, 400)
    radius = 40 + wobble * np.sin(4.3 * angle)
    assert enclosed(np.c_[radius * np.cos(angle), radius * np.sin(angle)]).area == pytest.approx(5027, rel=0.02)


def test_overlapping_strokes_of_a_class_are_one_region_and_the_eraser_keeps_to_its_class(drawing):
    drawing.apply("reviewed", shapely.box(0, 0, 100, 100))
    for start in (10, 20):
        drawing.apply("tumor", shapely.box(start, 10, start + 20, 30))
    drawing.apply("tumor", shapely.box(20, 0, 25, 100), erasing=True)
    assert len(drawing.regions) == 2 and (on_disk(drawing), on_disk(drawing, "reviewed")) == (500, 10_000)
    drawing.reclassify(drawing.piece_at(15, 20), "ignore")
    assert (on_disk(drawing), on_disk(drawing, "ignore")) == (300, 200)
    drawing.delete(drawing.piece_at(90, 90))
    assert (on_disk(drawing), on_disk(drawing, "reviewed")) == (300, 0) and drawing.piece_at(90, 90) is None


def test_tumour_outside_the_reviewed_area_is_pointed_out(drawing):
    drawing.stroke("tumor", square(10, 30))
    assert not unreviewed_warning(drawing.regions)
    drawing.stroke("reviewed", square(0, 20))
    assert unreviewed_warning(drawing.regions).startswith("300 pixels of tumour is outside")
    drawing.stroke("reviewed", square(0, 30))
    assert not unreviewed_warning(drawing.regions)


def test_the_wand_takes_connected_similar_tissue_and_only_in_view(tmp_path):
    pixels = section(900, 600, (50, 50, 850, 550), lesion=(100, 100, 400, 400))
    pixels[200:300, 200:300] = pixels[450:550, 600:700]
    pixels[100:200, 600:700] = pixels[100:200, 100:200]
    slide = open_slide(write_tiff(tmp_path / "s.tif", pixels, 0.5, downsamples=(1, 2)))
    grown = grow(slide, 150, 350, Box(-200, -100, 1100, 700))
    ring = shapely.box(100, 100, 400, 400) - shapely.box(200, 200, 300, 300)
    assert grown.symmetric_difference(ring).area < 0.05 * ring.area
    assert grow(slide, 150, 350, Box(120, 320, 220, 380)).bounds == pytest.approx((120, 320, 220, 380), abs=1)
    assert grow(slide, -5, 350, Box(-200, -100, 1100, 700)).is_empty
