"""Whether a recipe fits in memory, worked out before any weight is allocated."""

import psutil
import torch

from napari_softmoe.errors import ModelError
from napari_softmoe.geometry import BAG_CELLS
from napari_softmoe.models.network import Network
from napari_softmoe.training.camel2 import positive_count
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.start import Blueprint


def needed_bytes(plan: Blueprint, recipe: Recipe, bag_size: int = BAG_CELLS**2, processes: int = 1) -> int:
    """Estimate what one process needs: weights, gradients, AdamW's two moments, and what backward keeps."""
    with torch.device("meta"):
        network = Network(plan.architecture, plan.preprocessing)
        count = bag_size + positive_count(bag_size, recipe.training.positive_fraction)
        hidden = network.trunk(torch.empty(count, 3, *(plan.preprocessing.input_px,) * 2))
    kept: dict[int, torch.Tensor] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        whole = tensor if tensor._base is None else tensor._base
        if not isinstance(whole, torch.nn.Parameter):
            kept[id(whole)] = whole
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network.train().features(hidden)
    sizes = [tensor.nbytes for tensor in kept.values()]
    # Checkpointing keeps one tensor of about eight in each layer, and all of the layer that is being redone.
    activations = sum(sizes) // 8 + 4 * max(sizes, default=0) if recipe.hardware.checkpointing else sum(sizes)
    copies = 4 + bool(recipe.training.average_steps)
    state = sum(weight.nbytes * (copies if weight.requires_grad else 1) for weight in network.parameters())
    return state // (processes if recipe.hardware.fsdp else 1) + activations


def check_memory(plan: Blueprint, recipe: Recipe, device: torch.device, processes: int = 1) -> None:
    """Refuse a recipe that cannot fit on the device."""
    if plan.architecture.fine:
        return  # only two narrow tails are trained
    needed = needed_bytes(plan, recipe, processes=processes)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise ModelError(
            "The recipe",
            f"needs about {needed / 1e9:.0f} GB of memory, and {device} has {free / 1e9:.0f} GB free",
            "Use a smaller recipe such as 'starter', set checkpointing = true under [hardware], "
            "or share it between GPUs with 'accelerate launch' and fsdp = true.",
        )
