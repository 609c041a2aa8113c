from made.heatmaps import heatmap_of
from made.scanners import write_ome
from made.slides import section

from napari_softmoe import open_slide, save_heatmap
from napari_softmoe.plugin.reader import get_reader


def shown(*paths):
    names = list(map(str, paths))
    layers = get_reader(names)(names)
    return {options["name"]: options["visible"] for _, options, _ in layers if options.get("rgb")}


def test_each_scene_is_a_layer_and_a_heatmap_shows_its_own(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", [("", section(400, 300), 2), ("", section(200, 200), 2)])
    assert shown(path) == {"a": True, "a_scene2": False}
    save_heatmap(heatmap_of([[0.1, 0.9], [0.2, 0.3]], slide=open_slide(path, scene=2)), tmp_path / "h.ome.zarr")
    assert shown(path, tmp_path / "h.ome.zarr") == {"a": False, "a_scene2": True}
