"""What the first release wrote with its packaged model, on drawn slides with synthetic raters. Never write it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from napari_softmoe import load_model, open_heatmap, score_slide
from napari_softmoe.training.recipe import load_recipe

HERE = Path(__file__).parent
FROZEN = json.loads((HERE / "released_starter.json").read_text(encoding="utf-8"))
RELEASED = "starter-1"


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(HERE / "released_starter.zip", tmp_path)
    return tmp_path / "study"


def test_the_released_model_keeps_its_key_and_its_logits(old):
    assert load_model(RELEASED).key == FROZEN["key"]
    heatmap = score_slide(old.parent / "slides" / "s1.tif", RELEASED, exact=True)
    np.testing.assert_allclose(heatmap.logit, np.array(FROZEN["logits_of_s1"], float), atol=2e-3)


@pytest.mark.parametrize("slide", FROZEN["heatmaps"])
def test_its_heatmaps_keep_their_hash_and_score_and_give_no_verdict(slide, old):
    heatmap, then = open_heatmap(old / "heatmaps" / "starter" / f"{slide}.ome.zarr"), FROZEN["heatmaps"][slide]
    assert (heatmap.content_hash, heatmap.verdict.label) == (then["content_hash"], "none")
    assert heatmap.verdict.score == pytest.approx(then["score"], abs=1e-6)


def test_its_study_reports_the_same_figures(old, run):
    run("report", old)
    found, frozen = json.loads((old / "reports" / "report.json").read_text(encoding="utf-8")), FROZEN["report"]
    figures = {
        "models": ("slides", "auc"),
        "slides": ("slide", "score"),
        "overlap": ("annotator", "summary", "dice", "iou", "grid_ceiling_iou"),
        "grade_shares": ("group", "grades", "high", "moderate", "limited"),
    }
    for table, columns in figures.items():
        assert len(found[table]) == len(frozen[table])
        for now, then in zip(found[table], frozen[table], strict=True):
            assert set(then) <= set(now)
            if table != "grade_shares" or then["by"] != "model":
                assert [now[name] for name in columns] == pytest.approx([then[name] for name in columns])


@pytest.mark.parametrize("name", FROZEN["recipes"])
def test_each_released_recipe_resolves_as_it_did(name):
    recipe = load_recipe("starter-1" if name == "starter" else name)
    assert recipe.settings() == FROZEN["recipes"][name]


def test_a_recipe_without_a_version_still_extends_the_released_starter(tmp_path):
    (tmp_path / "old.toml").write_text('extends = "starter"')
    (tmp_path / "new.toml").write_text('format_version = 2\nextends = "starter"')
    assert load_recipe(str(tmp_path / "old.toml")).settings() == FROZEN["recipes"]["starter"] | {"description": ""}
    assert load_recipe(str(tmp_path / "new.toml")).fine
