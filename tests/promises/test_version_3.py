"""version_3.zip is a generated study, kept as format version 3 wrote it, with what it gave. Never write it again.

It has a model that was trained further, a calibrated published one, a link, a folder's grades, and a note on a drawing.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from made.trunks import keeps_settings

from napari_softmoe import measure_tumour, open_heatmap, open_study, score_slide
from napari_softmoe.annotation.notes import read_note
from napari_softmoe.grading.rounds import open_round
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.web.links import Links


def reported(run):
    run("report", "study")
    return json.loads(Path("study/reports/report.json").read_text(encoding="utf-8"))


def test_heatmaps_keep_their_classes_and_their_tissue(expected):
    for path, then in expected["heatmaps"].items():
        heatmap = open_heatmap(path)
        assert (heatmap.content_hash, heatmap.verdict.label) == (then["content_hash"], then["verdict"])
        assert list(heatmap.classes.names if heatmap.classes else ()) == then["classes"]
        assert measure_tumour(path)["tissue_mm2"] == pytest.approx(then["tissue_mm2"])


def test_the_models_keep_their_keys_and_the_recipe_its_meaning(expected):
    study = open_study("study")
    assert {name: study.load_model(name).key for name in expected["keys"]} == expected["keys"]
    again = score_slide("slides/a13.tif", "study/models/ours", exact=True)
    np.testing.assert_allclose(again.fine, open_heatmap("study/heatmaps/ours/a13.ome.zarr").fine, atol=5e-3)
    recipe = load_recipe("study/models/ours/recipe.toml")
    assert recipe.start == expected["recipe"].pop("start")
    assert keeps_settings(recipe, expected["recipe"])


def test_the_study_keeps_its_settings_its_link_and_its_note(expected):
    study = open_study("study")
    assert study.settings.patients_from == "unrelated"
    assert Links(open_round(study)).rater_of(expected["token"]) == "synthetic A"
    note = read_note(Path("study/regions/synthetic B/a13.geojson"))
    assert (note.comment, note.unsure) == ("a made-up doubt", True)


def test_the_report_is_the_same(expected, run):
    report = reported(run)
    assert [row["model"] for row in report["overview"] if row["primary"]] == ["ours"]
    for table, rows in expected["report"].items():
        for now, then in zip(report[table], rows, strict=True):
            assert {column: now[column] for column in then} == pytest.approx(then)


def test_a_file_that_a_rater_saved_then_is_still_taken_in(expected, run):
    run("grades", "grades.json", "--study", "study")
    assert sorted(row["grade"] for row in reported(run)["grades"]) == ["limited", *["moderate"] * 3]
