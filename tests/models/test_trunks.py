import json
import os

import pytest
import timm
import torch
from made.processes import python
from safetensors.torch import load_file, save_file
from timm.layers import SwiGLUPacked

from napari_softmoe import SoftMoEError
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.training.start import blueprint, initial_network

SMALL = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 8, "img_size": 32}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
# What each model's card tells its users to pass to timm, beside what its config.json holds.
FOUNDATION = {
    "UNI": ("vit_large_patch16_224", {"init_values": 1e-5}),
    "Virchow": ("vit_huge_patch14_224", {"init_values": 1e-5, "mlp_ratio": 5.3375, **SWIGLU}),
    "Virchow2": ("vit_huge_patch14_224", {"init_values": 1e-5, "mlp_ratio": 5.3375, "reg_tokens": 4, **SWIGLU}),
    "H-optimus": ("vit_giant_patch14_reg4_dinov2", {"init_values": 1e-5}),
}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def shaken(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model.eval()


def network_on(folder, recipe="linear", **tables):
    changes = {"trunk": {"source": str(folder), "depth": None}, "input": {"input_px": 32}, **tables}
    changes["tail"] = {"pool": "class", "look_back": 0} | changes.get("tail", {})
    chosen = load_recipe(recipe, changes)
    return initial_network(blueprint(chosen), chosen).eval()


def class_token(network):
    return network.features(network.trunk(IMAGES))


def publish(folder, name):
    architecture, options = FOUNDATION[name]
    model = shaken(timm.create_model(architecture, num_classes=0, **SMALL, **options))
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "model_args": SMALL}))
    return model


@pytest.mark.parametrize("name", FOUNDATION)
def test_a_foundation_models_structure_gives_timms_output(name, tmp_path):
    expected = publish(tmp_path, name).forward_features(IMAGES)[:, 0]
    torch.testing.assert_close(class_token(network_on(tmp_path)), expected)
    assert network_on(tmp_path, "starter")(torch.zeros(1, 32, 32, 3, dtype=torch.uint8)).shape == (1, 2)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"intermediate_size": 64}),
        ("Dinov2", {"image_size": 56}),
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegisters", {"image_size": 56}),
    ],
)
def test_a_transformers_checkpoint_gives_its_own_librarys_output(kind, options, tmp_path):
    import transformers

    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
    model = shaken(getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**shape | options)))
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(
        class_token(network_on(tmp_path)), model(IMAGES).last_hidden_state[:, 0], atol=1e-4, rtol=0
    )


def test_fading_starts_as_the_pretrained_function(tmp_path):
    expected = publish(tmp_path, "UNI").forward_features(IMAGES)[:, 0]
    torch.testing.assert_close(class_token(network_on(tmp_path, "starter", training={"fade_steps": 5})), expected)
    assert not torch.allclose(class_token(network_on(tmp_path, "starter")), expected, atol=1e-2)


def test_a_missing_weight_is_never_passed_over(tmp_path):
    publish(tmp_path, "UNI")
    weights = {name: value.clone() for name, value in load_file(tmp_path / "model.safetensors").items()}
    del weights["blocks.1.norm2.bias"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(SoftMoEError, match=r"blocks\.1\.norm2\.bias is missing"):
        network_on(tmp_path)


def test_a_trunk_that_cannot_be_fetched_says_how_to_work_offline(tmp_path):
    code = "from napari_softmoe.models.hub import *\n"
    code += "try: find_trunk('facebook/dinov2-small')\nexcept ModelError as e: print(e)"
    said = python(code, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)})
    assert "To work offline" in said and "facebook--dinov2-small" in said
