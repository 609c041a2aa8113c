import json
import os
from fnmatch import fnmatch
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from made.processes import python
from made.trunks import tile_recipe
from safetensors.torch import load_file, save_file
from timm.layers import SwiGLUPacked

from napari_softmoe import SoftMoEError
from napari_softmoe.models.hub import find_encoder
from napari_softmoe.models.pretrained import read_pretrained
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.training.resolved import resolve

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
    return resolve(tile_recipe(folder, recipe, **changes)).network().eval()


def class_token(network):
    return network.features(network.encode(IMAGES, "close"))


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
    (patches,) = network_on(tmp_path, "starter").outputs(torch.zeros(1, 32, 32, 3, dtype=torch.uint8), "close")
    assert patches.shape == (1, 2, 2)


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
    model.save_pretrained(tmp_path, max_shard_size="30KB")
    assert len(find_encoder(str(tmp_path)).shards) > 1
    torch.testing.assert_close(
        class_token(network_on(tmp_path)), model(IMAGES).last_hidden_state[:, 0], atol=1e-4, rtol=0
    )


def test_fading_starts_as_the_pretrained_function(tmp_path):
    expected = publish(tmp_path, "UNI").forward_features(IMAGES)[:, 0]
    torch.testing.assert_close(class_token(network_on(tmp_path, "starter-1", training={"fade_steps": 5})), expected)
    assert not torch.allclose(class_token(network_on(tmp_path, "starter-1")), expected, atol=1e-2)


def test_a_missing_weight_is_never_passed_over(tmp_path):
    publish(tmp_path, "UNI")
    weights = {name: value.clone() for name, value in load_file(tmp_path / "model.safetensors").items()}
    del weights["blocks.1.norm2.bias"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(SoftMoEError, match=r"blocks\.1\.norm2\.bias is missing"):
        network_on(tmp_path)


def test_a_trunk_that_cannot_be_fetched_says_how_to_work_offline(tmp_path):
    code = "from napari_softmoe.models.hub import *\n"
    code += "try: find_encoder('facebook/dinov2-small')\nexcept ModelError as e: print(e)"
    said = python(code, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)})
    assert "To work offline" in said and "facebook--dinov2-small" in said


def read(folder, **overrides):
    return read_pretrained(find_encoder(str(folder)), **overrides)


def publish_like_uni2(folder, registers):
    """Its config names an architecture of 16 heads, and its card passes all the rest to timm."""
    options = SMALL | {"embed_dim": 96, "num_heads": 24, "init_values": 1e-5, "no_embed_class": True, **SWIGLU}
    model = shaken(timm.create_model("vit_giant_patch14_224", num_classes=0, reg_tokens=registers, **options))
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps({"architecture": "vit_giant_patch14_224"}))
    return model


def test_uni2_gets_its_24_heads_under_any_name(tmp_path):
    expected = publish_like_uni2(tmp_path, registers=8).forward_features(IMAGES)[:, 0]
    torch.testing.assert_close(class_token(network_on(tmp_path)), expected)


def test_heads_that_nothing_states_are_asked_for(tmp_path):
    publish_like_uni2(tmp_path, registers=2)
    with pytest.raises(SoftMoEError, match="Give heads"):
        read(tmp_path)
    with pytest.raises(SoftMoEError, match="do not divide"):
        read(tmp_path, heads=7)
    assert read(tmp_path, heads=24).shape.heads == 24


