import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

# Before the product or napari is imported, and inherited by every process that a test starts.
_HOME = Path(tempfile.mkdtemp(prefix="softmoe-tests-"))
os.environ["NAPARI_SOFTMOE_CACHE"] = str(_HOME / "cache")
os.environ["NAPARI_CONFIG"] = str(_HOME / "napari.yaml")
os.environ["OMP_NUM_THREADS"] = "1"  # at toy size, more threads only wait for each other
if sys.platform == "linux":
    os.environ["QT_QPA_PLATFORM"] = "xcb"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_SOFTMOE_DATA", str(tmp_path / "user data"))


@pytest.fixture(scope="session")
def data():
    """The real slides, which are not in the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("SOFTMOE_REQUIRE_DATA") else pytest.skip)("../shared/data is absent")
    return folder


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command in this process, and check its exit status."""
    from napari_softmoe.cli.app import main

    monkeypatch.setattr("napari_softmoe.scoring.batch.CHECKPOINT_S", 1e9)  # or what is printed would depend on the load

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        ran = Ran(stopped.value.code, *capsys.readouterr())
        assert ran.code == code, ran
        return ran

    return run


@pytest.fixture(scope="session")
def trained_study(tmp_path_factory):
    """Generated whole slides with small lesions, and the model ``toy`` that was trained on them. Do not change it."""
    from made.studies import build_trained_study

    return build_trained_study(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def toy(trained_study):
    return trained_study.load_model("toy")


@pytest.fixture(scope="session")
def toy_trunk(tmp_path_factory):
    from made.trunks import write_trunk

    return write_trunk(tmp_path_factory.mktemp("trunk") / "vit")


@pytest.fixture(scope="session")
def fine_toy(tmp_path_factory):
    """The model ``fine``, with two looks, from the labels of `trained_study`'s slides. It is in no study."""
    from made.studies import unpack_toy

    return unpack_toy("fine", tmp_path_factory.mktemp("fine"))


@pytest.fixture
def study(trained_study, tmp_path):
    """A copy of the trained study, with its test slides scored."""
    from napari_softmoe import open_study

    shutil.copytree(trained_study.folder, tmp_path / "study")
    return open_study(tmp_path / "study")


@pytest.fixture
def small_lab(tmp_path, monkeypatch):
    """Two validation and four test slides, and the model ``first``, which has scored nothing yet."""
    from made.labs import build_lab, without_pictures

    without_pictures(monkeypatch)
    return build_lab(tmp_path / "lab")
