"""What the first release wrote with its packaged model, on drawn slides with synthetic raters. Never write it again."""

import json
import shutil
from pathlib import Path

import pytest
from made.trunks import keeps_settings

from napari_softmoe import open_heatmap
from napari_softmoe.training.recipe import load_recipe

HERE = Path(__file__).parent
FROZEN = json.loads((HERE / "released_starter.json").read_text(encoding="utf-8"))


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(HERE / "released_starter.zip", tmp_path)
    return tmp_path / "study"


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
def test_a_recipe_that_extends_a_released_one_resolves_as_it_did(name, tmp_path):
    (tmp_path / "old.toml").write_text(f'extends = "{name}"')
    assert keeps_settings(load_recipe(str(tmp_path / "old.toml")), FROZEN["recipes"][name])