def publish_for_transformers(folder, kind="vit", preprocessor=None):
    """Only the config is in transformers' layout. Weights under timm's names pass through unchanged."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(timm.create_model("vit_tiny_patch16_224", **SMALL).state_dict(), folder / "model.safetensors")
    config = {"model_type": kind, "num_attention_heads": 2, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
    (folder / "config.json").write_text(json.dumps(config))
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder


@pytest.mark.parametrize(
    ("name", "kind", "preprocessor", "mean", "std"),
    [
        ("own", "vit", {"image_mean": [0.1, 0.2, 0.3], "image_std": 0.4}, (0.1, 0.2, 0.3), (0.4,) * 3),
        ("own", "vit", {"image_mean": 0.5, "image_std": 0.5, "do_normalize": False}, (0,) * 3, (1,) * 3),
        ("own", "vit", {"image_mean": 51, "image_std": 102, "do_rescale": False}, (0.2,) * 3, (0.4,) * 3),
        ("phikon", "vit", None, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ("kaiko-ai--midnight", "dinov2", None, (0.5,) * 3, (0.5,) * 3),
        ("models--histai--hibou-L/snapshots/1f", "dinov2", None, (0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)),
    ],
)
def test_normalisation_is_read_not_guessed(name, kind, preprocessor, mean, std, tmp_path, caplog):
    trunk = read(publish_for_transformers(tmp_path / name, kind, preprocessor))
    assert (trunk.mean, trunk.std) == (mean, std)
    assert not caplog.records


def test_a_default_normalisation_is_announced_and_can_be_overridden(tmp_path, caplog):
    assert read(publish_for_transformers(tmp_path), mean=(0.1,) * 3, std=(0.2,) * 3).mean == (0.1,) * 3
    assert not caplog.records
    assert read(tmp_path).mean == (0.5,) * 3
    assert "does not say how to normalise" in caplog.text


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"architecture": "vit_small_patch16_dinov3"}, "DINOv3"),
        ({"architecture": "vit_base_patch16_siglip_224"}, "SigLIP"),
        ({"architecture": "deit_tiny_distilled_patch16_224"}, "distilled DeiT"),
        ({"architecture": "vit_base_patch16_rpn_224"}, "rpn"),
        ({"model_type": "dinov3_vit"}, "dinov3_vit"),
        ({"model_type": "siglip"}, "siglip"),
        ({"model_type": "deit"}, "deit"),
    ],
)
def test_other_kinds_are_refused_by_name(config, named, tmp_path):
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(SoftMoEError, match=f"{named}.*not supported"):
        read(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub's client: ``main`` is a commit's name, and asking for a file in ``failing`` gets a 503."""
    hub = SimpleNamespace(main="old", failing=(), root=tmp_path / "hub")

    def download(_, revision, allow_patterns):
        if any(fnmatch(name, pattern) for name in hub.failing for pattern in allow_patterns):
            answer = OSError()
            answer.response = SimpleNamespace(status_code=503)
            raise LocalEntryNotFoundError("not in the cache") from answer
        return hub.root / (revision or hub.main)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    publish_for_transformers(hub.root / "old")
    return hub


def test_a_recorded_revision_outlives_a_new_upload(hub):
    first = find_encoder("lab/trunk")
    hub.main = publish_for_transformers(hub.root / "new").name
    assert find_encoder("lab/trunk").sha256 != first.sha256
    assert find_encoder("lab/trunk", first.revision, first.sha256).sha256 == first.sha256


def test_a_servers_error_is_no_missing_file(hub):
    (hub.root / "old" / "pytorch_model.bin").touch()
    hub.failing = ["model.safetensors"]
    with pytest.raises(SoftMoEError, match="answered 503"):
        find_encoder("lab/trunk")
    hub.failing = ["preprocessor_config.json"]
    with pytest.raises(SoftMoEError, match="answered 503"):
        read_pretrained(find_encoder("lab/trunk"))


def test_a_recipe_overrides_the_trunk_and_the_commit_is_recorded(hub):
    overrides = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6], "heads": 4, "revision": "old"}
    hub.main = "gone"
    spec = resolve(load_recipe("linear", {"trunk": {"source": "lab/trunk", "depth": 2, **overrides}})).spec
    assert (spec.mean, spec.std) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    assert (spec.architecture.backbone.heads, spec.trunk.revision) == (4, "old")
