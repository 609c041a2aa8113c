"""The manual's examples, run as they are printed. Only the packaged model and recipe give way to toys."""

import ast
import json
import shutil
import socket
import tomllib
from pathlib import Path

import pytest
import shapely
import typer.main
from distributed import LocalCluster
from made.adapting import briskly
from made.hub import serving
from made.labs import SLIDES, draw, read_csv, without_pictures, write_csv, write_model
from made.manual import PAGES, ROOT, blocks, commands
from made.published import write_torchscript
from made.rounds import described, entry, grades_file
from made.slides import PINK, PURPLE
from made.studies import write_recipe
from made.trunks import fine_recipe
from PIL import Image

import napari_softmoe
from napari_softmoe.cli.app import app
from napari_softmoe.models.published.config import read_config
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.training.recipe import load_recipe

LESION = (64, 32, 160, 96)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # so small a study earns many


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The working folder of someone who follows the manual. Returns the toy model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    without_pictures(monkeypatch)
    rows = []
    for name, split in ({f"{number:03}": "train" for number in (9, 10, *range(21, 31))} | SLIDES).items():
        draw(tmp_path / "slides" / f"{name}.tif", malignant=int(name) % 2, seed=int(name))
        label = ("benign", "malignant")[int(name) % 2]
        rows.append({"slide": name, "label": label, "split": split, "site": name[-1], "scanner": "one"})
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


@pytest.fixture
def follow(desk, run, fine_toy, toy_trunk, monkeypatch):
    """Run a page's commands in order. A window closes as soon as it is open."""
    monkeypatch.setattr("napari_softmoe.cli.view.require_window", lambda: None)
    briskly(monkeypatch, steps=2)

    Path("toy recipe.toml").write_text(fine_recipe(toy_trunk).as_toml())

    def follow(page, first=0, last=None):
        for arguments in commands(ROOT / "docs" / page)[first:last]:
            name = arguments[0]
            if name in ("teach", "features"):
                arguments += ["--model", fine_toy.folder]
            if name == "score" and "--model" not in arguments:
                arguments += ["--model", desk]
            if name == "train" and "scratch" in arguments:
                arguments += ["--recipe", "toy recipe.toml"]
            elif name == "train" and not {"--recipe", "--features", "--from"} & set(arguments):
                arguments += ["--from", fine_toy.folder]
            toys = {"starter": desk, "kaiko-s16": toy_trunk}
            run(*(toys.get(word, word) for word in arguments), *["--steps=2"] * (name == "train"))

    return follow


@pytest.fixture
def scored(desk, run):
    """The study of 'Run a study', with the model ``first`` and its heatmaps, and the slide ``case`` in results."""
    run("init", "study", "--table", "labels.csv", "--slides", "slides")
    write_model(Path("study/models/first"))
    run("score", "study", "--model", "first", "--exact")
    run("score", "case.svs", "--model", desk, "--exact", "--out", "results")
    write_regions(Regions((Region(areas_of(shapely.box(*LESION))),)), Path("drawn.geojson"))


def draw_in_study(run, slide):
    run("qupath", "send", "study", f"slides/{slide}.tif", "drawn.geojson", "--rater", "synthetic")


def write_mask(path):
    mask = Image.new("L", (192, 128), 1)
    mask.paste(2, LESION)
    path.parent.mkdir(exist_ok=True)
    mask.save(path)


def test_every_page_with_commands_is_followed():
    here = Path(__file__).read_text(encoding="utf-8") + Path(__file__).with_name("test_demo.py").read_text("utf-8")
    assert [page.name for page in PAGES if commands(page) and f'"{page.name}"' not in here] == []


def test_run_a_study(follow, run):
    write_regions(Regions((Region(areas_of(shapely.box(*LESION))),)), Path("drawn.geojson"))
    follow("train.md")
    follow("researcher.md", last=-2)
    draw_in_study(run, "013")
    shutil.copytree("study/heatmaps/first", "their-heatmaps")
    follow("researcher.md", first=-2)
    assert len(read_csv(Path("study/reports/slides.csv"))) == 4 and Path("study/rounds/r1/round.json").is_file()


