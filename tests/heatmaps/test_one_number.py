"""Hotspots, Rank, the cursor and QuPath give one number for one place."""

import json

import numpy as np
import pytest
from made.heatmaps import POINT, fine_heatmap_of

from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.interop.qupath.objects import export_heatmap
from napari_softmoe.plugin.view.layers import RANK, probability_layer


@pytest.fixture(params=["top_k", "top_peaks"])
def heatmap(request):
    """A small sure focus in the tile (0, 0), and a broad doubt with a higher mean in the tile (0, 4)."""
    values = np.full((4, 20), 0.05)
    values[3, 1] = 0.9
    values[:, 16:] = 0.6
    return fine_heatmap_of(values, operating_point=POINT.model_copy(update={"rule": request.param}))


def test_the_cursor_shows_a_hotspots_own_number(heatmap):
    first, second = find_hotspots(heatmap)
    assert (first.xy, first.probability) == ((37.5, 87.5), pytest.approx(0.9))
    assert (heatmap.describe(*first.xy), heatmap.describe(*second.xy)) == ("0.900", "0.600")


def test_the_first_hotspot_ranks_highest(heatmap):
    assert heatmap.rank[find_hotspots(heatmap)[0].tile] == 1
    assert heatmap.rank[0, 0] == 1
    assert probability_layer(heatmap, RANK)[0][3, 1] == 1


def test_qupath_gives_a_hotspot_and_its_tile_the_same_number(heatmap, tmp_path):
    export_heatmap(heatmap, tmp_path / "a.geojson")
    objects = [one["properties"] for one in json.loads((tmp_path / "a.geojson").read_text())["features"]]
    tiles = [one["measurements"]["P(malignant)"] for one in objects if one["objectType"] == "tile"]
    spots = [one["measurements"]["P(malignant)"] for one in objects if one.get("name", "").startswith("Hotspot")]
    assert tiles == pytest.approx([0.9, 0.05, 0.05, 0.05, 0.6])
    assert spots == pytest.approx([0.9, 0.6])
