"""The manual's examples, run as they are printed. Only the packaged model and recipe give way to toys."""

import ast
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import shapely
import typer.main
from made.labs import SLIDES, draw, read_csv, without_pictures, write_csv, write_model
from made.studies import write_recipe

import napari_softmoe
from napari_softmoe.cli.app import app
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # so small a study earns many


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("napari-softmoe ")]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The working folder of someone who follows the manual. Returns the toy model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    without_pictures(monkeypatch)
    rows = []
    for name, split in ({"009": "train", "010": "train"} | SLIDES).items():
        draw(tmp_path / "slides" / f"{name}.tif", malignant=int(name) % 2, seed=int(name))
        rows.append({"slide": name, "label": ("benign", "malignant")[int(name) % 2], "split": split, "site": name[-1]})
    write_csv(tmp_path / "labels.csv", rows)
    shutil.copy(tmp_path / "slides" / "013.tif", tmp_path / "case.svs")
    return write_model(tmp_path / "toy")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_is_a_valid_call(page):
    for arguments in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context(command.name, arguments)
    for code in blocks(page, "python"):
        ast.parse(code)


def test_the_researchers_and_qupaths_commands_run_in_order(desk, run):
    recipe = write_recipe(Path("toy.toml"), training={"steps": 4, "validate_every": 4, "candidate_bags": 2})
    write_regions(Regions((Region(areas_of(shapely.box(64, 32, 160, 96))),)), Path("drawn.geojson"))
    run("score", "case.svs", "--model", desk, "--exact", "--out", "results")
    for arguments in [*commands(ROOT / "docs/researcher.md"), *commands(ROOT / "docs/qupath.md")]:
        if arguments[:2] == ["export", "benchmark"]:
            run("qupath", "send", "study", "slides/013.tif", "drawn.geojson", "--rater", "synthetic")
            shutil.copytree("study/heatmaps/first", "their-heatmaps")
        toy = recipe if arguments[0] == "train" else desk
        run(*(toy if word == "starter" else word for word in arguments))
    assert len(read_csv(Path("study/reports/slides.csv"))) == 4 and Path("for-qupath/013.geojson").is_file()


def test_the_python_page_runs(desk, capsys):
    for code in blocks(ROOT / "docs/python.md", "python"):
        exec(code.replace('"starter"', repr(str(desk))), {})
    assert napari_softmoe.open_heatmap("case.ome.zarr").verdict.label == "malignant"
    assert "current Malignant" in capsys.readouterr().out


def test_the_notebook_runs_and_shows_tables_and_pictures(desk):
    notebook = json.loads((ROOT / "examples/study.ipynb").read_text(encoding="utf-8"))
    names, shown = {}, []
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = "".join(cell["source"]).replace('"starter"', repr(str(desk))).splitlines()
            exec("\n".join(statements), names)
            shown.append(eval(last, names))
    counts, scores, slide, heatmap, models = shown
    assert counts["test", "malignant"] == 2 and list(scores.verdict) == ["malignant", "benign"] * 2
    assert slide._repr_png_().startswith(b"\x89PNG") and heatmap._repr_png_().startswith(b"\x89PNG")
    assert list(models.auc) == [1]


def test_the_other_steps_take_text_paths_and_say_what_is_valid(desk):
    assert list(napari_softmoe.init_study("study", "labels.csv", "slides").site)[:2] == ["9", "0"]
    recipe = write_recipe(Path("toy.toml"), training={"validate_every": 2, "candidate_bags": 2})
    model = napari_softmoe.train_model("study", "mine", str(recipe), changes={"training": {"steps": 2}}, device="cpu")
    napari_softmoe.score_study("study", model, splits="test", exact=True)
    assert sorted(napari_softmoe.draw_round("study", "r", model).slide) == ["013", "014", "015", "016"]
    study = napari_softmoe.open_study("study")
    assert study.open_slide("013").width == 192 and study.load_model(model.folder).key == model.key
    with pytest.raises(napari_softmoe.SoftMoEError, match="Use train, validation, test, gray_zone"):
        study.entries("tset")
