import json
import shutil

import numpy as np
import pytest
import shapely
from made.processes import python
from made.slides import section, write_tiff
from made.studies import keep_only, lesion_of

from napari_softmoe import open_heatmap, score_slide
from napari_softmoe.core.storage import cache_folder
from napari_softmoe.teaching.strokes import Strokes
from napari_softmoe.training import taught_model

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


def test_a_study_model_learns_the_strokes_of_all_but_test_patients(study, fine_toy, run, monkeypatch):
    monkeypatch.setitem(taught_model._FURTHER, "training", {"steps": 25, "learning_rate": 0.02, "average_steps": 2})
    monkeypatch.setitem(taught_model._FURTHER, "augment", {"views": 1})
    study = keep_only(study, "s01", "s08", "s09", "s11", "s13")
    arguments = ("teach", study.folder, "--model", fine_toy.folder, "--name", "taught")
    Strokes(study.open_slide("s13"), study).paint("tumor", shapely.box(0, 0, 700, 400))
    assert "no stroke or drawing on a slide outside the test set" in run(*arguments, code=1).err
    Strokes(study.open_slide("s01"), study).paint("other", shapely.box(*lesion_of(1)))
    Strokes(study.open_slide("s11")).paint("other", shapely.box(*lesion_of(11)))
    said = run(*arguments)
    assert "on 2 slides" in said.out and "1 patient, each left out in turn" in said.out
    model, unseen = study.load_model("taught"), study.open_slide("s13")
    lesion = np.s_[lesion_of(13)[1] // 16 : lesion_of(13)[3] // 16, lesion_of(13)[0] // 16 : lesion_of(13)[2] // 16]
    before, after = (score_slide(unseen, one, exact=True).fine[lesion].mean() for one in (fine_toy, model))
    assert after < 0.2 < 0.7 < before
    for name, taught in (("s11", True), ("s09", False), ("s13", False)):
        hashes = study.entry(name).identities(study.open_slide(name).fingerprint, model.spec.salt)
        assert bool(hashes & set(model.spec.trained_on)) == taught
    assert "Before and after" in (model.folder / "README.md").read_text(encoding="utf-8")


def test_a_model_that_got_worse_is_warned_of():
    found = taught_model._doubts([taught_model.Comparison("AUC", 0.9, 0.7), taught_model.Comparison("Dark", 0.5, 0.6)])
    assert len(found) == 1 and "AUC: 0.90 before, 0.70 after" in found[0]
