import shutil

import pytest
from made.labs import Lab, build_lab, command, without_pictures


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    without_pictures(monkeypatch)


@pytest.fixture
def lab(tmp_path):
    return build_lab(tmp_path / "lab")


@pytest.fixture(scope="session")
def _scored_lab(tmp_path_factory):
    lab = build_lab(tmp_path_factory.mktemp("scored"))
    assert command(*lab.score()) == 0
    return lab


@pytest.fixture
def scored(_scored_lab, tmp_path):
    """A copy of a lab, slides and all, whose test slides ``first`` has scored."""
    return Lab(shutil.copytree(_scored_lab.root, tmp_path / "lab"))
