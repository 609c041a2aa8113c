"""What scoring needs of a model is the protocol, and no more."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely
import torch
from made.predictors import Purple
from made.slides import section, write_tiff

from napari_softmoe import Prediction, SoftMoEError, TileSpec, open_heatmap, save_heatmap, score_slide
from napari_softmoe.models.runnable import runnable_of
from napari_softmoe.models.torch_runtime import TorchRuntime

LESION = (96, 64, 176, 128)


@pytest.fixture
def slide(tmp_path):
    return write_tiff(tmp_path / "s.tif", section(320, 256, lesion=LESION))


def test_a_users_object_gives_a_heatmap_and_without_a_threshold_no_verdict(slide):
    heatmap = score_slide(slide, Purple(point=None))
    assert heatmap.outline.contains(shapely.box(96, 64, 160, 128)) and heatmap.outline.area <= 96 * 64
    assert (heatmap.info.model, heatmap.fine, heatmap.verdict.label) == ("purple", None, "none")


def test_a_dense_map_gives_a_fine_outline_without_a_wide_look(slide, tmp_path):
    save_heatmap(score_slide(slide, Purple(TileSpec(2.0, 32, 32, patches=8)), quick=True), tmp_path / "h.ome.zarr")
    heatmap, lesion = open_heatmap(tmp_path / "h.ome.zarr"), shapely.box(*LESION)
    assert heatmap.finished and not heatmap.info.quick and heatmap.info.fine_px == 4
    assert (heatmap.outline & lesion).area > 0.9 * (heatmap.outline | lesion).area


def test_logits_of_another_shape_are_named(slide):
    flat = Purple()
    flat.predict = lambda tiles: Prediction(np.zeros(len(tiles)))
    with pytest.raises(SoftMoEError, match=r"purple: gave logits of shape \(4,\).*\(4, 1, 1\)"):
        score_slide(slide, flat)


@pytest.mark.parametrize(("fits", "sizes"), [(2, [4, 2, 2, 2, 2]), (1, [4, 2, *[1] * 8]), (0, [4, 2, 1])])
def test_a_batch_is_halved_until_it_fits_in_memory_and_stays_so(fits, sizes, toy, monkeypatch):
    runtime = TorchRuntime(runnable_of(toy), "cpu", "float32")
    tiles = section(32, 128, lesion=(0, 0, 32, 64)).reshape(4, 32, 32, 3)
    (expected,) = runtime.outputs(tiles, "close")
    tried, outputs = [], runtime._network.outputs

    def limited(pixels, look):
        tried.append(len(pixels))
        if len(pixels) > fits:
            raise torch.OutOfMemoryError
        return outputs(pixels, look)

    monkeypatch.setattr(runtime._network, "outputs", limited)
    if fits:
        for _ in range(2):
            np.testing.assert_allclose(runtime.outputs(tiles, "close")[0], expected, atol=1e-4)
    else:
        with pytest.raises(SoftMoEError, match="does not fit on cpu"):
            runtime.outputs(tiles, "close")
    assert tried == sizes


def test_loading_a_model_is_no_part_of_a_slides_time(tmp_path, monkeypatch):
    clock = [0.0]

    class SlowToLoad(Purple):
        def capacity(self):
            clock[0] = 60.0
            return super().capacity()

    monkeypatch.setattr("napari_softmoe.scoring.run.time", SimpleNamespace(monotonic=lambda: clock[0]))
    assert score_slide(write_tiff(tmp_path / "s.tif", section(64, 64)), SlowToLoad()).info.seconds == 0