def test_pathology_encoders(scored, follow, monkeypatch):
    monkeypatch.setattr("napari_softmoe.training.adapting.further._COPYING", {"steps": 2})
    follow("trunks.md")
    assert "Before and after" in Path("study/models/kaiko/README.md").read_text(encoding="utf-8")


def test_published_models(scored, follow, tmp_path, monkeypatch):
    write_torchscript(tmp_path / "hub/kaczmarj/breast-tumor-resnet34.tcga-brca", ("Other", "Tumor"), (PINK, PURPLE))
    with serving(tmp_path / "hub", monkeypatch):
        follow("models.md")
    rows = read_csv(Path("study/reports/overview.csv"))
    assert [(row["model"], row["auc"]) for row in rows] == [
        ("first", "1.0"),
        ("breast-tumor-resnet34.tcga-brca", "1.0"),
    ]
    Path("config.json").write_text(blocks(ROOT / "docs/models.md", "json")[0])
    assert read_config(Path()).preprocessing["input_px"] == 224


def test_score_a_slide(follow):
    shutil.copy("case.svs", "one-more.svs")
    follow("scoring.md")
    assert len(read_csv(Path("results/scores.csv"))) == len(list(Path("slides").iterdir())) + 1
    assert napari_softmoe.load_model("starter-standalone").spec.trunk is None


def test_measures(scored, follow):
    follow("measures.md")
    assert napari_softmoe.measure_tumour("drawn.geojson", "case.svs")["tumour_mm2"] > 0


def test_qupath(scored, follow):
    follow("qupath.md")
    assert Path("for-qupath/013.geojson").is_file() and Path("starter-wsinfer/config.json").is_file()


def test_the_report(scored, follow):
    rows = [{"slide": f"o{n}", "label": ("benign", "malignant")[n % 2]} for n in range(4)]
    for n, row in enumerate(rows):
        draw(Path(f"other-slides/{row['slide']}.tif"), malignant=n % 2, seed=100 + n)
    write_csv(Path("other.csv"), rows)
    scores = [row | {"site": "a", "score": n % 2, "ours": n % 2, "theirs": n / 4} for n, row in enumerate(rows)]
    write_csv(Path("scores.csv"), scores)
    follow("report.md")
    assert "other-study" in Path("study/reports/report.html").read_text(encoding="utf-8")
    assert Path("study/reports-anonymous-key.csv").is_file()


def test_region_files_and_masks(scored, follow):
    corners = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in shapely.box(*LESION).exterior.coords)
    region = f"<Regions><Region><Vertices>{corners}</Vertices></Region></Regions>"
    Path("case.xml").write_text(f'<Annotations><Annotation Name="Tumor">{region}</Annotation></Annotations>')
    write_mask(Path("masks/013.png"))
    follow("regions.md")
    assert napari_softmoe.read_regions("study/regions/annotator-1/013.geojson").union("tumor").bounds == LESION


def write_tiles(path):
    tiles = [{"x": x, "y": y, "score": 0.9 if x == 64 else 0.1} for x in (0, 64, 128) for y in (0, 64)]
    path.parent.mkdir(exist_ok=True)
    write_csv(path, tiles)


def test_import_heatmaps(scored, follow, monkeypatch):
    shown = []
    monkeypatch.setattr("napari_softmoe.plugin.windows.viewing_window", lambda session: session.current.heatmap)
    monkeypatch.setattr("napari_softmoe.plugin.windows.run", shown.append)
    write_tiles(Path("tiles.csv"))
    for name in SLIDES:
        write_tiles(Path(f"wsinfer-results/{name}.csv"))
    follow("import.md")
    assert shown[0].outline.bounds == pytest.approx((64, 0, 128, 128), abs=2)
    assert {row["model"] for row in read_csv(Path("study/reports/models.csv"))} == {"first", "wsinfer"}


def test_features(scored, follow):
    follow("features.md")
    assert len(read_csv(Path("study/heatmaps/mil/scores.csv"))) == 4
    assert "own probability for the slide" in Path("study/reports/report.html").read_text(encoding="utf-8")


def test_teach_the_model(scored, follow, run):
    shutil.copy("drawn.geojson", "strokes.geojson")
    shutil.rmtree("results")
    draw_in_study(run, "009")
    follow("teach.md")
    assert napari_softmoe.open_heatmap("results/case.ome.zarr").info.origin == "taught"
    assert napari_softmoe.load_model("study/models/taught-1").spec.tiles.patches > 1


