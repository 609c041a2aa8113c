"""The packaged model on real and drawn tissue. Its trunk is downloaded on first use."""

import os

import numpy as np
import pytest
from made.processes import python
from made.slides import write_tiff
from PIL import Image

from napari_softmoe import load_model, open_heatmap, open_slide, score_slide
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.workflows.practice_slides import draw_slide, save_slide

CMU = "CMU-1-Small-Region"
CREDITS = ("CC BY-NC 4.0", "OCELOT", "Pathology Atlas", "Rahman", "Shi et al.", "Han et al.", "model-labelled")


@pytest.fixture(scope="module")
def score():
    scorer = Scorer(open_predictor(load_model(), "cpu"))

    def score(path):
        with open_slide(path) as slide:
            run = scorer.begin(slide, scorer.describe(slide))
            list(run.steps(slide, scorer))
        return run.snapshot()

    return score


@pytest.fixture(scope="module")
def reference(score, data):
    return score(data / "slides" / f"{CMU}.svs")


def error(one, other):
    both = one.scored & other.scored
    assert both.sum() >= 0.9 * max(one.scored.sum(), other.scored.sum())
    return abs(one.probability - other.probability)[both]


def test_the_package_holds_a_small_model_with_its_card():
    folder = load_model().folder
    assert (folder / "weights.safetensors").stat().st_size <= 20e6
    assert all(fact in (folder / "README.md").read_text(encoding="utf-8") for fact in CREDITS)


def test_the_default_path_stays_near_exact(reference, data):
    found = error(reference, score_slide(data / "slides" / f"{CMU}.svs", exact=True))
    assert found.mean() <= 0.01 and found.max() <= 0.1


@pytest.mark.parametrize(
    "name", [f"{CMU}-rgb.ome.tiff", f"{CMU}.ome.zarr", f"{CMU}_dicom", "CMU-1-jpeg.sdpc", "CMU-1-hevc.sdpc"]
)
def test_every_copy_of_a_slide_gives_the_same_heatmap(name, reference, score, data):
    assert error(reference, score(data / "slides" / name)).mean() < 0.02


def test_the_same_tissue_at_twice_the_resolution(reference, score, data, tmp_path):
    slide = open_slide(data / "slides" / f"{CMU}.svs")
    finer = Image.fromarray(slide.read(0, 0, slide.width, slide.height)).resize((4440, 5934), Image.Resampling.LANCZOS)
    assert error(reference, score(write_tiff(tmp_path / "s.tif", np.asarray(finer), slide.mpp / 2))).mean() < 0.01


def test_it_outlines_a_drawn_lesion_and_gives_no_verdict(score, tmp_path):
    drawn = draw_slide(1280, 1024, seed=2, lesion_radius_px=330)
    save_slide(drawn, tmp_path / "s.tif")
    heatmap = score(tmp_path / "s.tif")
    assert (heatmap.outline & drawn.lesion).area > 0.8 * (heatmap.outline | drawn.lesion).area
    assert heatmap.verdict.label == "none" and "the model outlined" in heatmap.verdict.reason


def test_normal_skin_is_mostly_dark(reference):
    assert reference.verdict.score < reference.info.operating_point.threshold
    assert reference.outline.area < 0.1 * reference.scored.sum() * reference.info.cell_px**2


WATCHED = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        print("CONNECTION", event, flush=True)
        raise OSError("no network in this test")
sys.addaudithook(refuse)
import atexit
atexit.register(lambda: print("torch" in sys.modules))
from napari_softmoe.cli.app import main
main()
"""


def watched(*arguments, **variables):
    # CI=true would silence OpenVINO's telemetry, and so hide it from this test.
    quiet = ("CI", "TF_BUILD", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")
    environment = {name: value for name, value in os.environ.items() if name not in quiet}
    return python(WATCHED, *arguments, "--device=cpu", env=environment | {k: str(v) for k, v in variables.items()})


def test_no_connection_is_tried_and_a_warm_run_needs_no_torch(reference, data, tmp_path):
    pytest.importorskip("napari_softmoe.models.openvino_runtime")
    arguments = ("score", data / "slides" / f"{CMU}.svs", "--out")
    cold, warm = (watched(*arguments, tmp_path / out, NAPARI_SOFTMOE_CACHE=tmp_path / "cache") for out in "ab")
    assert "CONNECTION" not in cold + warm
    assert (cold.split()[-1], warm.split()[-1]) == ("True", "False")


def test_a_standalone_model_scores_with_no_cache_and_no_network(reference, run, data, tmp_path):
    run("export", "standalone", "starter", "--out", tmp_path / "model")
    empty = dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "NAPARI_SOFTMOE_CACHE"), tmp_path / "empty")
    said = watched("score", data / "slides" / f"{CMU}.svs", "--out", tmp_path, "--model", tmp_path / "model", **empty)
    assert "CONNECTION" not in said and (tmp_path / "model" / "LICENSE").exists()
    assert len({file.stat().st_mode for file in (tmp_path / "model").iterdir()}) == 1
    assert error(reference, open_heatmap(tmp_path / f"{CMU}.ome.zarr")).max() < 1e-4
