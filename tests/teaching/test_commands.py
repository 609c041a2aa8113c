import json
import shutil

import pytest
import shapely
from made.processes import python
from made.slides import section, write_tiff

from napari_softmoe import open_heatmap
from napari_softmoe.core.storage import cache_folder

FIRST, SECOND = (64, 64, 192, 192), (384, 256, 512, 384)


@pytest.fixture
def teach(fine_toy, tmp_path):
    """The arguments that call one of two like lesions stroma."""
    pixels = section(640, 448, lesion=FIRST)
    pixels[256:384, 384:512] = pixels[64:192, 64:192]
    geometry = shapely.geometry.mapping(shapely.box(*FIRST))
    stroke = {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": "Stroma"}}}
    (tmp_path / "strokes.geojson").write_text(json.dumps(stroke))
    slide = write_tiff(tmp_path / "s.tif", pixels)
    return (
        "teach",
        slide,
        "--regions",
        tmp_path / "strokes.geojson",
        "--out",
        tmp_path / "out",
        "--model",
        fine_toy.folder,
    )


def test_a_stroke_from_qupath_corrects_the_slide_and_score_does_not_undo_it(teach, run, fine_toy, tmp_path):
    far = shapely.box(*SECOND)
    assert "--remove-far" in run(*teach).out
    assert (open_heatmap(tmp_path / "out" / "s.ome.zarr").outline & far).area > 0.8 * far.area
    teach = (*teach, "--remove-far")
    run(*teach)
    taught, own = (open_heatmap(tmp_path / "out" / folder / "s.ome.zarr") for folder in ("", "untaught"))
    assert (taught.outline & far).area < 0.1 * far.area and (own.outline & far).area > 0.8 * far.area
    assert (taught.info.origin, own.info.origin) == ("taught", "model")
    shutil.rmtree(cache_folder("embeddings"))
    run(*teach)
    run("score", tmp_path / "s.tif", "--out", tmp_path / "out", "--model", fine_toy.folder, code=1)
    again = open_heatmap(tmp_path / "out" / "s.ome.zarr")
    assert (again.content_hash, again.info.origin) == (taught.content_hash, "taught")


def test_teaching_a_scored_slide_loads_neither_torch_nor_the_network(teach, run):
    run(*teach)
    watched = """
import sys
from napari_softmoe.cli.app import main
from napari_softmoe.models.engine import Engine
del Engine.load
try:
    main()
except SystemExit as end:
    print(end.code, "torch" in sys.modules)
"""
    assert python(watched, *teach, "--device=cpu").endswith("0 False\n")


def test_a_model_without_a_fine_map_is_named(teach, toy, run):
    assert "toy: has no fine map" in run(*teach[:-1], toy.folder, code=1).err
