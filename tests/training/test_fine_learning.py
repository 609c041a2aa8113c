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
from scipy.special import expit

from napari_softmoe import SoftMoEError, open_study, score_slide
from napari_softmoe.annotation.drawings import regions_path
from napari_softmoe.core.progress import silent
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, RegionsInfo, areas_of
from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.training.cached_scoring import cached_scorer
from napari_softmoe.training.data.augment import recolour
from napari_softmoe.training.data.samplers import PatchSampler
from napari_softmoe.training.data.tiles import Tile, read_tile
from napari_softmoe.training.folds import run_training
from napari_softmoe.training.losses import known_loss, top_loss
from napari_softmoe.training.recipe import Augment
from napari_softmoe.training.run import prepare_run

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


def test_slide_labels_alone_give_a_fine_map_that_outlines_unseen_lesions(study, toy_trunk):
    model = run_training(study, fine_recipe(toy_trunk), "fine", "cpu")
    benign, malignant = map(study.open_slide, ("s12", "s13"))
    for quick in (False, True):
        found = score_slide(malignant, model, quick=quick)
        assert (found.info.fine_px, found.fine.shape, found.verdict.label) == (16, (32, 48), "malignant")
        assert iou(found, lesion_of(13)) > (0.4 if quick else 0.7)  # from seed to seed, 0.43 to 0.84 and 0.74 to 0.98
        assert score_slide(benign, model, quick=quick).outline.is_empty


def test_the_cached_tokens_give_the_logits_of_the_network_on_pixels(fine_toy, toy_trunk, trained_study, monkeypatch):
    slide, recipe = trained_study.open_slide(trained_study.entry("s15")), fine_recipe(toy_trunk)
    direct = score_slide(slide, fine_toy, exact=True)
    scorer = cached_scorer(fine_toy, recipe, "cpu")
    cold = scorer.whole(slide)
    monkeypatch.delattr(TileReader, "read")
    np.testing.assert_array_equal(cached_scorer(fine_toy, recipe, "cpu").whole(slide).fine, cold.fine)
    # Tokens are cached with 11 bits, which moves the worst of 3,000 patches by 0.013 and the usual one by far less.
    for look in ("wide", "close"):
        cached, computed = (expit(getattr(heatmap.patch_logits, look), dtype=float) for heatmap in (cold, direct))
        assert np.nanmax(abs(cached - computed)) < 0.02 and np.nanmean(abs(cached - computed)) < 0.001
    assert np.nanmax(direct.fine) > 0.9 and np.nanmin(direct.fine) < 0.1


