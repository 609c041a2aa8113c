"""families.zip has a user's model of every family as format version 2 wrote it, on drawn slides. Never write it again.

Its models score whole tiles (tile, frozen, dense, linear), give a fine map (fine), are ensembles (folds, seeds), read
feature files (mil, camel), or were taught (taught).
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from made.trunks import keeps_settings

from napari_softmoe import load_model, open_heatmap, score_slide
from napari_softmoe.training.recipe import load_recipe

ARCHIVE = Path(__file__).with_name("families.zip")
with zipfile.ZipFile(ARCHIVE) as archive:
    FROZEN = json.loads(archive.read("expected.json"))


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.setenv("NAPARI_SOFTMOE_CACHE", str(tmp_path))  # which has the toy trunk under trunks/
    monkeypatch.chdir(tmp_path)


def test_the_packaged_model_keeps_its_key_and_its_logits():
    then = FROZEN["starter-2"]
    heatmap = score_slide("slides/s13.tif", "starter-2", exact=True, mpp=1.5)
    assert load_model("starter-2").key == then["key"]
    np.testing.assert_allclose(heatmap.logit, then["logit"], atol=5e-3)
    np.testing.assert_allclose(heatmap.fine, then["fine"], atol=2e-3)


@pytest.mark.parametrize("name", FROZEN["keys"])
def test_a_users_model_keeps_its_key_and_gives_its_heatmaps_again(name, run):
    assert load_model(f"study/models/{name}").key == FROZEN["keys"][name]
    run("score", "study", "--model", name, "--exact", "--out", "again")
    for slide, score in FROZEN["scores"][name].items():
        then, now = (open_heatmap(f"{folder}/{slide}.ome.zarr") for folder in (f"study/heatmaps/{name}", "again"))
        np.testing.assert_allclose(now.finest, then.finest, atol=2e-3)
        assert [now.verdict.score, then.verdict.score] == pytest.approx([score, score], abs=1e-3)


def test_the_study_reports_the_same_figures(run):
    run("report", "study")
    rows = json.loads(Path("study/reports/report.json").read_text(encoding="utf-8"))["models"]
    assert {row["model"]: {name: row[name] for name in FROZEN["report"][row["model"]]} for row in rows} == FROZEN[
        "report"
    ]


@pytest.mark.parametrize("name", FROZEN["recipes"])
def test_a_recipe_keeps_its_meaning_and_so_does_its_copy_in_the_model(name):
    for path in (f"recipes/{name}.toml", f"study/models/{name}/recipe.toml"):
        assert keeps_settings(load_recipe(path), FROZEN["recipes"][name])
