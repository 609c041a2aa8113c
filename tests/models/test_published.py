import pickle
import shutil

import numpy as np
import pytest
import shapely
import torch
from made.hub import COMMIT, serving
from made.labs import read_csv
from made.published import CLASSES, MEAN, STD, write_config, write_timm, write_torchscript
from made.slides import PINK, PURPLE, section, write_tiff
from PIL import Image
from torchvision import transforms

from napari_softmoe import SoftMoEError, load_model, open_heatmap, open_slide, score_slide
from napari_softmoe.core.storage import file_digest
from napari_softmoe.models import published_predictor
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.models.published.catalogue import CATALOGUE
from napari_softmoe.scoring.run import Scorer

BREAST = "breast-tumor-resnet34.tcga-brca"
LESION = (64, 32, 128, 96)


@pytest.fixture
def slide(tmp_path):
    return write_tiff(tmp_path / "s.tif", section(192, 128, lesion=LESION))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path / "hub", monkeypatch) as asked:
        yield asked


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("classes", [("Other", "Tumor"), ("Tumor",)])
def test_a_tile_gets_the_probability_that_wsinfers_steps_give(classes, exact, tmp_path):
    """At 1.3 µm per pixel a tile is 49.2 px. WSInfer rounds that, and never reads a smaller level."""
    network = write_timm(tmp_path / "m", classes)
    pixels = np.random.default_rng(0).integers(60, 220, (147, 196, 3), np.uint8) // (1, 2, 1)
    path = write_tiff(tmp_path / "s.tif", pixels.astype(np.uint8), mpp=1.3, downsamples=(1, 2))
    steps = transforms.Compose([transforms.Resize(32), transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    logits = network(steps(Image.fromarray(pixels[49:98, 98:147].astype(np.uint8)))[None])[0].detach()
    expected = logits.softmax(0)[1] if len(classes) > 1 else logits.sigmoid()
    heatmap = score_slide(path, tmp_path / "m", device="cpu", exact=exact)
    assert heatmap.probability[1, 2] == pytest.approx(expected.item(), abs=1e-4)
    assert 0.02 < expected < 0.98


@pytest.mark.parametrize("how", [["--exact"], []])
def test_several_classes_are_asked_about_summed_and_kept(how, slide, tmp_path, run):
    score = ("score", slide, "--model", write_torchscript(tmp_path / "m"), "--out", tmp_path / "out", *how)
    assert "--tumour-classes A,B. Its classes are Stroma, Carcinoma, Background" in run(*score, code=1).err
    assert "has no class 'Tumor'" in run(*score, "--tumour-classes=Tumor", code=1).err
    assert "tumour everywhere" in run(*score, "--tumour-classes", ",".join(CLASSES), code=1).err
    assert "no verdict" in run(*score, "--tumour-classes=carcinoma").out
    heatmap = open_heatmap(tmp_path / "out" / "s.ome.zarr")
    assert heatmap.outline.equals(shapely.box(*LESION))
    assert heatmap.classes.names == CLASSES
    assert heatmap.classes.leading[1].tolist() == [0, 0, 1, 1, 0, 0]
    run(*score, "--tumour-classes=Carcinoma, background")
    summed = open_heatmap(tmp_path / "out" / "s.ome.zarr")
    np.testing.assert_allclose(summed.probability, heatmap.classes.probability[..., 1:].sum(-1), atol=1e-6)


def test_a_stopped_run_keeps_its_classes(slide, tmp_path):
    scorer = Scorer(
        open_predictor(load_model(write_torchscript(tmp_path / "m"), tumour_classes=["Carcinoma"]), exact=True)
    )
    with open_slide(slide) as opened:
        first = scorer.begin(opened, scorer.describe(opened))
        part = first.finish(opened, scorer, within=first.tiles_within(shapely.box(*LESION)))
        second = scorer.begin(opened, scorer.describe(opened))
        second.adopt(part)
        assert (part.classes.leading >= 0).sum() == 4
        np.testing.assert_array_equal(
            second.finish(opened, scorer).classes.probability, scorer.whole(opened).classes.probability
        )


def test_a_worker_gets_the_same_predictor(tmp_path):
    predictor = open_predictor(load_model(write_torchscript(tmp_path / "m"), tumour_classes=["Stroma"]), exact=True)
    tiles = np.array([PINK, PURPLE], np.uint8)[:, None, None].repeat(32, 1).repeat(32, 2)
    assert (pickle.loads(pickle.dumps(predictor)).predict(tiles).logits.ravel() > 0).tolist() == [True, False]


def test_a_dense_map_gives_a_fine_outline_and_can_be_calibrated(small_lab, tmp_path, run):
    lesion = (72, 40, 120, 88)
    path = write_tiff(tmp_path / "s.tif", section(192, 128, lesion=lesion))
    dense = {"classes": ("Other", "Tumor"), "colours": (PINK, PURPLE), "side": 8}
    with pytest.raises(SoftMoEError, match="map_size"):
        score_slide(path, write_torchscript(tmp_path / "unsaid", **dense), exact=True)
    folder = write_torchscript(tmp_path / "m", **dense, map_size=4)
    outline = score_slide(path, folder, exact=True).outline
    assert (outline & shapely.box(*lesion)).area / (outline | shapely.box(*lesion)).area > 0.85
    run("calibrate", small_lab.folder, "--model", folder, "--name=dense", "--exact")
    run(*small_lab.score("dense"))
    assert [row["verdict"] for row in small_lab.scores("dense").values()] == ["malignant", "benign"] * 2


def test_in_a_study_it_is_not_checked_for_leaks_and_judges_once_calibrated(small_lab, tmp_path, run):
    folder = write_torchscript(tmp_path / "theirs")
    run(*small_lab.score(folder), "--tumour-classes=Carcinoma")
    assert set(small_lab.standings("theirs").values()) == {"imported"}
    assert {row["verdict"] for row in small_lab.scores("theirs").values()} == {"none"}
    assert "--tumour-classes Carcinoma" in small_lab.study.heatmap("theirs", small_lab.study.entry("011")).remedy
    run("calibrate", small_lab.folder, "--model", folder, "--tumour-classes=Carcinoma", "--name=here", "--exact")
    run(*small_lab.score("here"))
    assert [row["verdict"] for row in small_lab.scores("here").values()] == ["malignant", "benign"] * 2
    assert small_lab.study.load_model("here").spec.operating_point.cutoff == 0.5
    run("round", small_lab.folder, "--name=r", "--model", folder, "--model=here")


def test_code_that_only_a_study_points_to_is_not_run(small_lab, slide, tmp_path, run, monkeypatch):
    folder = write_torchscript(tmp_path / "theirs", ("Other", "Tumor"), (PINK, PURPLE), patch_size_pixels=31)
    run("calibrate", small_lab.folder, "--model", folder, "--name=here", "--exact")
    monkeypatch.setenv("NAPARI_SOFTMOE_DATA", str(tmp_path / "a colleague's data"))
    with monkeypatch.context() as watching:
        watching.delattr(torch.jit, "load")
        assert "is code, which is not run" in run(*small_lab.score("here"), code=1).err
        run("report", small_lab.folder)
    run("score", slide, "--model", folder, "--out", tmp_path / "out", "--exact")
    run(*small_lab.score("here"))


def test_safetensors_are_preferred_and_changed_weights_refused(small_lab, tmp_path, run):
    write_timm(tmp_path / "m")
    (tmp_path / "m" / "torchscript_model.pt").write_bytes(b"never read")
    run("calibrate", small_lab.folder, "--model", tmp_path / "m", "--name=here", "--exact")
    (tmp_path / "m" / "torchscript_model.pt").write_bytes(b"another version")
    published_predictor._runtime.cache_clear()  # as in a later run
    assert "no longer holds the weights" in run(*small_lab.score("here"), code=1).err


def test_a_download_is_announced_recorded_and_made_once(hub, slide, tmp_path, run):
    published = tmp_path / "hub" / "kaczmarj" / BREAST
    write_timm(published, ("notumor", "tumor"))
    (published / "torchscript_model.pt").write_bytes(b"not needed")
    here = lambda: {one["name"]: one["here"] for one in run("models", "--json").json}[f"wsinfer:{BREAST}"]  # noqa: E731
    assert not here()
    score = ("score", slide, f"--model=wsinfer:{BREAST}", "--out", tmp_path / "out", "--exact")
    said = run(*score).out
    assert "about 85 MB. Its licence is CC BY 4.0" in said
    assert here()
    weights = load_model(f"wsinfer:{BREAST}").spec.trunk
    assert (weights.revision, weights.sha256) == (COMMIT, file_digest(published / "model.safetensors"))
    assert not [name for _, name in hub if name.endswith(".pt")]
    hub.clear()
    run(*score)
    assert hub == []


def test_fetching_ahead_gives_a_folder_that_knows_its_classes(hub, slide, tmp_path, run, monkeypatch):
    name = "prostate-tumor-resnet34.tcga-prad"
    write_torchscript(tmp_path / "hub" / "kaczmarj" / name, ("benign", "grade3", "Grade4or5"))
    run("models", "--fetch", f"wsinfer:{name}", "--out", tmp_path / "stick")
    shutil.rmtree(tmp_path / "hub")
    monkeypatch.setenv("NAPARI_SOFTMOE_DATA", str(tmp_path / "offline"))
    run("score", slide, "--model", tmp_path / "stick", "--out", tmp_path / "out", "--exact")
    assert open_heatmap(tmp_path / "out" / "s.ome.zarr").classes.tumour == ("grade3", "Grade4or5")
    assert read_csv(tmp_path / "out" / "scores.csv")[0]["model"] == name
    assert "--fetch" in run("models", "--fetch", f"wsinfer:{BREAST}", code=1).err
    assert "not in the catalogue" in run("models", "--fetch=wsinfer:someone/else", code=1).err


@pytest.mark.parametrize(
    ("organ", "classes", "tumour"),
    [
        ("lung", ["Lepidic", "Benign", "Acinar", "Micropapillary", "Mucinous", "Solid"], 5),
        ("lung", ["Lepidic", "Normal"], 0),
        ("pancreas", ["tumor-positive"], 1),
        ("lymph node", ["nomets", "Metastasis"], 1),
        ("colon", ["NormalColonMucosa", "ColorectalAdenocarcinomaEpithelium", "CancerAssociatedStroma"], 1),
    ],
)
def test_the_catalogue_knows_the_tumour_classes_or_asks(organ, classes, tumour):
    assert len(next(one for one in CATALOGUE if one.organ == organ).tumour_classes(classes)) == tumour


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_classes": 3}, "class_names must name each"),
        ({"transform": [{"name": "ToTensor"}, {"name": "CenterCrop"}]}, "transform"),
        ({"transform": [{"name": "Resize", "arguments": {"size": [32, 48]}}, {"name": "ToTensor"}]}, "input_px"),
        ({"transform": [{"name": "Resize", "arguments": {"interpolation": 3}}, {"name": "ToTensor"}]}, "transform"),
        ({"spacing_um_px": 0}, "spacing_um_px"),
        ({"architecture": "hf-hub:someone/else"}, "which timm does not have"),
        ({"architecture": "resnet18"}, "does not fit the architecture"),
    ],
)
def test_a_config_that_cannot_be_followed_is_named(changes, cause, slide, tmp_path):
    write_timm(tmp_path / "m")
    write_config(tmp_path / "m", ("Other", "Tumor"), **{"architecture": "test_resnet"} | changes)
    with pytest.raises(SoftMoEError, match=cause):
        score_slide(slide, tmp_path / "m", exact=True)


def test_what_needs_our_own_network_says_so(slide, tmp_path, run):
    write_timm(tmp_path / "m")
    assert (
        "can only score slides"
        in run("features", slide, "--model", tmp_path / "m", "--out", tmp_path / "f", code=1).err
    )
    assert "can only score slides" in run("export", "standalone", tmp_path / "m", "--out", tmp_path / "s", code=1).err
