import json
from dataclasses import replace

import numpy as np
from made.heatmaps import fine_heatmap_of

from napari_softmoe import open_heatmap, save_heatmap
from napari_softmoe.heatmaps.heatmap import PatchLogits


def test_a_store_has_no_float16_which_qupath_cannot_read(tmp_path):
    logits = np.linspace(-9, 9, 16, dtype=np.float16).reshape(4, 4)
    heatmap = replace(fine_heatmap_of(np.full((4, 4), 0.5)), patch_logits=PatchLogits(logits, -logits))
    save_heatmap(heatmap, path := tmp_path / "a.ome.zarr")
    assert {json.loads(file.read_text())["dtype"] for file in path.rglob(".zarray")} == {"<f4", "|u1"}
    np.testing.assert_array_equal(open_heatmap(path).patch_logits.wide, logits, strict=True)