def test_masks_alone_teach_the_outline_even_against_the_labels(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s03", "s08", "s09", "s13")
    write_masks(study)
    for path in (study.folder / "masks").iterdir():
        Image.fromarray(3 - np.asarray(Image.open(path))).save(path)
    recipe = fine_recipe(toy_trunk, sources=MASKS | {"tiles_per_step": 48}, training={"steps": 30})
    model = run_training(study, recipe, "inverted", "cpu")
    left, top, right, bottom = np.array(lesion_of(13)) // 16
    fine = score_slide(study.open_slide(study.entry("s13")), model, exact=True).fine
    assert fine[top + 1 : bottom - 1, left + 1 : right - 1].mean() < 0.5 < np.nanmedian(fine)
    assert "mask images (3 slides, weight 1)" in (model.folder / "README.md").read_text(encoding="utf-8")


def test_only_the_drawings_of_training_slides_reach_the_weights(study, toy_trunk, tmp_path):
    study = keep_only(study, "s00", "s01", "s08", "s09", "s13")
    recipe = fine_recipe(toy_trunk, sources=FEW | {"regions": 1}, training=BRIEF)
    with pytest.raises(SoftMoEError, match="no finished drawing of a training slide"):
        run_training(study, recipe, "none", "cpu")
    draw(study, "s01", lesion_of(1))
    first = run_training(study, recipe, "first", "cpu")
    for held_out in ("s09", "s13"):
        draw(study, held_out, (0, 0, 700, 300))
    assert run_training(study, recipe, "held out", "cpu").key == first.key
    draw(study, "s01", (0, 0, 700, 300))
    assert run_training(study, recipe, "redrawn", "cpu").key != first.key


def test_a_varied_tile_and_its_truth_are_moved_and_turned_alike(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    write_masks(study)
    plain = {"stain": 0, "colour": 0, "blur": 0, "frozen": 0}
    recipe = fine_recipe(toy_trunk, sources=MASKS, augment=plain)
    run = prepare_run(study, recipe, None, "cpu", silent)
    sampler, slide = PatchSampler(run.examples, recipe, 2), run.examples[1]
    reader, (left, top, _, _) = TileReader(study.open_slide("s01"), run.plan.spec.tiles.wide), lesion_of(1)
    mixed = 0
    for view in range(1, 13):
        tile = Tile(slide.sections[0], "wide", (top // 64, left // 64), view)
        purple = (read_tile(tile, reader, recipe.augment)[..., 0] < PURPLE[0] + 50).reshape(4, 8, 4, 8).mean((1, 3))
        np.testing.assert_allclose(sampler.shares([tile])[0, ..., 0], purple, atol=0.35)
        mixed += 0.1 < purple.mean() < 0.9
    assert mixed > 5


def test_where_annotators_disagree_and_in_drafts_nothing_is_known(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    draw(study, "s01", (0, 0, 100, 100), rater="synthetic A")
    draw(study, "s01", (0, 0, 200, 100), rater="synthetic B")
    draw(study, "s00", (0, 0, 100, 100), status="draft")
    recipe = fine_recipe(toy_trunk, sources={"regions": 1})
    (drawn,) = (one for example in prepare_run(study, recipe, None, "cpu", silent).examples for one in example.labelled)
    assert drawn.id == "s01"
    assert drawn.labels.classes_at(np.array([50.0, 150, 250]), np.full(3, 50.0)).tolist() == [1, -1, 0]


def test_a_stopped_run_ends_with_the_same_weights_and_needs_no_test_slide(study, toy_trunk, tmp_path):
    study = keep_only(study, "s00", "s01", "s08", "s09", "s13")
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace("s13.tif", "deleted.tif"))
    study, recipe = open_study(study.folder), fine_recipe(toy_trunk, sources=FEW, training=BRIEF, augment={"views": 2})

    def stop(stage, done, _):
        if (stage, done) == ("Training", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(study, recipe, "stopped", "cpu", stop)
    resumed, whole = (run_training(study, recipe, name, "cpu") for name in ("stopped", "whole"))
    torch.testing.assert_close(*(load_file(model.folder / "weights.safetensors") for model in (resumed, whole)))


def test_one_file_in_train_and_validation_is_refused_before_the_first_step(study, toy_trunk, tmp_path):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    shutil.copy(study.slide_path(study.entry("s01")), tmp_path / "copy.tif")
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(study.entry("s09").file, "../copy.tif").replace("s09,", "copy,"))
    stages = set()
    with pytest.raises(SoftMoEError, match="same file"):
        run_training(open_study(study.folder), fine_recipe(toy_trunk), "x", "cpu", lambda stage, *_: stages.add(stage))
    assert "Training" not in stages


def test_the_losses_match_a_hand_calculation():
    logits = torch.tensor([0.0, np.log(3), 9.0])
    shares = np.array([[1.0, 0], [0.25, 0.25], [0, 0]], np.float32)
    assert known_loss(torch.clone, [logits], shares).item() == pytest.approx(
        (np.log(2) + np.log(4 / 3) / 4 + np.log(4) / 4) / 1.5
    )
    assert top_loss(torch.clone, [torch.tensor([0.0, -5, -6, -7])], 0.25).item() == pytest.approx(np.log(2))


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


@pytest.mark.parametrize(("weights", "expected"), [((1, 3), 0.25), ((3, 1), 0.75)])
def test_two_sources_that_disagree_meet_where_their_weights_say(weights, expected, study, toy_trunk):
    """A benign slide is drawn all over as tumour, and looks just like another benign slide."""
    study = keep_only(study, "s00", "s01", "s02", "s08", "s09")
    draw(study, "s00", (0, 0, 768, 512))
    sources = {"regions": weights[0], "benign_slides": weights[1], "malignant_slides": 0}
    recipe = fine_recipe(
        toy_trunk,
        sources=sources,
        fine={"width": 0},
        tail={"blocks": 0},
        training={"steps": 200, "learning_rate": 0.03},
    )
    model = run_training(study, recipe, "weighed", "cpu")
    fine = score_slide(study.open_slide("s08"), model, exact=True).fine
    assert np.nanmean(fine) == pytest.approx(expected, abs=0.06)


def test_processes_that_read_ahead_change_no_weight(study, toy_trunk):
    study = keep_only(study, "s00", "s01", "s08", "s09")
    draw(study, "s01", lesion_of(1))
    changes = {"sources": FEW | {"regions": 1}, "training": BRIEF, "augment": {"views": 2}}
    recipes = (fine_recipe(toy_trunk, **changes, hardware={"workers": workers}) for workers in (1, 0))
    ahead, alone = (run_training(study, recipe, f"m{number}", "cpu") for number, recipe in enumerate(recipes))
    assert ahead.key == alone.key
