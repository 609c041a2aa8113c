"""Models with a fine map, at toy size: from labels alone, from masks and from drawings."""

import shutil

import numpy as np
import pytest
import shapely
import torch
from made.slides import PURPLE
from made.studies import keep_only, lesion_of
from made.trunks import fine_recipe
from PIL import Image
from safetensors.torch import load_file

from napari_softmoe import SoftMoEError, open_study, score_slide
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, RegionsInfo, areas_of
from napari_softmoe.study.annotating import regions_path
from napari_softmoe.training.augment import recolour
from napari_softmoe.training.patch_objective import known_loss, top_loss
from napari_softmoe.training.recipe import Augment
from napari_softmoe.training.sampler import Sampler
from napari_softmoe.training.start import blueprint
from napari_softmoe.training.tiles import Tile, TileReader
from napari_softmoe.training.train import gather_material, study_scorer, train

BRIEF = {"steps": 4, "validate_every": 2, "candidate_bags": 1}
FEW = {"tiles_per_slide": 8}
MASKS = {"masks": 1, "tumour_values": [2], "other_values": [1]}


def iou(heatmap, box):
    lesion = shapely.box(*box)
    return (heatmap.outline & lesion).area / (heatmap.outline | lesion).area


def write_masks(study):
    (study.folder / "masks").mkdir()
    for entry in study.entries():
        mask = np.ones((256, 384), np.uint8)
        if box := lesion_of(int(entry.slide[1:])):
            mask[box[1] // 2 : box[3] // 2, box[0] // 2 : box[2] // 2] = 2
        Image.fromarray(mask).save(study.folder / "masks" / f"{entry.slide}.png")


def draw(study, slide, box, status="done", rater="synthetic"):
    regions = Regions((Region(areas_of(shapely.box(*box))),), RegionsInfo(status=status))
    write_regions(regions, regions_path(study, rater, slide))


def test_slide_labels_alone_give_a_fine_map_that_outlines_unseen_lesions(fine_toy, trained_study):
    benign, malignant = (trained_study.open_slide(trained_study.entry(name)) for name in ("s12", "s13"))
    for quick in (False, True):
        found = score_slide(malignant, fine_toy, quick=quick)
        assert (found.info.fine_px, found.fine.shape, found.verdict.label) == (16, (32, 48), "malignant")
        assert iou(found, lesion_of(13)) > 0.6
        assert score_slide(benign, fine_toy, quick=quick).outline.is_empty


def test_the_cached_tokens_give_the_logits_of_the_network_on_pixels(fine_toy, toy_trunk, trained_study, monkeypatch):
    slide, recipe = trained_study.open_slide(trained_study.entry("s15")), fine_recipe(toy_trunk)
    direct = score_slide(slide, fine_toy, exact=True)
    scorer = study_scorer(fine_toy, recipe, blueprint(recipe), "cpu")
    cold = scorer.whole(slide)
    monkeypatch.delattr(TileReader, "read")
    np.testing.assert_array_equal(scorer.whole(slide).fine, cold.fine)
    np.testing.assert_allclose(cold.fine, direct.fine, atol=0.03)
    assert np.nanmax(direct.fine) > 0.9 and np.nanmin(direct.fine) < 0.1


def test_masks_alone_teach_the_outline_even_against_the_labels(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s03", "s08", "s09", "s13")
    write_masks(study)
    for path in (study.folder / "masks").iterdir():
        Image.fromarray(3 - np.asarray(Image.open(path))).save(path)
    recipe = fine_recipe(toy_trunk, sources=MASKS | {"tiles_per_step": 48}, training={"steps": 30})
    model = train(study, recipe, "inverted", "cpu")
    left, top, right, bottom = np.array(lesion_of(13)) // 16
    fine = score_slide(study.open_slide(study.entry("s13")), model, exact=True).fine
    assert fine[top + 1 : bottom - 1, left + 1 : right - 1].mean() < 0.5 < np.nanmedian(fine)
    assert "mask images (3 slides, weight 1)" in (model.folder / "README.md").read_text(encoding="utf-8")


def test_only_the_drawings_of_training_slides_reach_the_weights(study, toy_trunk, tmp_path):
    study = keep_only(study, "s00", "s01", "s08", "s09", "s13")
    recipe = fine_recipe(toy_trunk, sources=FEW | {"regions": 1}, training=BRIEF)
    with pytest.raises(SoftMoEError, match="no finished drawing of a training slide"):
        train(study, recipe, "none", "cpu")
    draw(study, "s01", lesion_of(1))
    first = train(study, recipe, "first", "cpu")
    for held_out in ("s09", "s13"):
        draw(study, held_out, (0, 0, 700, 300))
    assert train(study, recipe, "held out", "cpu").key == first.key
    draw(study, "s01", (0, 0, 700, 300))
    assert train(study, recipe, "redrawn", "cpu").key != first.key


def test_a_varied_tile_and_its_truth_are_moved_and_turned_alike(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    write_masks(study)
    plain = {"stain": 0, "colour": 0, "blur": 0, "frozen": 0}
    recipe = fine_recipe(toy_trunk, sources=MASKS, augment=plain)
    plan = blueprint(recipe)
    material = gather_material(study, recipe, plan, lambda *_: None)
    sampler, slide = Sampler(material.train, material.truths, recipe, 2), material.train[1]
    reader, (left, top, _, _) = TileReader(plan.preprocessing, recipe.augment), lesion_of(1)
    mixed = 0
    for view in range(1, 13):
        tile = Tile(slide.sections[0], "wide", (top // 64, left // 64), view)
        purple = (reader.read(tile)[..., 0] < PURPLE[0] + 50).reshape(4, 8, 4, 8).mean((1, 3))
        np.testing.assert_allclose(sampler.shares(slide, tile)[..., 0], purple, atol=0.35)
        mixed += 0.1 < purple.mean() < 0.9
    assert mixed > 5


def test_where_annotators_disagree_and_in_drafts_nothing_is_known(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    draw(study, "s01", (0, 0, 100, 100), rater="synthetic A")
    draw(study, "s01", (0, 0, 200, 100), rater="synthetic B")
    draw(study, "s00", (0, 0, 100, 100), status="draft")
    recipe = fine_recipe(toy_trunk, sources={"regions": 1})
    truths = gather_material(study, recipe, blueprint(recipe), lambda *_: None).truths
    assert list(truths) == ["s01"]
    assert truths["s01"].classes_at(np.array([50.0, 150, 250]), np.full(3, 50.0)).tolist() == [1, -1, 0]


def test_a_stopped_run_ends_with_the_same_weights_and_needs_no_test_slide(study, toy_trunk, tmp_path):
    study = keep_only(study, "s00", "s01", "s08", "s09", "s13")
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace("s13.tif", "deleted.tif"))
    study, recipe = open_study(study.folder), fine_recipe(toy_trunk, sources=FEW, training=BRIEF, augment={"views": 2})

    def stop(stage, done, _):
        if (stage, done) == ("Training", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(study, recipe, "stopped", "cpu", stop)
    resumed, whole = (train(study, recipe, name, "cpu") for name in ("stopped", "whole"))
    torch.testing.assert_close(*(load_file(model.folder / "weights.safetensors") for model in (resumed, whole)))


def test_one_file_in_train_and_validation_is_refused_before_the_first_step(study, toy_trunk, tmp_path):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    shutil.copy(study.slide_path(study.entry("s01")), tmp_path / "copy.tif")
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(study.entry("s09").file, "../copy.tif").replace("s09,", "copy,"))
    stages = set()
    with pytest.raises(SoftMoEError, match="same file"):
        train(open_study(study.folder), fine_recipe(toy_trunk), "x", "cpu", lambda stage, *_: stages.add(stage))
    assert "Training" not in stages


def test_the_losses_match_a_hand_calculation():
    logits = torch.tensor([0.0, np.log(3), 9.0])
    shares = torch.tensor([[1.0, 0], [0.25, 0.25], [0, 0]])
    assert known_loss(logits, shares).item() == pytest.approx((np.log(2) + np.log(4 / 3) / 4 + np.log(4) / 4) / 1.5)
    assert top_loss([torch.tensor([0.0, -5, -6, -7])], 0.25).item() == pytest.approx(np.log(2))


def test_the_frozen_look_is_near_that_of_real_frozen_sections():
    paraffin = np.full((4, 4, 3), (200, 140, 185), np.uint8)
    looks = [recolour(paraffin, Augment(stain=0, frozen=1), np.random.default_rng(seed)) for seed in range(20)]
    assert np.mean(looks, axis=(0, 1, 2)) == pytest.approx((115, 103, 152), abs=15)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--learn-from", "region=1"], "sources.region"),
        (["--masks", "."], "what their values mean"),
        (["--recipe", "paper", "--learn-from", "regions=1"], "need a fine map"),
    ],
)
def test_a_source_that_cannot_be_used_is_named(options, cause, trained_study, run):
    assert cause in run("train", trained_study.folder, "--name", "x", *options, code=1).err
