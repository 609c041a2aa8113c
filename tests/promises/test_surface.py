"""What the manual shows, and users' scripts rely on. A line goes only with an upgrade step in CHANGELOG.md."""

from pathlib import Path

import pytest
from made import surface

import napari_softmoe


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
