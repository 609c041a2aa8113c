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


def fine_recipe(trunk, /, **changes):
    """The starter's recipe at toy size: a tile of 32 px has 2 x 2 patches."""
    from napari_softmoe.training.recipe import load_recipe

    toy = {
        "trunk": {"source": str(trunk), "depth": 2},
        "input": {"mpp": 2.0, "instance_px": 32, "input_px": 32},
        "fine": {"width": 16},
        "tail": {"experts": 2, "slots": 2, "hidden": 16},
        "augment": {"views": 1},
        "hardware": {"precision": "float32"},
        "sources": {"tiles_per_slide": 400, "tiles_per_step": 12},
        "training": {
            "steps": 60,
            "learning_rate": 1e-2,
            "candidate_bags": 12,
            "average_steps": 5,
            "validate_every": 60,
        },
    }
    return load_recipe("starter", {name: toy.get(name, {}) | changes.get(name, {}) for name in toy | changes})


def tile_recipe(folder, parent, **changes):
    """A recipe of format version 2 for a model that scores whole tiles on a frozen encoder."""
    from napari_softmoe.training.recipe import load_recipe

    (folder / "old.toml").write_text(f'format_version = 2\nextends = "{parent}"')
    return load_recipe(str(folder / "old.toml"), changes)


def keeps_settings(recipe, frozen):
    """Tell whether a recipe has every setting that an earlier release resolved it to."""
    now = recipe.model_dump(mode="json")
    tables = {name: then for name, then in frozen.items() if name not in ("format_version", "description")}
    return all(
        (then and now[name] and {key: now[name][key] for key in then}) == then and bool(now[name]) == bool(then)
        for name, then in tables.items()
    )
