"""Pretrained backbones, in timm's or transformers' layout, as a shape and weights under timm's names."""

import logging
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import napari_softmoe.models.triton_clash  # noqa: F401
from napari_softmoe.models.network import Weights

# isort: split
import timm
import torch
from safetensors.torch import load_file
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import Block, VisionTransformer

from napari_softmoe.core.errors import ModelError, SoftMoEError
from napari_softmoe.core.storage import read_document
from napari_softmoe.models.hub import EncoderFiles
from napari_softmoe.models.known_encoders import HALVES, UNI2, known_about
from napari_softmoe.models.spec import IMAGENET_MEAN, IMAGENET_STD, Activation, ResNet, Rgb, Vit

_HEADS = ("head.", "fc.", "classifier.", "pooler.", "mask_token", "embeddings.mask_token")
_TRANSFORMERS_KINDS = ("vit", "vit_msn", "dinov2", "dinov2_with_registers")
_SUPPORTED = "Use a timm VisionTransformer with a class token, a timm ResNet, or a transformers ViT or DINOv2."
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

    def first_blocks(self, depth: int | None, source: str) -> "Pretrained":
        """Return a ViT cut to so many blocks. A ResNet stays whole."""
        if depth is None or isinstance(self.shape, ResNet):
            return self
        if depth > self.shape.depth:
            cause = f"has {self.shape.depth} blocks, but the recipe asks for {depth}"
            raise ModelError(source, cause, "Lower depth under [trunk].")
        return replace(self, shape=self.shape.model_copy(update={"depth": depth}))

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


def _not_a_trunk(files: EncoderFiles, what: str) -> ModelError:
    return ModelError(files.source, f"is {what}, which is not supported as a trunk", _SUPPORTED)


def _timm_twin(files: EncoderFiles, config: dict[str, Any]) -> Any:
    """Build what the config describes, without weights. Refuse a ViT that computes otherwise than ours."""
    name = config["architecture"]
    if not timm.is_model(name):
        raise _not_a_trunk(files, f"a '{name}', unknown to this version of timm")
    with torch.device("meta"):
        twin: Any = timm.create_model(name, **config.get("model_args", {}))
    if hasattr(twin, "dist_token"):
        raise _not_a_trunk(files, f"a distilled DeiT ({name})")
    if getattr(twin, "rope", None) is not None:
        raise _not_a_trunk(files, f"a ViT with rotary positions, such as DINOv3 ({name})")
    if type(twin) is not VisionTransformer or type(twin.blocks[0]) is not Block:
        raise _not_a_trunk(files, f"a '{name}'")
    if twin.cls_token is None or twin.attn_pool is not None:
        raise _not_a_trunk(files, f"a ViT that pools without a class token, such as SigLIP ({name})")
    return twin


def _timm_heads(files: EncoderFiles, config: dict[str, Any], twin: Any, shape: Vit) -> int:
    """The number of heads leaves no trace in the weights, so a wrong one would load without complaint."""
    if "num_heads" in config.get("model_args", {}):
        return shape.heads
    is_uni2 = config["architecture"] == "vit_giant_patch14_224" and shape.registers == 8 and shape.swiglu
    heads = (UNI2 if is_uni2 else known_about(files.source)).heads
    if heads is None and twin.embed_dim != shape.width:
        cause = f"is {shape.width} wide, but its config describes a width of {twin.embed_dim}, so its heads are unknown"
        raise ModelError(files.source, cause, "Give heads under [trunk] in the recipe: num_heads on its model card.")
    return heads or shape.heads


def _from_timm(files: EncoderFiles, config: dict[str, Any], heads: int | None) -> Pretrained:
    if config["architecture"].startswith("resne"):
        return Pretrained(ResNet(name=config["architecture"]), _read_weights(files))
    twin = _timm_twin(files, config)
    block = twin.blocks[0]
    # A ViT that pools by the mean keeps its last norm under another name.
    weights = {re.sub(r"^fc_norm\.", "norm.", name): value for name, value in _read_weights(files).items()}
    shape = _vit_shape(weights, block.attn.num_heads, type(block.mlp.act).__name__, block.norm1.eps)
    return Pretrained(shape.model_copy(update={"heads": heads or _timm_heads(files, config, twin, shape)}), weights)


