"""A whole training run: from a study and a recipe to a calibrated model in the study's folder."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin, InitProcessGroupKwargs
from safetensors.torch import load_file

from napari_softmoe.errors import UsageError
from napari_softmoe.model_spec import ModelSpec, new_salt
from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, load_model
from napari_softmoe.models.weights import build_network
from napari_softmoe.operating_point import Aim
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import choose_engine, resolve_device
from napari_softmoe.storage import digest, locked, replacing_folder, write_record, write_text, writing
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.bag_objective import BagObjective
from napari_softmoe.training.cached_scoring import CachedScorer
from napari_softmoe.training.calibration import check_name_is_free
from napari_softmoe.training.card import save_curve, training_card
from napari_softmoe.training.feed import Feed
from napari_softmoe.training.loop import CurvePoint, Trainer
from napari_softmoe.training.memory import check_memory
from napari_softmoe.training.objective import Objective
from napari_softmoe.training.patch_objective import PatchObjective
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.sampler import source_of
from napari_softmoe.training.slides import (
    TrainingSlide,
    gather_slides,
    identities,
    require_both_labels,
)
from napari_softmoe.training.start import Blueprint, blueprint, initial_network
from napari_softmoe.training.tile_feed import TileFeed
from napari_softmoe.training.truth import Truth, gather_truths, require_every_source
from napari_softmoe.training.validation import ValidationSlide, fit_points, score_pixels

_SHARDED = {"Attention", "Mlp", "GluMlp", "SoftMoE", "SparseMoE", "Bottleneck", "BasicBlock"}
_PATIENCE = timedelta(hours=24)
"""The other processes wait while the first finds the tissue of every slide."""


@dataclass(frozen=True)
class Material:
    """What a run learns from and is validated on. Nothing of a test slide is in it."""

    train: Sequence[TrainingSlide]
    validation: Sequence[TrainingSlide]
    truths: Mapping[str, Truth]

    def key(self, recipe: Recipe, plan: Blueprint) -> str:
        """Name a run: a checkpoint is resumed only with the same recipe, trunk, slides, labels and drawings."""
        settings = {name: value for name, value in recipe.settings().items() if name != "hardware"}
        labels = [
            [([section.pixels_key for section in slide.sections], slide.entry.label) for slide in part]
            for part in (self.train, self.validation)
        ]
        drawn = [{name: truth.key for name, truth in self.truths.items()}] if self.truths else []
        return digest(settings, plan.trunk, labels, *drawn)[:16]


def _sharding(recipe: Recipe, device: str) -> FullyShardedDataParallelPlugin:
    """Shard every attention and MLP on its own. Only classes that the network has may be listed."""
    if not device.startswith("cuda"):
        raise UsageError("fsdp = true", "needs CUDA GPUs", "Set it to false under [hardware].")
    return FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=sharded_classes(recipe),
    )


def sharded_classes(recipe: Recipe) -> list[str]:
    plan = blueprint(recipe)
    with torch.device("meta"):
        network = build_network(plan.architecture, plan.preprocessing)
    return sorted({type(module).__name__ for module in network.modules()} & _SHARDED)


def make_accelerator(recipe: Recipe, device: str) -> Accelerator:
    """Join the processes that ``accelerate launch`` started, or run alone."""
    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    sharding = _sharding(recipe, device) if recipe.hardware.fsdp and several else None
    if device.startswith("cuda") and not several:
        torch.cuda.set_device(device)
    patience = InitProcessGroupKwargs(backend="gloo" if device == "cpu" else None, timeout=_PATIENCE)
    return Accelerator(cpu=device == "cpu", fsdp_plugin=sharding, kwargs_handlers=[patience] if several else None)


def gather_material(study: Study, recipe: Recipe, plan: Blueprint, progress: Progress) -> Material:
    """Find the tissue, and any masks and drawings, of the training and validation slides."""
    train = gather_slides(study, "train", plan.preprocessing, progress)
    validation = gather_slides(study, "validation", plan.preprocessing, progress)
    truths = gather_truths(study, train, recipe.sources)
    require_every_source(study, truths, recipe.sources)
    return Material(train, validation, truths | gather_truths(study, validation, recipe.sources))


def _trunk_sha256(plan: Blueprint) -> str:
    return plan.trunk.sha256 if plan.trunk else ""


def make_trainer(
    material: Material, recipe: Recipe, plan: Blueprint, accelerator: Accelerator, folder: Path
) -> Trainer:
    """Put a recipe's starting network together with its way to learn."""
    device = accelerator.device
    network = initial_network(plan, recipe).to(device)
    objective: Objective
    if isinstance(network, FineNetwork):
        tiles = TileFeed(network, recipe, _trunk_sha256(plan), device)
        objective = PatchObjective(network, tiles, recipe, material.train, material.validation, material.truths)
    else:
        bags = Feed(network, recipe, _trunk_sha256(plan), device)
        objective = BagObjective(network, bags, recipe, material.train, material.validation)
    return Trainer(network, objective, recipe.training, accelerator, folder)


