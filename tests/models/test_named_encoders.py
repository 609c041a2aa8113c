"""Toy copies of each encoder's repository, as its makers lay it out, on a hub on this machine."""

import json

import pytest
import shapely
import timm
import torch
from made.adapting import LESION, briskly, build_study
from made.hub import COMMIT, serving
from safetensors.torch import save_file

from napari_softmoe import load_model, score_slide
from napari_softmoe.models.known_encoders import OFFERED
from napari_softmoe.training.adapting import further
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.training.resolved import resolve_on_start

IMAGENET, HALVES, LUNIT = (0.485, 0.456, 0.406), (0.5, 0.5, 0.5), (0.703, 0.536, 0.661)
DEPTH = 3


def as_timm(folder, architecture, mean, *, pickled=False, **built):
    shape = {"embed_dim": 24, "depth": DEPTH, "num_heads": 2}
    weights = timm.create_model(architecture, num_classes=0, **shape, **built).state_dict()
    folder.mkdir(parents=True)
    torch.save(weights, folder / "pytorch_model.bin") if pickled else save_file(weights, folder / "model.safetensors")
    config = {"architecture": architecture, "model_args": shape, "pretrained_cfg": {"mean": mean, "std": HALVES}}
    (folder / "config.json").write_text(json.dumps(config))


def as_transformers(folder, kind, patch_px, **options):
    import transformers

    shape = {"hidden_size": 16, "num_hidden_layers": DEPTH, "num_attention_heads": 2, "patch_size": patch_px}
    config = getattr(transformers, f"{kind}Config")(**shape, **options)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)


LAYOUTS = {
    "kaiko-s16": (lambda at: as_timm(at, "vit_small_patch16_224", IMAGENET), 256, HALVES),
    "lunit-s16": (lambda at: as_timm(at, "vit_small_patch16_224", LUNIT), 256, LUNIT),
    "phikon": (lambda at: as_transformers(at, "ViT", 16, intermediate_size=32), 256, IMAGENET),
    "phikon-v2": (lambda at: as_transformers(at, "Dinov2", 16), 256, IMAGENET),
    "midnight": (lambda at: as_transformers(at, "Dinov2", 14, use_swiglu_ffn=True, image_size=518), 224, HALVES),
    "hibou-b": (lambda at: as_transformers(at, "Dinov2WithRegisters", 14), 224, (0.7068, 0.5755, 0.722)),
    "uni": (lambda at: as_timm(at, "vit_large_patch16_224", IMAGENET, pickled=True, init_values=1e-5), 256, IMAGENET),
    "virchow2": (lambda at: as_timm(at, "vit_huge_patch14_224", IMAGENET, reg_tokens=4), 224, IMAGENET),
    "h-optimus-0": (lambda at: as_timm(at, "vit_giant_patch14_reg4_dinov2", LUNIT), 224, LUNIT),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path / "hub", monkeypatch):
        yield tmp_path / "hub"


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_short_name_brings_its_own_tiles_depth_and_normalisation(name, hub):
    publish, side_px, mean = LAYOUTS[name]
    publish(hub / OFFERED[name].hub_id)
    plan = resolve_on_start(load_recipe("adapt", {"trunk": {"source": name}}), load_model().spec)
    spec = plan.spec
    assert (spec.mpp, spec.instance_px, spec.input_px, spec.mean) == (0.5, side_px, side_px, mean)
    assert (spec.architecture.backbone.depth, spec.trunk.revision) == (DEPTH, COMMIT)
    (logits,) = plan.network().eval().outputs(torch.zeros(1, side_px, side_px, 3, dtype=torch.uint8), "close")
    assert logits.shape == (1, 8, 8)


def test_any_other_encoder_gets_16_patches_a_side_however_its_id_is_spelt(hub):
    as_timm(hub / "someone" / "else", "vit_small_patch16_224", IMAGENET)
    spec = resolve_on_start(load_recipe("adapt", {"trunk": {"source": "hf-hub:someone/else"}}), load_model().spec).spec
    assert (spec.trunk.source, spec.mpp, spec.input_px) == ("someone/else", 0.778, 256)


def test_a_recipe_from_scratch_takes_a_short_name_too():
    recipe = load_recipe("starter", {"trunk": {"source": "Kaiko-S16"}})
    assert (recipe.trunk.depth, recipe.input.mpp, recipe.input.input_px) == (None, 0.5, 256)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_new_heads_learn_the_starting_outline_on_tiles_of_their_own(tmp_path, fine_toy, toy_trunk, run, monkeypatch):
    briskly(monkeypatch)
    monkeypatch.setattr(further, "_COPYING", {"steps": 40, "validate_every": 40})
    study = build_study(tmp_path, patients=8)
    recipe = 'format_version = 3\nextends = "adapt"\ninput = { mpp = 1.5, instance_px = 32, input_px = 32 }'
    (tmp_path / "r.toml").write_text(recipe)
    said = run(
        "train",
        study.folder,
        "--name=ours",
        "--recipe",
        tmp_path / "r.toml",
        "--from",
        fine_toy.folder,
        "--trunk",
        toy_trunk,
    )
    ours = study.load_model("ours")
    outline = score_slide(study.open_slide("a09"), ours, exact=True).outline
    assert "The new model is better" in said.out
    assert (ours.spec.mpp, ours.spec.trunk.source) == (1.5, str(toy_trunk))
    assert (outline & shapely.box(*LESION)).area > 0.7 * 64**2
    assert outline.area < 2 * 64**2
