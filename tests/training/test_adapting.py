import numpy as np
import pytest
import shapely
from made.adapting import LESION, LOOK_ALIKE, briskly, build_study
from made.labs import read_csv, without_pictures
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import SoftMoEError, score_slide, teach_model, train_model
from napari_softmoe.core.progress import Listener
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.teaching.strokes import Strokes
from napari_softmoe.training.adapting import further, starting_maps
from napari_softmoe.training.adapting.tile_choice import choose_tiles
from napari_softmoe.training.data.labels import Polygons
from napari_softmoe.training.recipe import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # so small a study earns many


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    briskly(monkeypatch)


@pytest.fixture
def lab(tmp_path):
    return build_study(tmp_path)


@pytest.fixture
def train(run, fine_toy):
    return lambda study, *options, **how: run(
        "train", study.folder, "--name=ours", "--from", fine_toy.folder, *options, **how
    )


def outlined_share(study, slide, model, box):
    return (score_slide(study.open_slide(slide), model, exact=True).outline & shapely.box(*box)).area / 64**2


def draw(run, study, slide, box):
    path = study.folder.parent / "drawn.geojson"
    write_regions(Regions((Region(areas_of(shapely.box(*box))),)), path)
    run("qupath", "send", study.folder, study.slide_path(study.entry(slide)), path, "--rater", "synthetic")


def test_labels_alone_halve_the_false_alarms_and_keep_the_lesion(lab, train, fine_toy, monkeypatch):
    briskly(monkeypatch, steps=48, validate_every=24)
    said = train(lab).out
    ours = lab.load_model("ours")
    assert outlined_share(lab, "a13", ours, LOOK_ALIKE) < outlined_share(lab, "a13", fine_toy, LOOK_ALIKE) / 2
    assert outlined_share(lab, "a13", ours, LESION) > 0.7
    assert [score_slide(lab.open_slide(name), ours, exact=True).verdict.label for name in ("a12", "a13")] == [
        "benign",
        "malignant",
    ]
    assert "12 patients, each left out in turn" in said
    assert "The new model is better" in said
    assert "The new model is better" in (ours.folder / "README.md").read_text(encoding="utf-8")
    assert Image.open(lab.folder / "folds" / "ours.png").width > 600
    point = ours.spec.operating_point
    assert (point.out_of_fold, point.malignant_patients, point.benign_patients) == (True, 6, 6)
    assert sorted(row["slide"] for row in read_csv(lab.folder / "folds" / "ours.csv")) == [
        f"a{n:02}" for n in range(12)
    ]


