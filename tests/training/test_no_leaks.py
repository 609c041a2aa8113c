"""What a model has seen stays known, what it has not seen sets its threshold, and its card says what ran."""

import re

import h5py
import numpy as np
import pytest
import shapely
from made.adapting import briskly
from made.labs import Lab, draw, immunostain, read_csv, without_pictures, write_csv, write_model
from made.trunks import fine_recipe
from scipy.special import expit

from napari_softmoe import load_model
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.training.folds import run_training

SPLITS = ["train"] * 8 + ["validation"] * 4 + ["test"] * 2
BRIEF = 'extends = "feature-camel2"\nfeatures = { hidden = 8 }\ntraining = { steps = 30, learning_rate = 0.02 }'


@pytest.fixture
def lab(tmp_path, run, monkeypatch):
    """Slides ``name0`` to ``name13``, of which the odd ones are malignant."""
    without_pictures(monkeypatch)
    lab = Lab(tmp_path)
    rows = []
    for number, split in enumerate(SPLITS):
        draw(lab.slide(f"name{number}"), malignant=number % 2, seed=number)
        label = ("benign", "malignant")[number % 2]
        rows.append({"slide": f"name{number}", "patient": f"mrn{number}", "label": label, "split": split})
    write_csv(lab.table, rows)
    run(*lab.init)
    (tmp_path / "brief.toml").write_text(BRIEF)
    return lab


@pytest.fixture
def features(lab, run):
    def write(**spec):
        model = write_model(lab.root / "t", **spec)
        run("features", lab.folder, "--model", model, "--out", lab.root / "f", "--exact")

    return write


@pytest.fixture
def train(lab, run):
    recipe = ("--recipe", lab.root / "brief.toml")
    return lambda *options, code=0: run(
        "train", lab.folder, "--name=m", "--features", lab.root / "f", *recipe, *options, code=code
    )


def test_a_model_on_features_inherits_whom_their_model_saw(lab, features, train, run):
    features(salt="pepper", trained_on=sorted(lab.study.entry("name13").identities("", "pepper")))
    train()
    run(*lab.score("m"))
    assert lab.standings("m") == {"name12": "current", "name13": "leaking"}


def test_folds_are_not_measured_on_patients_that_shaped_the_features(lab, features, train):
    features(trained_on=sorted(lab.study.entry("name3").identities("")))
    assert "was used to train the model that made the features" in train("--folds=2", code=1).err


@pytest.mark.parametrize("twin", ["name9", "name13"])
def test_one_feature_file_in_two_splits_is_refused(twin, lab, features, train):
    features()
    with h5py.File(lab.root / "f" / "name1.h5") as original, h5py.File(lab.root / "f" / f"{twin}.h5", "r+") as copy:
        copy["features"][:] = original["features"][:]
    assert "are the same file" in train(code=1).err


@pytest.mark.parametrize("foreign", [False, True])
def test_an_immunostain_gets_no_verdict_through_features_or_in_folds(foreign, lab, features, train, run):
    immunostain(lab.slide("name12"))
    immunostain(lab.slide("name2"), seed=1)
    features()
    for path in (lab.root / "f").glob("*.h5") if foreign else ():
        with h5py.File(path, "r+") as file:
            file.attrs.clear()
    train("--folds=2")
    run(*lab.score("m"))
    assert [lab.scores("m")[slide]["verdict"] for slide in ("name12", "name13")] == ["none", "malignant"]
    assert "immunostain" in lab.scores("m")["name12"]["reason"]
    assert [row["verdict"] for row in read_csv(lab.folder / "models/m/folds.csv")].count("none") == 1


def test_an_ensembles_threshold_is_fitted_on_all_that_is_out_of_fold(lab, features, train, run):
    features()
    printed = train("--folds=3").out
    rows = read_csv(lab.folder / "models/m/folds.csv")
    point = load_model(lab.folder / "models/m").spec.operating_point
    logits = {
        label: [float(r["score_logit"]) for r in rows if r["label"] == label] for label in ("benign", "malignant")
    }
    assert (point.malignant_patients, point.benign_patients, point.out_of_fold) == (6, 6, True)
    assert point.threshold == pytest.approx(expit((max(logits["benign"]) + min(logits["malignant"])) / 2))
    others = [float(row["score_logit"]) for row in rows if row["fold"] != "1"]
    midway = expit(np.mean(sorted(others)[3:5]))
    assert [float(row["threshold"]) for row in rows if row["fold"] == "1"] == pytest.approx([midway] * 4)
    assert len(re.findall("AUC", printed)) == 1

    assert "needs 19 patients" in run("calibrate", lab.folder, "--model=m", "--sensitivity=0.95", code=1).err
    run("calibrate", lab.folder, "--model=m", "--name=sure", "--sensitivity=0.8")
    refitted = load_model(lab.folder / "models/sure").spec.operating_point
    assert sum(value >= refitted.threshold_logit for value in logits["malignant"]) == 5


