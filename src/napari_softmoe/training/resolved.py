"""A recipe, with what its encoder's files say filled in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.storage import parse_record
from napari_softmoe.interop.features import require_alike
from napari_softmoe.models.hub import find_encoder
from napari_softmoe.models.known_encoders import TILE_TOKENS
from napari_softmoe.models.network import Network
from napari_softmoe.models.pretrained import Pretrained, read_pretrained
from napari_softmoe.models.seen import new_salt
from napari_softmoe.models.spec import Architecture, EncoderReference, Features, Input, ModelSpec, Vit
from napari_softmoe.models.weights import build_network
from napari_softmoe.study.study import Study
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.leaks import seen_through_features
from napari_softmoe.training.recipe import Recipe

_NOMINAL_TILE_PX = 256


@dataclass(frozen=True)
class ResolvedRecipe:
    """``spec`` is that of the model to come, still without its name, its patients and its operating point."""

    recipe: Recipe
    spec: ModelSpec
    pretrained: Pretrained | None = None

    def network(self) -> Network:
        """Build the network that training starts from."""
        spec = self.spec
        torch.manual_seed(self.recipe.training.seed)
        network = build_network(spec.architecture, spec.preprocessing)
        if self.pretrained and spec.trunk:
            published = self.pretrained.weights_for(self.pretrained.shape, spec.input_px)
            network.start_from(published, spec.trunk.source, fading=bool(self.recipe.training.fade_steps))
        return network


def resolve(recipe: Recipe) -> ResolvedRecipe:
    """Work out the architecture of a recipe for pixels, downloading its encoder if need be."""
    if recipe.features:
        remedy = "Write them with 'napari-softmoe features STUDY --out DIR', and add --features DIR."
        raise UsageError("The recipe", "learns from feature files", remedy)
    architecture: dict[str, Any] = {"backbone": recipe.backbone, "tail": recipe.tail, "fine": recipe.fine}
    spec: dict[str, Any] = recipe.input.model_dump() | {"name": "", "salt": new_salt()}
    pretrained = None
    if trunk := recipe.trunk:
        files = find_encoder(trunk.source, trunk.revision)
        pretrained = read_pretrained(files, heads=trunk.heads, mean=trunk.mean, std=trunk.std)
        pretrained = pretrained.first_blocks(trunk.depth, trunk.source)
        architecture["backbone"] = pretrained.shape
        if recipe.start and "input_px" not in recipe.input.model_fields_set and isinstance(pretrained.shape, Vit):
            spec["input_px"] = TILE_TOKENS * pretrained.shape.patch_px
        reference = EncoderReference(source=trunk.source, sha256=files.sha256, revision=files.revision)
        spec |= {"trunk": reference, "mean": pretrained.mean, "std": pretrained.std}
    checked = parse_record(Architecture, architecture, "The recipe")
    return ResolvedRecipe(recipe, ModelSpec(architecture=checked, **spec), pretrained)


def resolve_on_start(recipe: Recipe, start: ModelSpec) -> ResolvedRecipe:
    """Put heads like a starting model's on the recipe's encoder. They will learn from it, and so know whom it knows."""
    shape = start.architecture
    own: dict[str, object] = {"tail": shape.tail, "fine": shape.fine}
    if "input" not in recipe.model_fields_set:
        own["input"] = Input(mpp=start.mpp, instance_px=start.instance_px)
    plan = resolve(recipe.model_copy(update=own))
    inherited = start.seen_patients.model_dump() | {
        name: getattr(start, name) for name in ("operating_point", "quick_point")
    }
    return replace(plan, spec=plan.spec.model_copy(update=inherited))


def resolve_features(recipe: Recipe, study: Study, folder: Path, examples: Sequence[Example]) -> ResolvedRecipe:
    """Work out the architecture of a recipe for these feature files."""
    if recipe.features is None:
        remedy = "Use --recipe attention-mil or feature-camel2, or leave out --features."
        raise UsageError("The recipe", "learns from pixels, not from feature files", remedy)
    scenes = [section.features for example in examples for section in example.sections if section.features]
    shape = Features(width=scenes[0].header.width, encoder=scenes[0].header.encoder, **recipe.features.model_dump())
    require_alike(scenes, shape.width, shape.encoder, scenes[0].tile_um)
    spec = ModelSpec(
        name="",
        mpp=scenes[0].tile_um / _NOMINAL_TILE_PX,
        instance_px=_NOMINAL_TILE_PX,
        architecture=Architecture(backbone=shape),
        features_folder=Path(os.path.relpath(folder, study.folder)).as_posix(),
        **seen_through_features(study, scenes).model_dump(),
    )
    return ResolvedRecipe(recipe, spec)