def test_recipes(scored, follow, run):
    draw_in_study(run, "009")
    write_mask(Path("masks/009.png"))
    follow("recipes.md")
    assert len(list(Path("study/models/cv/members").iterdir())) == 5


def test_grade_in_a_browser(scored, follow, run, monkeypatch):
    monkeypatch.setattr("napari_softmoe.web.server.run", lambda *_: None)
    monkeypatch.setattr("socket.create_server", lambda _, family, bind=socket.create_server: bind(("127.0.0.1", 0)))
    run("round", "study", "--name", "r1", "--model", "first")
    follow("browser.md", last=-1)
    page = described(Path("for-rater-c/round.js").read_text())
    Path("grades-rater-c.json").write_text(json.dumps(grades_file(page, entry(page["cases"][0]))))
    follow("browser.md", first=-1)
    run("report", "study")
    assert [(row["rater"], row["given_in"]) for row in read_csv(Path("study/reports/grades.csv"))] == [
        ("Rater C", "folder")
    ]


def test_clusters(scored, run):
    (arguments,) = commands(ROOT / "docs" / "cluster.md")
    shutil.rmtree("study/heatmaps")
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        run(*(cluster.scheduler_address if word.startswith("tcp:") else word for word in arguments))
    assert len(read_csv(Path("study/heatmaps/first/scores.csv"))) == 4


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "toml")])
def test_each_recipe_loads(text, tmp_path):
    (tmp_path / "recipe.toml").write_text(text, encoding="utf-8")
    settings = load_recipe(str(tmp_path / "recipe.toml")).model_dump()
    tables = {name: table for name, table in tomllib.loads(text).items() if isinstance(table, dict)}
    assert all(table.items() <= settings[name].items() for name, table in tables.items())


def test_the_python_page_runs(desk, capsys):
    for code in blocks(ROOT / "docs/python.md", "python"):
        exec(code.replace('"starter"', repr(str(desk))), {})
    assert napari_softmoe.open_heatmap("case.ome.zarr").verdict.label == "malignant"
    assert "current Malignant" in capsys.readouterr().out


def test_a_study_says_why_it_takes_no_python_object(scored):
    with pytest.raises(napari_softmoe.SoftMoEError, match="Give it to score_slide"):
        napari_softmoe.score_study("study", object())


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


def test_features_imports_and_teaching_from_python(scored, fine_toy, run, monkeypatch):
    briskly(monkeypatch, steps=2)
    written = napari_softmoe.export_features("study", "features", fine_toy, splits="test", exact=True)
    assert list(written.slide) == ["013", "014", "015", "016"] and written.tiles.min() > 0

    write_tiles(Path("theirs/013.csv"))
    write_tiles(Path("theirs/stranger.csv"))
    with pytest.warns(UserWarning, match="stranger.csv: is named after no slide"):
        imported = napari_softmoe.import_heatmaps("study", "theirs", "tool", cutoff=0.7)
    assert list(imported[imported.file != ""].slide) == ["013"]
    assert napari_softmoe.open_heatmap("study/heatmaps/tool/013.ome.zarr").cutoff == pytest.approx(0.7)

    draw_in_study(run, "009")
    compared = napari_softmoe.teach_model("study", "taught", fine_toy, device="cpu")
    assert list(compared) == ["what", "before", "after"] and len(compared)

    corrected = napari_softmoe.teach_slide("case.svs", "corrected", "drawn.geojson", fine_toy, device="cpu")
    assert corrected.content_hash == napari_softmoe.open_heatmap("corrected/case.ome.zarr").content_hash
    write_mask(Path("masks/015.png"))
    drawn = napari_softmoe.import_regions("study", "masks", "synthetic", classes={"2": "tumor", "1": "other"})
    assert drawn.values.tolist() == [["015", "done"]]

    tables = napari_softmoe.report_study("study", anonymous=True)
    assert "013" in list(tables["slides"].slide)
    assert "013" not in {row["slide"] for row in read_csv(Path("study/reports-anonymous/slides.csv"))}
