"""Features out and in, attention MIL, and cross-validation."""

import csv
import shutil

import h5py
import numpy as np
import pytest
import shapely
import torch
from made.studies import keep_only, lesion_of
from made.trunks import fine_recipe
from scipy.special import expit

from napari_softmoe import SoftMoEError, load_model, open_heatmap, open_study, score_slide
from napari_softmoe.cli.app import main
from napari_softmoe.core.caches import Cache
from napari_softmoe.interop.features import open_scene
from napari_softmoe.models.predictors import FeaturePredictor, open_predictor
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.training.folds import fold_studies, run_training

BRIEF = """
extends = "{}"
features = {{ hidden = 16 }}
training = {{ steps = 100, learning_rate = 0.01, validate_every = 50, average_steps = 5 }}
"""


@pytest.fixture(scope="module")
def exported(trained_study, fine_toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("features")
    with pytest.raises(SystemExit, match="0"):
        main(["features", str(trained_study.folder), "--out", str(out), "--model", str(fine_toy.folder)])
    return out


@pytest.fixture
def blind(study):
    """The study, with its slides out of reach."""
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(".tif", ".gone.tif"))
    return open_study(study.folder)


def train_on(exported, study, run, recipe, *options):
    (study.folder / "r.toml").write_text(BRIEF.format(recipe))
    return run("train", study.folder, "--features", exported, "--recipe", study.folder / "r.toml", "--name=m", *options)


def test_the_file_has_tridents_layout_and_the_trunks_features(exported, trained_study, fine_toy):
    from napari_softmoe.models.weights import load_network

    with h5py.File(exported / "s13.h5") as file:
        coords, features, about = file["coords"][:], file["features"][:], dict(file["coords"].attrs)
        assert file["feats"].shape == features.shape and file["features"].attrs["encoder"]
    assert (about["patch_size_level0"], about["level0_width"], about["overlap"]) == (32, 768, 0)
    assert coords.min(0).tolist() == [32, 32] and coords.max(0).tolist() == [704, 448]
    network, (x, y) = load_network(fine_toy), coords[40]
    pixels = torch.from_numpy(trained_study.open_slide("s13").read(x, y, 32, 32)[None].copy())
    np.testing.assert_allclose(
        features[40], network.encode(network.normalise(pixels), "close")[0].mean((0, 1)), atol=0.05
    )


def test_a_rerun_writes_only_what_is_missing_and_stamp_gets_micrometres(
    exported, trained_study, fine_toy, run, tmp_path, monkeypatch
):
    arguments = ("features", trained_study.folder, "--model", fine_toy.folder, "--split=gray_zone", "--out")
    run(*arguments, tmp_path, "--stamp")
    with h5py.File(tmp_path / "s18.h5") as file:
        assert file.attrs["tile_size_um"] == 64 and file["coords"][:].min() == 64
    monkeypatch.delattr(Scorer, "score_tiles")
    assert "s18: 308 tiles" in run(*arguments, exported).out


@pytest.mark.parametrize("recipe", ["attention-mil", "feature-camel2"])
def test_a_model_learns_and_scores_from_features_alone(recipe, exported, blind, run):
    train_on(exported, blind, run, recipe)
    run("score", blind.folder, "--model=m")
    for name, label in (("s12", "benign"), ("s13", "malignant")):
        heatmap = open_heatmap(blind.heatmap_path("m", name))
        assert heatmap.verdict.label == label
    lesion = shapely.box(*lesion_of(13))
    # The cutoff of top_k lights a twentieth of benign tiles.
    most = lesion.area if recipe == "attention-mil" else 4 * lesion.area
    assert heatmap.outline.covers(lesion) and heatmap.outline.area <= most
    assert (heatmap.info.operating_point.rule == "attention") == (recipe == "attention-mil")
    run("calibrate", blind.folder, "--model=m", "--name=sure", "--specificity=0.5")
    with pytest.raises(SoftMoEError, match="cannot read pixels"):
        open_predictor(blind.load_model("sure"))


