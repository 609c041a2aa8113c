"""Pretrained backbones, in timm's or transformers' layout, as a shape and weights under timm's names."""

import math
import re
from dataclasses import dataclass
from typing import Any

import napari_softmoe.models.triton_clash  # noqa: F401

# isort: split
import timm
import torch
from safetensors.torch import load_file
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor

from napari_softmoe.errors import ModelError, SoftMoEError
from napari_softmoe.model_spec import IMAGENET_MEAN, IMAGENET_STD, Activation, ResNet, Rgb, Vit
from napari_softmoe.models.hub import TrunkFiles
from napari_softmoe.storage import read_document

Weights = dict[str, Tensor]

_HEADS = ("head.", "fc.", "classifier.", "pooler.", "mask_token", "embeddings.mask_token")
_TRANSFORMERS_NAMES = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"^layernorm\.": "norm.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.": "attn.",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelutanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quickgelu": "quick_gelu",
    "quick_gelu": "quick_gelu",
    "silu": "silu",
}


@dataclass(frozen=True)
class Pretrained:
    """A backbone as it was published."""

    shape: Vit | ResNet
    weights: Weights
    mean: Rgb = IMAGENET_MEAN
    std: Rgb = IMAGENET_STD
    antialias: bool = True
    """How its own library resamples positions; the other way differs by about a fifth."""

    def weights_for(self, shape: Vit | ResNet, input_px: int) -> Weights:
        """Return the weights of the first ``shape.depth`` blocks, with positions for that input size."""
        if isinstance(shape, ResNet):
            return self.weights
        kept = {
            name: value
            for name, value in self.weights.items()
            if not name.startswith("blocks.") or int(name.split(".")[1]) < shape.depth
        }
        kept["pos_embed"] = resample_abs_pos_embed(
            kept["pos_embed"],
            [input_px // shape.patch_px] * 2,
            num_prefix_tokens=1 + shape.registers if shape.class_position else 0,
            antialias=self.antialias,
        )
        return kept


def _vit_shape(weights: Weights, heads: int, activation: str, norm_eps: float) -> Vit:
    """Read the structure off the weights: UNI's and Virchow's configs leave part of it to the caller's code."""
    width, _, patch_px, _ = weights["patch_embed.proj.weight"].shape
    hidden = len(weights["blocks.0.mlp.fc1.weight"])
    swiglu = hidden == 2 * weights["blocks.0.mlp.fc2.weight"].shape[1]
    positions = weights["pos_embed"].shape[1]
    return Vit(
        patch_px=patch_px,
        width=width,
        depth=len({name.split(".")[1] for name in weights if name.startswith("blocks.")}),
        heads=heads,
        mlp_ratio=hidden / width,
        activation="silu" if swiglu else _ACTIVATIONS[activation.lower()],
        swiglu=swiglu,
        qkv_bias="blocks.0.attn.qkv.bias" in weights,
        qk_norm="blocks.0.attn.q_norm.weight" in weights,
        layer_scale="blocks.0.ls1.gamma" in weights,
        pre_norm="norm_pre.weight" in weights,
        norm_eps=norm_eps,
        registers=weights["reg_token"].shape[1] if "reg_token" in weights else 0,
        class_position=math.isqrt(positions) ** 2 != positions,
    )


def _from_timm(config: dict[str, Any], weights: Weights) -> Pretrained:
    colours = {key: tuple(value) for key, value in config.get("pretrained_cfg", {}).items() if key in ("mean", "std")}
    if config["architecture"].startswith("resne"):
        return Pretrained(ResNet(name=config["architecture"]), weights, **colours)  # type: ignore[arg-type]
    with torch.device("meta"):
        published: Any = timm.create_model(config["architecture"], **config.get("model_args", {}))
    block = published.blocks[0]
    # A ViT that pools by the mean keeps its last norm under another name.
    weights = {re.sub(r"^fc_norm\.", "norm.", name): value for name, value in weights.items()}
    shape = _vit_shape(weights, block.attn.num_heads, type(block.mlp.act).__name__, block.norm1.eps)
    return Pretrained(shape, weights, **colours)  # type: ignore[arg-type]


def _from_transformers(config: dict[str, Any], published: Weights) -> Pretrained:
    weights = {}
    for name, value in published.items():
        for pattern, replacement in _TRANSFORMERS_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = value
    for name in [name for name in weights if ".attn.query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    if "reg_token" in weights:
        # Here the class token has a position and the registers have none; timm gives one to all or to none.
        weights["cls_token"] = weights["cls_token"] + weights["pos_embed"][:, :1]
        weights["pos_embed"] = weights["pos_embed"][:, 1:]
    shape = _vit_shape(weights, config["num_attention_heads"], config["hidden_act"], config["layer_norm_eps"])
    if config["model_type"] == "vit":
        return Pretrained(shape, weights, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5), antialias=False)
    return Pretrained(shape, weights, antialias=shape.registers > 0)


def read_pretrained(files: TrunkFiles) -> Pretrained:
    """Read a checkpoint, less its classifier."""
    config = read_document(files.config)
    try:
        if files.weights.suffix == ".bin":
            published = torch.load(files.weights, map_location="cpu", weights_only=True)
        else:
            published = load_file(files.weights)
        weights = {
            short: value.float() if value.is_floating_point() else value
            for name, value in published.items()
            if not (short := name.removeprefix(f"{config.get('model_type')}.")).startswith(_HEADS)
        }
        return (_from_timm if "architecture" in config else _from_transformers)(config, weights)
    except SoftMoEError:
        raise
    except Exception as error:  # safetensors, torch and timm each have their own
        raise ModelError(
            files.weights,
            f"is damaged, or not a ViT or ResNet that can be a trunk ({type(error).__name__}: {error})",
            "Use a timm VisionTransformer or ResNet, or a transformers ViT or DINOv2.",
        ) from error
