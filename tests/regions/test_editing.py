import pytest

from napari_softmoe import Regions, SoftMoEError, read_regions
from napari_softmoe.regions.editing import Drawing


def square(start, end):
    return [(start, start), (end, start), (end, end), (start, end)]


@pytest.fixture
def drawing(tmp_path):
    return Drawing(Regions(), tmp_path / "a.geojson", (100, 100))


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
