"""Backbones, as timm builds them."""

from functools import partial
from typing import Any

import napari_softmoe.models.triton_clash  # noqa: F401
from napari_softmoe.core.errors import ModelError
from napari_softmoe.models.spec import Features, Published, ResNet, Vit

# isort: split
import timm
from timm.layers.mlp import GluMlp, Mlp
from timm.models.vision_transformer import VisionTransformer
from torch import nn


def build_backbone(shape: Vit | ResNet | Features | Published, input_px: int) -> Any:
    """Return the dense network of that shape, with random weights and no classifier."""
    if isinstance(shape, Features | Published):
        raise ValueError("a model that reads feature files has no backbone")
    if isinstance(shape, ResNet):
        return timm.create_model(shape.name, num_classes=0)
    if input_px % shape.patch_px:
        raise ModelError(
            f"input_px = {input_px}",
            f"is no multiple of the {shape.patch_px} px patches, so part of each tile would be dropped",
            f"Use {16 * shape.patch_px}.",
        )
    return VisionTransformer(
        img_size=input_px,
        patch_size=shape.patch_px,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        mlp_ratio=(round(shape.mlp_ratio * shape.width) + 0.5) / shape.width,  # timm rounds the product down
        qkv_bias=shape.qkv_bias,
        qk_norm=shape.qk_norm,
        init_values=1.0 if shape.layer_scale else None,
        no_embed_class=not shape.class_position,
        reg_tokens=shape.registers,
        pre_norm=shape.pre_norm,
        norm_layer=partial(nn.LayerNorm, eps=shape.norm_eps),
        act_layer=shape.activation,
        mlp_layer=partial(GluMlp, gate_last=False) if shape.swiglu else Mlp,  # type: ignore[arg-type]
    )