def study_scorer(model: Model, recipe: Recipe, plan: Blueprint, device: str) -> Scorer:
    """Return a scorer for a model that was just trained: from the cached tokens where there are any."""
    if not model.spec.looks_twice:
        return Scorer(model, choose_engine(device))
    network: Any = initial_network(plan, recipe)
    network.load_state_dict(network.state_dict() | load_file(model.folder / WEIGHTS_FILE))
    feed = TileFeed(network.to(device), recipe, _trunk_sha256(plan), torch.device(device))
    return CachedScorer(model, network, feed)


def publish(
    folder: Path, study: Study, recipe: Recipe, sources: Mapping[Entry, str], model: Model, curve: list[CurvePoint]
) -> None:
    """Write a finished model's folder. ``sources`` names what each slide that took part was learnt from."""
    best = next(point for point in reversed(curve) if point.weights)
    card = training_card(model.spec, study, recipe, sources, best.step)
    with replacing_folder(folder) as scratch:
        shutil.copyfile(model.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
        write_record(scratch / SPEC_FILE, model.spec)
        write_text(scratch / "recipe.toml", recipe.as_toml())
        write_text(scratch / CARD_FILE, card)
        save_curve([asdict(point) for point in curve], best.step, scratch)


def _require_pixel_recipe(recipe: Recipe) -> None:
    if recipe.features:
        remedy = "Write them with 'napari-softmoe features STUDY --out DIR', and add --features DIR."
        raise UsageError("The recipe", "learns from feature files", remedy)


@dataclass(frozen=True)
class PixelLearner:
    """Learns from the slides themselves."""

    device: str

    def fit(
        self, study: Study, recipe: Recipe, name: str, folder: Path, progress: Progress, salt: str = ""
    ) -> Model | None:
        _require_pixel_recipe(recipe)
        for split in ("train", "validation"):
            require_both_labels(study, split, study.entries(split))
        study.refuse_shared_slides("train", "validation")
        accelerator = make_accelerator(recipe, self.device)
        main = accelerator.is_main_process
        progress = progress if main else silent
        with locked(folder) if main else nullcontext():
            with accelerator.main_process_first():
                plan = blueprint(recipe)
                check_memory(plan, recipe, accelerator.device, accelerator.num_processes)
                material = gather_material(study, recipe, plan, progress)
            work = folder.with_name(f".{folder.name}.training") / material.key(recipe, plan)
            trainer = make_trainer(material, recipe, plan, accelerator, work)
            best = trainer.run(lambda step: progress("Training", step, recipe.training.steps))
            curve = trainer.curve
            has_trunk = trainer.network.has_trunk
            del trainer
            accelerator.free_memory()
            accelerator.end_training()
            if not main:
                return None
            salt = salt or new_salt()
            spec = ModelSpec(
                **plan.preprocessing.model_dump(),
                name=name.strip(),
                architecture=plan.architecture,
                trunk=plan.trunk if has_trunk else None,
                salt=salt,
                trained_on=tuple(sorted(identities(material.train, salt))),
            )
            with writing(work / WEIGHTS_FILE):
                shutil.copyfile(best, work / WEIGHTS_FILE)
            scorer = study_scorer(Model(work, spec), recipe, plan, self.device)
            aim = Aim(recipe.verdict.rule, recipe.verdict.k)
            scored = score_pixels(scorer, material.validation, material.truths, progress)
            spec = fit_points(spec, scored, aim).applied_to(spec)
            sources = {slide.entry: source_of(slide, material.truths) for slide in material.train}
            publish(folder, study, recipe, sources, Model(work, spec), curve)
            shutil.rmtree(work.parent, ignore_errors=True)
        return load_model(folder)

    def held_out(
        self, study: Study, recipe: Recipe, model: Model, split: str, progress: Progress
    ) -> list[ValidationSlide]:
        slides = gather_slides(study, split, model.spec, silent)
        scorer = study_scorer(model, recipe, blueprint(recipe), self.device)
        return score_pixels(scorer, slides, gather_truths(study, slides, recipe.sources), progress)

    def key(self, study: Study, recipe: Recipe, progress: Progress) -> str:
        _require_pixel_recipe(recipe)
        plan = blueprint(recipe)
        return gather_material(study, recipe, plan, progress).key(recipe, plan)

    def sources(self, study: Study, recipe: Recipe) -> list[str]:
        slides = gather_slides(study, "train", blueprint(recipe).preprocessing, silent)
        truths = gather_truths(study, slides, recipe.sources)
        return [source_of(slide, truths) for slide in slides]

    def refuse_twins(self, study: Study) -> None:
        study.refuse_shared_slides()


def train(study: Study, recipe: Recipe, name: str, device: str = "auto", progress: Progress = silent) -> Model | None:
    """Train, or resume training, and fit the operating point. Test slides are never opened.

    Under ``accelerate launch``, every process but the first returns None.
    """
    return PixelLearner(resolve_device(device)).fit(study, recipe, name, check_name_is_free(study, name), progress)
