"""version_1.zip is a generated study, kept as format version 1 wrote it. Never write it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from napari_softmoe import SoftMoEError, load_model, open_heatmap, open_study, read_regions, score_slide
from napari_softmoe.grading.rounds import open_round
from napari_softmoe.grading.session import RoundSession


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    return tmp_path / "study"


def test_the_heatmap_opens_and_the_model_still_gives_it(old):
    heatmap, study = open_heatmap(old / "heatmaps/toy/s13.ome.zarr"), open_study(old)
    assert heatmap.content_hash == "ca55397e9fd497a380ca9cbe87399dc1"
    assert str(heatmap.verdict) == "Malignant (score 0.8599, threshold 0.4536)" and heatmap.positive[10:13, 17:20].all()
    again = score_slide(study.open_slide(study.entry("s13")), load_model(old / "models/toy"), exact=True)
    np.testing.assert_allclose(again.probability, heatmap.probability, atol=1e-4)
    assert (again.info.fingerprint, again.info.model_key) == (heatmap.info.fingerprint, heatmap.info.model_key)


def test_grades_and_regions_open_and_reach_the_report(old, run):
    session = RoundSession(open_round(open_study(old)), "synthetic")
    assert session.graded == len(session.cases) == 4 and session.load(0)[0].width == 768
    regions = read_regions(old / "regions/synthetic/s13.geojson")
    assert (regions.union("tumor").bounds, regions.info.status) == ((544, 320, 640, 416), "done")
    run("report", old)
    found = json.loads((old / "reports/report.json").read_text(encoding="utf-8"))
    assert (found["models"][0]["auc"], found["grade_shares"][0]["high"], found["overlap"][0]["iou"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("file", "opener"),
    [
        ("study.toml", lambda path: open_study(path.parent)),
        ("models/toy/model.json", load_model),
        ("heatmaps/toy/s13.ome.zarr/.zattrs", lambda path: open_heatmap(path.parent)),
        ("rounds/r1/round.json", lambda path: open_round(open_study(path.parents[2]))),
        ("regions/synthetic/s13.geojson", read_regions),
    ],
)
def test_a_newer_version_is_refused(file, opener, old):
    before, _, after = (old / file).read_text().partition("format_version")
    (old / file).write_text(f"{before}format_version{after.replace('1', '99', 1)}")
    with pytest.raises(SoftMoEError, match="Upgrade napari-softmoe"):
        opener(old / file)
