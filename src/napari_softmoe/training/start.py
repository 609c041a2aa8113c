"""The network that a recipe starts from."""

from dataclasses import dataclass
from typing import Any

import napari_softmoe.models.triton_clash  # noqa: F401

# isort: split
import timm
import torch
from torch import Tensor, nn

from napari_softmoe.errors import ModelError
from napari_softmoe.model_spec import Architecture, Preprocessing, ResNet, TrunkReference, Vit
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.models.hub import find_trunk
from napari_softmoe.models.network import Network, build_vit
from napari_softmoe.models.pretrained import Pretrained, read_pretrained
from napari_softmoe.models.weights import AnyNetwork, assign
from napari_softmoe.storage import parse_record
from napari_softmoe.training.recipe import Recipe


@dataclass(frozen=True)
class Blueprint:
    """A recipe's network, with what its trunk's files say filled in."""

    architecture: Architecture
    preprocessing: Preprocessing
    pretrained: Pretrained | None = None
    trunk: TrunkReference | None = None

    @property
    def shape(self) -> Vit | ResNet:
        shape = self.architecture.backbone
        if not isinstance(shape, Vit | ResNet):
            raise ValueError("a network for feature files has no backbone")
        return shape


class Fading(nn.Module):
    """A pretrained MLP that gives way to experts: exactly the old function at first, the experts alone at the end."""

    def __init__(self, dense: nn.Module, experts: nn.Module) -> None:
        super().__init__()
        self.dense = dense.requires_grad_(False)
        self.moe = experts
        self.share = 0.0

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = self.moe(tokens)
        return out if self.share >= 1 else torch.lerp(self.dense(tokens), out, self.share)


def blueprint(recipe: Recipe) -> Blueprint:
    """Work out a recipe's architecture, downloading its trunk if need be."""
    if recipe.trunk is None:
        architecture = parse_record(Architecture, {"backbone": recipe.backbone, "tail": recipe.tail}, "The recipe")
        return Blueprint(architecture, Preprocessing(**recipe.input.model_dump()))
    files = find_trunk(recipe.trunk.source, recipe.trunk.revision)
    pretrained = read_pretrained(files, heads=recipe.trunk.heads, mean=recipe.trunk.mean, std=recipe.trunk.std)
    shape = pretrained.shape
    if isinstance(shape, Vit) and recipe.trunk.depth:
        if recipe.trunk.depth > shape.depth:
            cause = f"has {shape.depth} blocks, but the recipe asks for {recipe.trunk.depth}"
            raise ModelError(recipe.trunk.source, cause, "Lower depth under [trunk].")
        shape = shape.model_copy(update={"depth": recipe.trunk.depth})
    return Blueprint(
        parse_record(Architecture, {"backbone": shape, "tail": recipe.tail, "fine": recipe.fine}, "The recipe"),
        Preprocessing(**recipe.input.model_dump(), mean=pretrained.mean, std=pretrained.std),
        pretrained,
        TrunkReference(source=recipe.trunk.source, sha256=files.sha256, revision=files.revision),
    )


def initial_network(plan: Blueprint, recipe: Recipe) -> AnyNetwork:
    """Build the network, with its pretrained weights loaded strictly."""
    torch.manual_seed(recipe.training.seed)
    if plan.architecture.fine and plan.pretrained and plan.trunk:
        network = FineNetwork(plan.architecture, plan.preprocessing)
        weights = plan.pretrained.weights_for(plan.shape, plan.preprocessing.input_px)
        assign(network.backbone, weights, plan.trunk.source)
        return network
    return _instance_network(plan, recipe)


def _instance_network(plan: Blueprint, recipe: Recipe) -> Network:
    network = Network(plan.architecture, plan.preprocessing)
    nn.init.zeros_(network.head.bias)
    nn.init.normal_(network.head.weight, std=1e-3)
    if plan.pretrained is None or plan.trunk is None:
        return network
    shape = plan.shape
    tail = plan.architecture.tail
    input_px = plan.preprocessing.input_px
    with torch.device("meta"):
        dense: Any = (
            timm.create_model(shape.name, num_classes=0) if isinstance(shape, ResNet) else build_vit(shape, input_px)
        )
    assign(dense, plan.pretrained.weights_for(shape, input_px), plan.trunk.source)
    weights = dense.state_dict()
    replaced = []
    if tail.mlp != "dense":
        count = len(getattr(dense, "blocks", ()))
        replaced = [(index, dense.blocks[index].mlp) for index in range(max(0, count - tail.blocks), count)]
    own = tuple(f"blocks.{index}.mlp." for index, _ in replaced)
    network.backbone.load_state_dict(
        {
            name: value if name.startswith(own) else weights[name]
            for name, value in network.backbone.state_dict().items()
        }
    )
    for index, mlp in replaced:
        block = network.backbone.blocks[index]
        if block.mlp.experts.w1.shape[1:] == mlp.fc1.weight.T.shape and not getattr(shape, "swiglu", False):
            block.mlp.experts.start_from(mlp.fc1, mlp.fc2)
        if recipe.training.fade_steps:
            block.mlp = Fading(mlp, block.mlp)
    return network


def final_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a training network's weights as the finished network has them: without the MLPs that have faded."""
    return {name.replace(".mlp.moe.", ".mlp."): value for name, value in weights.items() if ".mlp.dense." not in name}
