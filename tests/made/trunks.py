import json

import timm
import torch
from safetensors.torch import save_file


def write_trunk(folder, *, resnet=False):
    """A tiny backbone with random weights, laid out as timm publishes one."""
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 4, "num_heads": 2}
    name, shape = ("resnet18", {}) if resnet else ("vit_tiny_patch16_224", shape)
    torch.manual_seed(0)
    folder.mkdir()
    save_file(timm.create_model(name, **shape).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name, "model_args": shape}))
    return folder
