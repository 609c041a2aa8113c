"""The reader, the writers and the samples, and where their layers lie on screen."""

import http.server
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import shapely
from made.heatmaps import heatmap_of
from made.slides import section, write_tiff

from napari_softmoe import SoftMoEError, open_heatmap, open_slide, read_regions, save_heatmap
from napari_softmoe.core.geometry import slide_to_world
from napari_softmoe.plugin import samples
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import RANK
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of

PLUGIN = "napari-softmoe"


def test_cell_edges_lie_on_the_right_slide_pixels_at_three_zooms(viewer, tmp_path):
    cell_px, (row, column) = 100.4, (50, 70)
    pixels = np.full((5400, 7400, 3), 255, np.uint8)
    left, top = round(column * cell_px), round(row * cell_px)
    pixels[top:, left:] = (255, 0, 255)
    slide = open_slide(write_tiff(tmp_path / "s.tif", pixels, 0.37, compression="zlib"))
    values = np.full((54, 74), np.nan)
    values[row:, column:] = 1
    save_heatmap(heatmap_of(values, cell_px, slide), tmp_path / "s.ome.zarr")
    (image,) = viewer.open(slide.path, plugin=PLUGIN)
    heat = viewer.open(tmp_path / "s.ome.zarr", plugin=PLUGIN)[0]
    assert image.multiscale and str(image.units[0]) == "micrometer" and viewer.canvas.overlays.scale_bar.visible

    def corner(layer):
        for other in viewer.layers:
            other.visible, other.opacity = other is layer, 1
        viewer.screenshot(flash=False)  # drawing once makes napari choose the level for this zoom
        shot = viewer.screenshot(flash=False).astype(int)
        marked = (shot[..., 0] > 200) & (abs(shot[..., 1] - shot[..., 2]) > 127)
        y, x = np.array(marked.shape) // 2
        return [marked[y - 50 : y + 50, x + 8].argmax(), marked[y + 8, x - 50 : x + 50].argmax()]

    for screen_px_per_px in (0.08, 0.6, 8):
        viewer.scene.camera.center = (0, *slide_to_world((left, top), slide.mpp))
        viewer.scene.camera.zoom = screen_px_per_px / slide.mpp
        assert corner(image) == pytest.approx([50, 50], abs=1)
        assert corner(heat) == pytest.approx(corner(image), abs=1)


@pytest.fixture
def slide(viewer, tmp_path):
    slide = open_slide(write_tiff(tmp_path / "s.tif", section(300, 200)))
    viewer.open(slide.path, plugin=PLUGIN)
    return slide


def test_a_heatmap_saves_reopens_and_keeps_its_scale(viewer, slide, tmp_path):
    canvas.show_heatmap(viewer, heatmap := heatmap_of([[0.1, 0.2, np.nan], [0.3, 0.1, 0.1]], 100, slide), RANK)
    layer = viewer.layers["s rank"]
    layer.contrast_limits = (0, 0.3)
    assert tuple(layer.contrast_limits) == (0, 1)
    for name in ("h.ome.zarr", "h.geojson"):
        assert layer.save(str(tmp_path / name), plugin=PLUGIN)
    assert open_heatmap(tmp_path / "h.ome.zarr").content_hash == heatmap.content_hash
    assert "P(malignant)" in (tmp_path / "h.geojson").read_text()
    save_heatmap(heatmap_of([[0.5]]), tmp_path / "other.ome.zarr")
    with pytest.raises(SoftMoEError, match="is not the slide"):
        viewer.open(tmp_path / "other.ome.zarr", plugin=PLUGIN)


def test_regions_survive_napari_on_a_slide_with_a_bounds_offset(viewer, slide, tmp_path):
    opened = viewer.layers[0].metadata["softmoe"].value
    opened.header = replace(opened.header, bounds_xy=(30, 7))
    holed = areas_of(shapely.box(40, 10, 140, 110) - shapely.box(50, 20, 60, 30) - shapely.box(90, 70, 120, 90))
    drawn = Regions((Region(holed), Region(areas_of(shapely.box(200, 20, 250, 60)), "ignore")))
    write_regions(drawn.on_slide(slide.id, slide.fingerprint, slide.mpp, (30, 7)), tmp_path / "in.geojson")
    (layer,) = viewer.open(tmp_path / "in.geojson", plugin=PLUGIN)
    assert layer.data[0].min(0).tolist() == [9.5, 39.5]
    layer.save(str(tmp_path / "out.geojson"), plugin=PLUGIN)
    again = read_regions(tmp_path / "out.geojson")
    assert again.union("tumor").equals(holed) and again.union("ignore").area == 2000
    assert again.info.bounds_xy == (30, 7)


def test_overlap_follows_a_shapes_layer_that_inherited_the_heatmaps_transform(viewer, slide, dock, user):
    canvas.show_heatmap(viewer, heatmap_of([[0.9, 0.1, 0.1], [0.1, 0.1, 0.1]], 100, slide))
    widget, heat = dock("Overlap"), viewer.layers["s heatmap"]
    shapes = viewer.add_shapes(
        [[[-0.5, -0.5], [0.5, 1.5]]], scale=heat.scale, translate=heat.translate, units=heat.units
    )
    user.wait(lambda: "IoU 0.50" in widget.panel.figures.text())
    assert set(np.unique(viewer.layers["s true and false"].data)) == {0, 1, 3}
    shapes.data = [[[-0.5, -0.5], [0.5, 0.5]]]
    user.wait(lambda: "IoU 1.00" in widget.panel.figures.text())


def test_the_public_sample_is_downloaded_and_checked(viewer, data, tmp_path, monkeypatch):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=data / "slides")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            monkeypatch.setattr(samples, "CMU_URL", f"{address}/CropBreastSlide.tiff")
            with pytest.raises(SoftMoEError, match="checksum"):
                viewer.open_sample(PLUGIN, "cmu")
            monkeypatch.setattr(samples, "CMU_URL", f"{address}/CMU-1-Small-Region.svs")
            assert viewer.open_sample(PLUGIN, "cmu")[0].data[0].shape == (2967, 2220, 3)
        finally:
            server.shutdown()
    assert "synthetic" in viewer.open_sample(PLUGIN, "practice")[0].name
