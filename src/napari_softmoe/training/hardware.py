"""The processes and the memory that a recipe is trained in."""

import os
from datetime import timedelta

import psutil
import torch
from accelerate import (
    Accelerator,
    DistributedDataParallelKwargs,
    FullyShardedDataParallelPlugin,
    InitProcessGroupKwargs,
)

from napari_softmoe.core.errors import ModelError, UsageError
from napari_softmoe.core.geometry import BAG_TILES
from napari_softmoe.models.network import Network
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.models.weights import build_network
from napari_softmoe.training.losses import positive_count
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.resolved import resolve

_SHARDED = {"Attention", "Mlp", "GluMlp", "SoftMoE", "SparseMoE", "Bottleneck", "BasicBlock"}
_PATIENCE = timedelta(hours=24)
"""The other processes wait while the first finds the tissue of every slide."""


def processes() -> int:
    """Count those that ``accelerate launch`` started."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def _without_weights(spec: ModelSpec) -> Network:
    with torch.device("meta"):
        return build_network(spec.architecture, spec.preprocessing)


def sharded_classes(spec: ModelSpec) -> list[str]:
    """Every attention and MLP is sharded on its own. Only classes that the network has may be listed."""
    return sorted({type(module).__name__ for module in _without_weights(spec).modules()} & _SHARDED)


def make_accelerator(recipe: Recipe, device: str) -> Accelerator:
    """Join the processes that ``accelerate launch`` started, or run alone."""
    if processes() == 1:
        if device.startswith("cuda"):
            torch.cuda.set_device(device)
        return Accelerator(cpu=device == "cpu")
    sharding = None
    if recipe.hardware.fsdp:
        if not device.startswith("cuda"):
            raise UsageError("fsdp = true", "needs CUDA GPUs", "Set it to false under [hardware].")
        classes = sharded_classes(resolve(recipe).spec)
        sharding = FullyShardedDataParallelPlugin(
            fsdp_version=2, auto_wrap_policy="transformer_based_wrap", transformer_cls_names_to_wrap=classes
        )
    patience = InitProcessGroupKwargs(backend="gloo" if device == "cpu" else None, timeout=_PATIENCE)
    # Buffers never change in a run, and a step calls the network once for each term, with one look's head each time.
    sharing = DistributedDataParallelKwargs(broadcast_buffers=False)
    return Accelerator(cpu=device == "cpu", fsdp_plugin=sharding, kwargs_handlers=[patience, sharing])


def needed_bytes(spec: ModelSpec, recipe: Recipe) -> int:
    """Estimate what one process needs: weights, gradients, AdamW's two moments, and what backward keeps."""
    network = _without_weights(spec)
    count = BAG_TILES**2 + positive_count(BAG_TILES**2, recipe.training.positive_fraction)
    tokens = network.encode(torch.empty(count, 3, spec.input_px, spec.input_px, device="meta"), "close")
    kept: dict[int, torch.Tensor] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        whole = tensor if tensor._base is None else tensor._base
        if not isinstance(whole, torch.nn.Parameter):
            kept[id(whole)] = whole
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network.train()(tokens, "close")
    sizes = [tensor.nbytes for tensor in kept.values()]
    # Checkpointing keeps one tensor of about eight in each layer, and all of the layer that is being redone.
    activations = sum(sizes) // 8 + 4 * max(sizes, default=0) if recipe.hardware.checkpointing else sum(sizes)
    copies = 4 + bool(recipe.training.average_steps)
    state = sum(weight.nbytes * (copies if weight.requires_grad else 1) for weight in network.parameters())
    return state // (processes() if recipe.hardware.fsdp else 1) + activations


def check_memory(spec: ModelSpec, recipe: Recipe, device: torch.device) -> None:
    """Refuse a recipe that cannot fit on the device, before any weight is allocated."""
    needed = needed_bytes(spec, recipe)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise ModelError(
            "The recipe",
            f"needs about {needed / 1e9:.0f} GB of memory, and {device} has {free / 1e9:.0f} GB free",
            "Use a smaller recipe such as 'starter', set checkpointing = true under [hardware], "
            "or share it between GPUs with 'accelerate launch' and fsdp = true.",
        )