def _from_transformers(files: EncoderFiles, config: dict[str, Any], heads: int | None) -> Pretrained:
    kind = config.get("model_type")
    if kind not in _TRANSFORMERS_KINDS:
        raise _not_a_trunk(files, f"a transformers '{kind}'" if kind else "in neither timm's nor transformers' layout")
    weights = {}
    for name, value in _read_weights(files, prefix=f"{kind}.").items():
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
    shape = _vit_shape(weights, heads or config["num_attention_heads"], config["hidden_act"], config["layer_norm_eps"])
    return Pretrained(shape, weights, antialias=shape.registers > 0)


def _read_weights(files: EncoderFiles, prefix: str = "") -> Weights:
    """Read all shards, less the classifier."""
    weights = {}
    for shard in files.shards:
        is_pickle = shard.suffix == ".bin"
        published = torch.load(shard, map_location="cpu", weights_only=True) if is_pickle else load_file(shard)
        for name, value in published.items():
            short = name.removeprefix(prefix)
            if not short.startswith(_HEADS):
                weights[short] = value.float() if value.is_floating_point() else value
    return weights


def _rgb(value: Any, scale: float = 1) -> Rgb:
    red, green, blue = value if isinstance(value, list) else [value] * 3
    return red / scale, green / scale, blue / scale


def _stated_normalisation(files: EncoderFiles, config: dict[str, Any]) -> tuple[Rgb, Rgb] | None:
    """Return the mean and deviation that a trunk's own files give, for pixels from 0 to 1."""
    if "architecture" in config:
        stated = config.get("pretrained_cfg", config)
        return (_rgb(stated["mean"]), _rgb(stated["std"])) if "mean" in stated else None
    path = files.preprocessor()
    stated = read_document(path) if path else {}
    white = round(255 * stated.get("rescale_factor", 1 / 255), 6) if stated.get("do_rescale", True) else 255
    if not stated.get("do_normalize", True):
        return _rgb(0), _rgb(1, white)
    return (_rgb(stated["image_mean"], white), _rgb(stated["image_std"], white)) if "image_mean" in stated else None


def _normalisation(files: EncoderFiles, config: dict[str, Any]) -> tuple[Rgb, Rgb]:
    known = known_about(files.source)
    if known.mean and known.std:
        return known.mean, known.std
    stated = _stated_normalisation(files, config)
    if stated:
        return stated
    mean, std = (HALVES, HALVES) if config.get("model_type") == "vit" else (IMAGENET_MEAN, IMAGENET_STD)
    logging.getLogger(__name__).warning(
        f"Warning: {files.source} does not say how to normalise pixels, so its library's default is used: mean {mean} "
        f"and std {std}. If its model card gives others, put them under [trunk] in the recipe."
    )
    return mean, std


def read_pretrained(
    files: EncoderFiles, *, heads: int | None = None, mean: Rgb | None = None, std: Rgb | None = None
) -> Pretrained:
    """Read a checkpoint. What the caller gives comes first, then `known_trunks`, then the trunk's own files."""
    config = read_document(files.config)
    try:
        pretrained = (_from_timm if "architecture" in config else _from_transformers)(files, config, heads)
        own_mean, own_std = (mean, std) if mean and std else _normalisation(files, config)
    except SoftMoEError:
        raise
    except Exception as error:  # safetensors, torch and timm each have their own
        cause = f"is damaged, or not a ViT or ResNet that can be a trunk ({type(error).__name__}: {error})"
        raise ModelError(files.weights, cause, _SUPPORTED) from error
    shape = pretrained.shape
    if isinstance(shape, Vit) and shape.width % shape.heads:
        cause = f"is {shape.width} wide, which {shape.heads} heads do not divide"
        raise ModelError(files.source, cause, "Correct heads under [trunk] in the recipe.")
    return replace(pretrained, mean=mean or own_mean, std=std or own_std)
