"""version_2.zip is a generated study, kept as format version 2 wrote it, with what it gave. Never write it again."""

import json
from pathlib import Path

import numpy as np
import pytest
from made.trunks import keeps_settings

from napari_softmoe import load_model, open_heatmap, open_study, read_regions, score_slide
from napari_softmoe.teaching.strokes import Strokes
from napari_softmoe.training.recipe import load_recipe


def test_full_quick_taught_and_imported_heatmaps_open_as_they_were(expected):
    for name, then in expected["heatmaps"].items():
        heatmap = open_heatmap(f"{name}.ome.zarr")
        now = {
            "content_hash": heatmap.content_hash,
            "origin": heatmap.info.origin,
            "quick": heatmap.info.quick,
            "verdict": heatmap.verdict.label,
            "outline_px": pytest.approx(heatmap.outline.area),
        }
        assert now == then | ({"verdict": "none"} if then["origin"] == "imported" else {})


def test_the_models_keep_their_keys_and_give_their_heatmaps_again(expected, run):
    assert {name: load_model(f"study/models/{name}").key for name in expected["keys"]} == expected["keys"]
    again = score_slide("slides/013.tif", "study/models/first", exact=True)
    np.testing.assert_allclose(again.fine, open_heatmap("study/heatmaps/first/013.ome.zarr").fine, atol=5e-3)
    run("score", "study", "--model", "mil", "--out", "again")
    then, now = (open_heatmap(f"{folder}/013.ome.zarr") for folder in ("study/heatmaps/mil", "again"))
    np.testing.assert_allclose(now.probability, then.probability, atol=1e-4)


def test_a_recipe_keeps_its_meaning(expected):
    assert keeps_settings(load_recipe("recipe.toml"), expected["recipe"])


def test_grades_regions_and_strokes_open_and_give_the_same_report(expected, run):
    study = open_study("study")
    assert Strokes(study.open_slide("001"), study).regions.union("other").bounds == (40, 0, 60, 20)
    assert read_regions("study/regions/synthetic/015.geojson").info.model_assisted
    run("report", "study")
    report = json.loads(Path("study/reports/report.json").read_text(encoding="utf-8"))
    for table, rows in expected["report"].items():
        for now, then in zip(report[table], rows, strict=True):
            assert {column: now[column] for column in then} == pytest.approx(then)