def test_shuffled_labels_gain_nothing_and_keep_the_start_calibrated(tmp_path, train, fine_toy):
    study = build_study(tmp_path, label=lambda number: number // 2 % 2)
    assert "Training gained nothing" in train(study).out
    ours = study.load_model("ours")
    assert ours.key == fine_toy.key
    assert ours.spec.trained_on == fine_toy.spec.trained_on
    assert ours.spec.operating_point.cutoff == fine_toy.spec.operating_point.cutoff
    assert ours.spec.operating_point.benign_patients == 6


def test_no_fold_learns_from_whom_it_is_measured_on_and_no_test_slide_is_read(lab, train, monkeypatch):
    learnt = []
    original = further.FurtherTraining._train

    def watched(self, sampler, left_out, stage):
        trained = {one.entry.slide for own in sampler.by_source.values() for one in own}
        learnt.append((trained, {one.example.entry.slide for one in left_out}))
        return original(self, sampler, left_out, stage)

    monkeypatch.setattr(further.FurtherTraining, "_train", watched)
    briskly(monkeypatch, steps=2)
    for name in ("a12", "a13"):
        lab.slide_path(lab.entry(name)).unlink()
    train(lab)
    everyone = {f"a{number:02}" for number in range(12)}
    assert [trained ^ left_out for trained, left_out in learnt] == [everyone] * 4
    assert sorted(slide for _, left_out in learnt for slide in left_out) == sorted(everyone)


def test_drawings_are_learnt_unasked_and_outrank_the_starting_map(tmp_path, train, run):
    study = build_study(tmp_path, patients=8, lesion=lambda number: 1)
    for number in (1, 3, 5, 7):
        draw(run, study, f"a{number:02}", LESION)
    ran = train(study)
    assert "Overlap with the drawn tumour" in ran.out
    assert outlined_share(study, "a09", study.load_model("ours"), LOOK_ALIKE) < 0.4
    assert "gives no verdicts" in ran.err


def test_teaching_a_study_is_the_same_training_with_its_strokes(tmp_path, fine_toy):
    study = build_study(tmp_path, patients=4, lesion=lambda number: 1)
    Strokes(study.open_slide("a05"), study).paint("other", shapely.box(*LOOK_ALIKE))
    with pytest.raises(SoftMoEError, match="nor a stroke or drawing, outside the test set"):
        teach_model(study, "taught", fine_toy, device="cpu")
    for name in ("a00", "a01", "a02", "a03"):
        Strokes(study.open_slide(name), study).paint("other", shapely.box(*LOOK_ALIKE))
    figures = teach_model(study, "taught", fine_toy, device="cpu").set_index("what")
    before, after = figures.loc["Strokes that it has right"]
    assert before < 0.3 < 0.7 < after
    assert train_model(study, "trained", start=fine_toy, device="cpu").key == study.load_model("taught").key


def test_a_second_training_sets_out_where_the_first_did_and_can_be_calibrated(lab, train, run, monkeypatch):
    briskly(monkeypatch, steps=8)
    train(lab)
    said = run("teach", lab.folder, "--model=ours", "--name=again").out
    assert "12 patients, each left out in turn" in said
    assert lab.load_model("again").key == lab.load_model("ours").key
    run("calibrate", lab.folder, "--model=ours", "--name=keen", "--sensitivity=0.8")
    assert lab.load_model("keen").spec.operating_point.malignant_patients == 6


def test_a_stopped_run_resumes_to_the_same_model(tmp_path, fine_toy, monkeypatch):
    briskly(monkeypatch, steps=8)
    lab = build_study(tmp_path, patients=8)

    class Watching(Listener):
        def __init__(self, stop=""):
            self.stop = stop
            self.stages = set()

        def progress(self, stage, done, total):
            self.stages.add(stage)
            if stage == self.stop:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(lab, "stopped", start=fine_toy, listener=Watching("Training (fold 3 of 4, seed 0)"))
    resumed = train_model(lab, "stopped", start=fine_toy, listener=(watching := Watching()))
    assert "Training (fold 2 of 4, seed 0)" not in watching.stages
    assert fine_toy.key != resumed.key == train_model(lab, "whole", start=fine_toy).key


def test_large_slides_are_sampled_by_the_heatmaps_that_the_study_has(tmp_path, train, run, fine_toy, monkeypatch):
    without_pictures(monkeypatch)
    study = build_study(tmp_path, patients=8, size=(384, 256))
    run("score", study.folder, "--model", fine_toy.folder, "--split=all", "--exact")
    monkeypatch.delattr(starting_maps.StartingMaps, "_scored")
    train(study, "--learn-from", "tiles_per_slide=32")
    ours = study.load_model("ours")
    assert outlined_share(study, "a09", ours, LESION) > 0.6
    assert outlined_share(study, "a09", ours, LOOK_ALIKE) < 0.25
    assert ours.spec.operating_point.max_area_mm2 == pytest.approx(384 * 256 * 0.002**2)


def test_the_chosen_tiles_hold_the_lesion_and_the_drawing_and_stand_for_all(fine_toy, tmp_path):
    slide = write_tiff(tmp_path / "s.tif", section(1024, 768, lesion=(640, 320, 672, 352)))
    start = score_slide(slide, fine_toy, exact=True)
    missed = Polygons(shapely.box(64, 640, 96, 672), shapely.Polygon())
    choice = choose_tiles(start, start.scored, missed, 32, np.random.default_rng(0))
    assert choice.squares[:2] == [(10, 1), (5, 10)]
    assert choice.tiles.sum() == 32
    assert choice.weights.sum() == pytest.approx(32 * 24)


@pytest.mark.parametrize(
    ("options", "cause", "code"),
    [
        (["--from=toy"], "has no fine map", 1),
        (["--from=nobody"], "has no model 'nobody'", 1),
        (["--from=starter", "--recipe=paper"], "starts from nothing", 2),
        (["--from=scratch", "--learn-from=starting_map=1"], "needs a start", 1),
    ],
)
def test_a_start_that_cannot_be_used_is_named(options, cause, code, trained_study, run):
    assert cause in run("train", trained_study.folder, "--name=x", *options, code=code).err


@pytest.mark.parametrize(("options", "start"), [([], "starter-2"), (["--from=scratch"], None)])
def test_the_default_is_to_start_from_the_starter(options, start, lab, run, monkeypatch):
    def stop(study, *given, **_):
        raise SystemExit(next(one for one in given if hasattr(one, "sources")).start)

    monkeypatch.setattr("napari_softmoe.training.adapting.run.adapt", stop)
    monkeypatch.setattr("napari_softmoe.training.folds.run_training", stop)
    run("train", lab.folder, "--name=x", *options, code=start)


def test_a_models_recipe_repeats_its_run(tmp_path):
    for changes in ({}, {"trunk": {"source": "phikon"}}):
        recipe = load_recipe("adapt", changes)
        (tmp_path / "recipe.toml").write_text(recipe.as_toml())
        assert load_recipe(str(tmp_path / "recipe.toml")).model_dump() == recipe.model_dump()
