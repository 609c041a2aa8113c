"""Whole training runs at toy size, on generated slides with small lesions."""

import csv
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from made.processes import start, wait_for
from made.slides import section, write_tiff
from made.studies import CELL_PX, keep_only, lesion_of, write_recipe
from made.trunks import fine_recipe, tile_recipe, write_trunk
from safetensors.torch import load_file

from napari_softmoe import load_model, open_study
from napari_softmoe.scoring.run import score_slide
from napari_softmoe.training.folds import run_training
from napari_softmoe.training.recipe import load_recipe

QUICK = {"steps": 12, "validate_every": 4, "candidate_bags": 2, "validation_bags": 2}


@pytest.fixture(scope="module")
def learnt(trained_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    study = open_study(shutil.copytree(trained_study.folder, folder / "study"))
    return run_training(study, load_recipe(str(write_recipe(folder / "toy.toml"))), "learnt", "cpu")


def test_camel2_finds_small_lesions_from_slide_labels(trained_study, learnt):
    for entry in trained_study.entries("test"):
        heatmap = score_slide(trained_study.open_slide(entry), learnt)
        assert heatmap.verdict.label == entry.label
        if box := lesion_of(int(entry.slide[1:])):
            left, top, right, bottom = np.array(box) // CELL_PX
            lesion = np.zeros_like(heatmap.scored)
            lesion[top:bottom, left:right] = True
            assert heatmap.logit[lesion].min() > heatmap.logit[heatmap.scored & ~lesion].max()


def test_the_model_folder_has_card_curve_and_no_patient_id(learnt):
    assert (learnt.folder / "learning_curve.svg").exists()
    assert "Research use only" in (learnt.folder / "README.md").read_text(encoding="utf-8")
    assert "patient 0" not in (learnt.folder / "model.json").read_text()
    assert load_recipe(str(learnt.folder / "recipe.toml")).training.steps == 120
    with (learnt.folder / "learning_curve.csv").open() as stream:
        assert [row["step"] for row in csv.DictReader(stream)] == ["60", "120"]


def test_test_labels_change_neither_weights_nor_operating_point(study, tmp_path):
    recipe = load_recipe(str(write_recipe(tmp_path / "r.toml", training=QUICK)))
    first = run_training(study, recipe, "first", "cpu")
    cohort = study.folder / "cohort.csv"
    swapped = cohort.read_text().replace("benign,test", "?").replace("malignant,test", "benign,test")
    cohort.write_text(swapped.replace("?", "malignant,test"))
    changed = open_study(study.folder)
    assert [e.label for e in changed.entries("test")] != [e.label for e in study.entries("test")]
    second = run_training(changed, recipe, "second", "cpu")
    assert (first.key, first.spec.operating_point) == (second.key, second.spec.operating_point)


def test_the_paper_recipe_trains_when_shrunk_in_width_and_depth_only(tmp_path, run):
    rows = ["slide,label,split"]
    for number, split in enumerate(["train", "train", "validation", "validation"]):
        lesion = (0, 0, 256, 256) if number % 2 else None
        write_tiff(tmp_path / "slides" / f"{number}.tif", section(512, 512, lesion=lesion, seed=number), mpp=0.25)
        rows.append(f"{number},{'malignant' if lesion else 'benign'},{split}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    (tmp_path / "r.toml").write_text('extends = "paper"\n[backbone]\nwidth = 16\ndepth = 3\n')
    run("init", tmp_path / "study", "--table", tmp_path / "labels.csv", "--slides", tmp_path / "slides")
    run("train", tmp_path / "study", "--recipe", tmp_path / "r.toml", "--name", "small", "--steps", 3)
    model = load_model(tmp_path / "study" / "models" / "small")
    assert model.spec.operating_point.rule == "selected_mean"
    assert load_file(model.folder / "weights.safetensors")["backbone.blocks.0.mlp.phi"].shape == (16, 64, 4)


def test_a_killed_run_resumes_to_the_same_weights(study, tmp_path, run):
    schedule = QUICK | {"steps": 60, "validate_every": 10, "average_steps": 5}
    arguments = ("train", study.folder, "--recipe", write_recipe(tmp_path / "r.toml", training=schedule), "--name")
    with start(*arguments, "killed") as process:
        wait_for(lambda: list(study.folder.glob("models/.killed.training/*/state.pt")))
        process.kill()
    assert not study.model_folder("killed").exists()
    steps = []
    recipe = load_recipe(str(tmp_path / "r.toml"))
    resumed = run_training(
        study, recipe, "killed", "cpu", lambda stage, done, _: steps.extend([done] * (stage == "Training"))
    )
    assert steps[0] > 10
    run(*arguments, "whole")
    assert resumed.key == study.load_model("whole").key


TWO_PROCESSES = """
import os, sys, torch
from napari_softmoe.cli.app import main
from napari_softmoe.training.loop import Trainer

run = Trainer.run
def run_and_keep(self, *arguments):
    best = run(self, *arguments)
    torch.save(self.network.state_dict(), f"{sys.argv[1]}/../rank{os.environ['RANK']}.pt")
    return best
Trainer.run = run_and_keep
main(["train", *sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs gloo on the loopback interface")
def test_two_processes_end_with_identical_weights(study, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    recipe = write_recipe(tmp_path / "r.toml", training=QUICK)
    command = [sys.executable, "-c", TWO_PROCESSES, study.folder, "--recipe", recipe, "--name", "two", "--device=cpu"]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "2"}
    ranks = [subprocess.Popen(command, env=os.environ | shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    assert [process.wait(240) for process in ranks] == [0, 0]
    first, second = (torch.load(tmp_path / f"rank{n}.pt") for n in "01")
    assert all(torch.equal(first[name], second[name]) for name in first)
    # The second process's bags count: alone, the first ends elsewhere.
    alone = run_training(study, load_recipe(str(recipe)), "one", "cpu")
    heads = [load_file(m.folder / "weights.safetensors")["head.weight"] for m in (alone, study.load_model("two"))]
    assert not torch.allclose(*heads, atol=1e-4)


def test_calibrate_keeps_the_weights_and_refuses_training_patients(study, run, toy):
    run("calibrate", study.folder, "--model", "toy", "--name", "by area", "--rule", "area")
    again = study.load_model("by area")
    assert (again.key, again.spec.operating_point.rule) == (toy.key, "area")
    assert "already holds a model" in run("calibrate", study.folder, "--model", "toy", "--name", "TOY", code=1).err
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(",train,", ",validation,"))
    assert "was used to train toy" in run("calibrate", study.folder, "--model", "toy", "--name", "x", code=1).err


def test_a_recipe_that_cannot_fit_says_so_before_it_starts(study, run, tmp_path):
    (tmp_path / "r.toml").write_text('extends = "paper"\n[tail]\nexperts = 8192\n')
    assert "GB of memory" in run("train", study.folder, "--recipe", tmp_path / "r.toml", "--name", "x", code=1).err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "starter"\n[training]\nstepz = 1', "training.stepz"),
        ('extends = "starter"\n[training]\npositive_fraction = 2', "positive_fraction"),
        ('extends = "best"', "not shipped"),
        ("[training", "cannot be parsed"),
        ('extends = "paper"\n[tail]\ntrained = "blocks"', "cannot be frozen"),
    ],
)
def test_a_bad_recipe_names_its_fault(text, cause, trained_study, run, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    said = run("train", trained_study.folder, "--recipe", tmp_path / "r.toml", "--name", "x", code=1).err
    assert cause in said and "r.toml" in said


@pytest.mark.parametrize("name", ["starter-1", "dense-vit", "sparse-moe", "linear", "resnet50"])
def test_each_former_recipe_trains_on_a_frozen_trunk(name, study, tmp_path):
    trunk = write_trunk(tmp_path / "trunk", resnet=name == "resnet50")
    changes = {
        "trunk": {"source": str(trunk), "depth": None},
        "input": {"mpp": 2.0, "instance_px": CELL_PX, "input_px": CELL_PX},
        "training": QUICK | {"steps": 4, "fade_steps": 2 * (name == "starter-1")},
        "hardware": {"precision": "bfloat16" if name == "starter-1" else "auto"},
    }
    model = run_training(
        keep_only(study, "s00", "s01", "s08", "s09"), tile_recipe(tmp_path, name, **changes), "small", "cpu"
    )
    assert model.spec.trunk.source == str(trunk.resolve())
    trained = load_file(model.folder / "weights.safetensors")
    assert "head.weight" in trained and not any("patch_embed" in key or "layer1" in key for key in trained)
    assert 0 < model.spec.operating_point.threshold < 1


BASELINES = {
    "dense-vit": {"tail.mlp": "dense"},
    "sparse-moe": {"tail.mlp": "sparse_moe"},
    "resnet50": {"trunk.source": "timm/resnet50.a1_in1k"},
}


@pytest.mark.parametrize("name", BASELINES)
def test_each_baseline_differs_from_the_starter_in_one_thing_and_gives_a_fine_map(name, study, tmp_path):
    def settings(recipe):
        tables = load_recipe(recipe).model_dump(exclude={"description", "format_version"}, exclude_none=True)
        return {f"{table}.{key}": value for table, own in tables.items() for key, value in own.items()}

    assert settings(name) == settings("starter") | BASELINES[name]
    trunk = write_trunk(tmp_path / "trunk", resnet=name == "resnet50")
    tail = {"mlp": load_recipe(name).tail.mlp}
    recipe = fine_recipe(trunk, tail=tail, sources={"tiles_per_slide": 8}, training={"steps": 2, "candidate_bags": 1})
    model = run_training(keep_only(study, "s00", "s01", "s08", "s09"), recipe, "baseline", "cpu")
    fast, exact = (score_slide(study.open_slide("s01"), model, exact=exact, quick=True) for exact in (False, True))
    assert fast.info.fine_px == 16
    assert np.nanmean(abs(fast.fine - exact.fine)) < 0.05
