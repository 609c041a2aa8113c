"""What users' scripts rely on. Add to this; never change or remove a line."""

import inspect
from pathlib import Path

import pytest
import typer.main
from made import surface

import napari_softmoe
from napari_softmoe.cli.app import app

TABLE = "--labels --label-map --label-column --patient-column --organ-column --no-header --encoding --sheet"
COMMANDS = {
    "demo": "--slide --mpp --window --no-window",
    "view": "--heatmap --mpp --reader",
    "info": "--json --mpp --reader",
    "score": "--out --model --split --mpp --device --exact --reader --budget --exclude-flagged --scheduler",
    "init": f"--table --slides --seed --mpp --slide-column --split-column --mpp-column --excluded-column {TABLE}",
    "train": "--recipe --name --trunk --steps --seed --device",
    "calibrate": "--model --name --rule --device --exact",
    "evaluate": f"--threshold --json --score-column {TABLE}",
    "round": "--name --model --cases --seed --organ --label --repeats --rater --show-diagnosis --colours",
    "grade": "--round --rater",
    "annotate": "--split --rater",
    "regions": "--json --out --classes --slide",
    "overlap": "--json --classes",
    "report": "",
    "export qupath": "--out --model",
    "export standalone": "--out",
    "export wsinfer": "--out",
    "export benchmark": "--out",
    "qupath scripts": "",
    "qupath score": "--out --region --model --mpp",
    "qupath heatmaps": "--slides --out",
    "qupath send": "--rater --status --heatmap-seen --classes",
    "qupath grade": "--rater --heatmap",
}
FUNCTIONS = {
    "open_slide": "path mpp reader",
    "load_model": "name_or_folder",
    "score_slide": "slide model mpp device exact",
    "open_heatmap": "path",
    "save_heatmap": "heatmap path",
    "read_regions": "path classes",
    "open_study": "folder",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_keeps_its_options(name):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    assert set(COMMANDS[name].split()) <= {o for one in command.params for o in (*one.opts, *one.secondary_opts)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_keeps_its_arguments_in_order(name):
    pinned = FUNCTIONS[name].split()
    assert list(inspect.signature(getattr(napari_softmoe, name)).parameters)[: len(pinned)] == pinned


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    return {*surface.calls(), *surface.outputs(tmp_path_factory.mktemp("surface"))}


def promised():
    files = Path(__file__).parent.glob("surface_*.txt")
    return {line for file in files for line in file.read_text(encoding="utf-8").splitlines()}


def test_every_default_position_key_and_column_is_kept(offered):
    assert sorted(promised() - offered) == []


def test_all_that_is_offered_is_pinned(offered):
    assert sorted(offered - promised()) == [], "add these lines to the newest surface_N.txt"


def test_the_classes_are_public():
    assert {"Slide", "Model", "Heatmap", "Regions", "Study", "SoftMoEError"} <= set(napari_softmoe.__all__)


def test_a_wrong_call_exits_2_and_a_bad_input_1(run, tmp_path):
    assert "--threshold" in run("evaluate", "table.csv", code=2).err
    ran = run("info", tmp_path / "gone.svs", "--json", code=1)
    assert not ran.out and ran.err.count("\n") == 1
