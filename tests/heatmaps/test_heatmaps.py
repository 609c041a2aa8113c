import json
from dataclasses import replace

import numpy as np
import pytest
import zarr
from made.heatmaps import heatmap_of

from napari_softmoe import SoftMoEError, open_heatmap, save_heatmap
from napari_softmoe.heatmaps.lesions import find_hotspots, find_lesions
from napari_softmoe.heatmaps.outline import tile_polygons

HEATMAP = heatmap_of([[0.9, 0.1, np.nan, 0.1, 0.6], [0.1, 0.99, 0.1, 0.1, 0.1]], 100.5, mpp=0.5)


@pytest.fixture
def stored(tmp_path):
    save_heatmap(HEATMAP, path := tmp_path / "a.ome.zarr")
    return path


def test_the_store_is_ngff_that_plain_zarr_reads(stored):
    group = zarr.open_group(stored, mode="r", zarr_format=2)
    (image,) = group.attrs["multiscales"]
    assert image["version"] == "0.4"
    assert image["datasets"][0]["coordinateTransformations"] == [
        {"type": "scale", "scale": [50.25, 50.25]},
        {"type": "translation", "translation": [24.875, 24.875]},
    ]
    np.testing.assert_array_equal(group["0"][:], HEATMAP.probability, strict=True)
    assert group["labels/status/0"][0].tolist() == [2, 2, 1, 2, 2]
    assert open_heatmap(stored).info == HEATMAP.info
    assert open_heatmap(stored).content_hash == HEATMAP.content_hash


@pytest.mark.parametrize("chunk", ["0/0/0", "logit/0/0", "labels/status/0/0/0", "labels/quality/0/0/0"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x")], ids=["lost", "cut"])
def test_damage_is_noticed(stored, chunk, harm):
    harm(stored / chunk)
    with pytest.raises(SoftMoEError, match="damaged"):
        open_heatmap(stored)


def test_a_later_format_is_refused(stored):
    attributes = json.loads((stored / ".zattrs").read_text())
    attributes["softmoe"]["format_version"] = 99
    (stored / ".zattrs").write_text(json.dumps(attributes))
    with pytest.raises(SoftMoEError, match="Upgrade"):
        open_heatmap(stored)


def test_saving_never_replaces_something_else(tmp_path):
    (tmp_path / "precious").touch()
    with pytest.raises(SoftMoEError, match="is not a heatmap"):
        save_heatmap(HEATMAP, tmp_path)


def test_lesions_have_area_and_peak():
    lesions = find_lesions(HEATMAP)
    assert lesions.area_mm2 == pytest.approx([2 * 0.05025**2, 0.05 * 0.05025])  # cut to the slide
    assert lesions.peak == pytest.approx([0.99, 0.6])
    assert tile_polygons(HEATMAP.positive, HEATMAP.grid).area == pytest.approx(2 * 100.5**2 + 100 * 100.5)


def test_hotspots_keep_apart_and_rank_uses_the_logit():
    assert [spot.tile for spot in find_hotspots(HEATMAP)] == [(1, 1), (0, 4)]
    tied = replace(heatmap_of([[1, 1, 1]]), logit=np.float32([[30, 50, 40]]))
    assert tied.rank.tolist() == [[0, 1, 0.5]]
    assert [spot.tile for spot in find_hotspots(tied, gap_tiles=0)] == [(0, 1), (0, 2), (0, 0)]


def test_while_tiles_are_pending_a_low_one_is_no_hotspot():
    whole = heatmap_of([[0.9, 0.01, 0.01, 0.3, 0.01]])
    partial = replace(whole, status=np.uint8([[2, 2, 2, 2, 0]]))
    assert [len(find_hotspots(heatmap)) for heatmap in (whole, partial)] == [2, 1]


def test_flags_change_the_verdict_only_when_asked():
    flagged = replace(heatmap_of([[0.9, 0.9, 0.9, 0.1]]), quality=np.uint8([[1, 8, 2, 0]]))
    assert flagged.verdict.label == "malignant"
    assert replace(flagged, info=flagged.info.model_copy(update={"exclude_flagged": True})).verdict.label == "benign"