def test_a_models_folder_names_no_patient_and_no_slide(lab, features, train):
    features()
    train("--folds=2")
    texts = [path.read_bytes() for path in (lab.folder / "models/m").rglob("*") if path.is_file()]
    assert not any(re.search(rb"mrn\d|name\d", text) for text in texts)
    assert {row["patient"] for row in read_csv(lab.folder / "folds/m.csv")} == {f"mrn{number}" for number in range(12)}


def brief_recipe(trunk, /, **changes):
    return fine_recipe(
        trunk, training={"steps": 2, "validate_every": 2, "average_steps": 0, "candidate_bags": 1}, **changes
    )


def send_drawing(lab, run, slide, box=(64, 32, 160, 96)):
    write_regions(Regions((Region(areas_of(shapely.box(*box))),)), lab.root / "drawn.geojson")
    run("qupath", "send", lab.folder, lab.slide(slide), lab.root / "drawn.geojson", "--rater", "synthetic")


def test_card_and_methods_say_what_ran(lab, toy_trunk, run):
    for slide in ("name1", "name3", "name5", "name7", "name9", "name11"):
        send_drawing(lab, run, slide)
    recipe = brief_recipe(toy_trunk, tail={"mlp": "dense"}, sources={"regions": 1})
    run_training(lab.study, recipe, "m", "cpu", folds=2)
    run(*lab.score("m"))
    run("report", lab.folder)
    card = (lab.folder / "models/m/README.md").read_text(encoding="utf-8")
    for text in (card, lab.report()["methods"][1]):
        assert "Soft MoE" not in text
        assert "average of 2 networks, each a ViT of 2 blocks from vit, frozen, under a head with a dense MLP" in text
        assert "drawn regions (6 slides, weight 1), on 12 slides (6 malignant) of 12 patients, in 2 folds" in text
        assert len(re.findall(r"AUC (?:was|of|is) \d", text)) <= 1


def test_cached_tokens_are_not_shared_between_trunks_with_other_heads(lab, toy_trunk, tmp_path, monkeypatch):
    def key(name, heads):
        return run_training(lab.study, brief_recipe(toy_trunk, trunk={"heads": heads}), name, "cpu").key

    key("two", 2)
    after_two = key("four", 4)
    monkeypatch.setenv("NAPARI_SOFTMOE_CACHE", str(tmp_path / "empty cache"))
    assert after_two == key("four again", 4)


@pytest.mark.parametrize("change", ["nothing", "drawing", "slide"])
def test_a_stopped_run_in_folds_keeps_a_member_only_if_nothing_has_changed(change, lab, toy_trunk, run):
    def stop_in_the_second_fold(stage, *_):
        if "fold 2" in stage:
            raise KeyboardInterrupt

    for slide in ("name1", "name3", "name5", "name7", "name9", "name11"):
        send_drawing(lab, run, slide)
    recipe = brief_recipe(toy_trunk, sources={"regions": 1})
    with pytest.raises(KeyboardInterrupt):
        run_training(lab.study, recipe, "m", "cpu", stop_in_the_second_fold, folds=2)
    if change == "drawing":
        send_drawing(lab, run, "name1", (64, 32, 100, 96))
    if change == "slide":
        draw(lab.slide("name0"), malignant=False, seed=99)
    stages = set()
    run_training(lab.study, recipe, "m", "cpu", lambda stage, *_: stages.add(stage), folds=2)
    assert ("Training (fold 1, seed 0)" in stages) == (change != "nothing")


def test_teaching_is_measured_only_on_patients_whom_neither_model_has_seen(lab, toy_trunk, run, monkeypatch):
    briskly(monkeypatch, steps=2)
    run_training(lab.study, brief_recipe(toy_trunk), "start", "cpu")
    printed = run("teach", lab.folder, "--model=start", "--name=taught").out
    assert "4 patients, each left out in turn" in printed