def test_another_study_is_told_to_give_its_own_features(exported, study, run):
    other = shutil.copytree(study.folder, study.folder.with_name("other"))
    train_on(exported, study, run, "attention-mil", "--steps=5")
    run("score", study.folder, "--model=m")
    model = study.model_folder("m")
    said = run("report", study.folder, "--external", other, code=1).err
    assert f"score {other} --model {model} --split all --features FOLDER" in said

    run("score", other, "--model", model, "--split=gray_zone", "--features", exported)
    elsewhere = open_study(other)
    assert elsewhere.heatmaps("m").of(elsewhere.entry("s13")).remedy.endswith("--features FOLDER")
    assert "--features" not in study.heatmaps("m").of(study.entries("train")[0]).remedy


def test_a_file_of_clam_is_placed_by_its_steps_and_one_of_another_encoder_is_refused(exported, study, run, tmp_path):
    with h5py.File(tmp_path / "clam.h5", "w") as file:
        file["coords"] = [(10, 20), (266, 20), (522, 20), (10, 276), (1000, 900)]
        file["features"] = np.ones((5, 7))
    assert open_scene(tmp_path / "clam.h5", mpp=0.5).tile_um == 128
    with pytest.raises(SoftMoEError, match="resolution"):
        open_scene(tmp_path / "clam.h5")
    mixed = shutil.copytree(exported, tmp_path / "mixed")
    shutil.copy(tmp_path / "clam.h5", mixed / "s03.h5")
    said = run("train", study.folder, "--features", mixed, "--name=m", code=1).err
    assert "s03.h5: has 7 features" in said


def test_folds_hold_out_each_patient_once_and_no_test_slide(trained_study):
    parts = fold_studies(trained_study, 3, 0)
    held_out = sorted(entry.slide for part in parts for entry in part.entries("test"))
    assert held_out == [f"s{number:02}" for number in range(12)]
    for part in parts:
        assert sorted(entry.slide for entry in part.cohort) == held_out
        assert all(
            {entry.label for entry in part.entries(split)} == {"benign", "malignant"}
            for split in ("train", "validation", "test")
        )
    with pytest.raises(SoftMoEError, match="too few"):
        fold_studies(trained_study, 7, 0)


def test_folds_and_seeds_give_out_of_fold_rows_and_their_ensemble(exported, blind, run):
    said = train_on(exported, blind, run, "feature-camel2", "--folds=2", "--seeds=2", "--steps=30").out
    assert said.count("AUC") == 1
    model = blind.load_model("m")
    with (blind.folder / "folds" / "m.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == 24 and model.spec.operating_point.malignant_patients == 6
    for row in rows:
        member = load_model(model.folder / "members" / f"fold{row['fold']}-seed{row['seed']}").spec
        assert not blind.entry(row["slide"]).identities("", member.salt) & set(member.trained_on)
        assert blind.entry(row["slide"]).identities("", model.spec.salt) & model.spec.seen
    features = np.random.default_rng(0).normal(size=(9, model.spec.architecture.backbone.width)).astype(np.float32)
    each = [
        FeaturePredictor(load_model(folder)).predict(features).logits for folder in (model.folder / "members").iterdir()
    ]
    np.testing.assert_allclose(
        expit(FeaturePredictor(model).predict(features).logits), expit(each).mean(axis=0), atol=1e-6
    )


def test_an_ensemble_on_pixels_shares_the_trunks_work_and_averages_its_members(study, toy_trunk, monkeypatch, tmp_path):

    monkeypatch.setenv("NAPARI_SOFTMOE_CACHE", str(tmp_path / "cache"))
    keep_only(study, "s00", "s01", "s08", "s09")
    passed, put = [], Cache.put
    monkeypatch.setattr(Cache, "put", lambda cache, key, values: passed.append(key) or put(cache, key, values))
    recipe = fine_recipe(toy_trunk, sources={"tiles_per_slide": 8}, training={"steps": 3, "candidate_bags": 1})
    model = run_training(open_study(study.folder), recipe, "both", "cpu", seeds=2)
    assert 500 < len(passed) == len(set(passed))
    slide = study.open_slide("s01")
    members = [score_slide(slide, folder, exact=True, quick=True) for folder in (model.folder / "members").iterdir()]
    mean = np.mean([member.patch_logits.wide for member in members], axis=0)
    np.testing.assert_allclose(score_slide(slide, model, exact=True, quick=True).patch_logits.wide, mean, atol=0.01)
    assert np.nanmax(abs(members[0].patch_logits.wide - mean)) > 0.05
