"""A whole training run: from a study and a recipe to a calibrated model in the study's folder."""

import os
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import tomli_w
import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin

from napari_softmoe.errors import UsageError
from napari_softmoe.model_spec import ModelSpec
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, load_model
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.runtime import choose_engine, resolve_device
from napari_softmoe.storage import digest, locked, replacing_folder, write_record, write_text, writing
from napari_softmoe.study.study import Study
from napari_softmoe.training.bags import BagReader, SlideBags, find_bags
from napari_softmoe.training.calibration import calibrated, check_name_is_free, require_both_labels
from napari_softmoe.training.card import save_curve, training_card
from napari_softmoe.training.feed import Feed
from napari_softmoe.training.loop import CurvePoint, Trainer
from napari_softmoe.training.memory import check_memory
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.start import Blueprint, blueprint, initial_network


def make_accelerator(recipe: Recipe, device: str) -> Accelerator:
    """Join the processes that ``accelerate launch`` started, or run alone."""
    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    sharding = None
    if recipe.hardware.fsdp and several:
        if not device.startswith("cuda"):
            raise UsageError("fsdp = true", "needs CUDA GPUs", "Set it to false under [hardware].")
        sharding = FullyShardedDataParallelPlugin(
            fsdp_version=2,
            auto_wrap_policy="transformer_based_wrap",
            transformer_cls_names_to_wrap=["Attention", "Mlp", "SoftMoE"],
        )
    if device.startswith("cuda") and not several:
        torch.cuda.set_device(device)
    return Accelerator(cpu=device == "cpu", fsdp_plugin=sharding)


def gather_bags(study: Study, split: str, plan: Blueprint, progress: Progress) -> list[SlideBags]:
    """Find the tissue of a split's slides, in an order that does not depend on the table's."""
    entries, slides = sorted(study.entries(split), key=lambda entry: entry.slide), []
    for done, entry in enumerate(entries, 1):
        if (found := find_bags(study, entry, plan.preprocessing)).bags:
            slides.append(found)
        else:
            progress(f"No tissue on slide {entry.slide}: left out", 1, 1)
        progress(f"Finding tissue on {split} slides", done, len(entries))
    require_both_labels(study, split, (slide.entry for slide in slides))
    return slides


def make_trainer(study: Study, recipe: Recipe, plan: Blueprint, accelerator: Accelerator, folder: Path) -> Trainer:
    """Put a recipe's starting network together with the study's slides."""
    network = initial_network(plan, recipe)
    reader = BagReader(study, plan.preprocessing)
    feed = Feed(network, recipe, plan.trunk.sha256 if plan.trunk else "", reader, accelerator.device)
    return Trainer(network, feed, recipe, accelerator, folder)


def _identities(slides: list[SlideBags]) -> tuple[str, ...]:
    return tuple(sorted({hashed for slide in slides for hashed in slide.entry.identities(slide.fingerprint)}))


def _publish(study: Study, recipe: Recipe, model: Model, curve: list[CurvePoint]) -> None:
    best = next(point for point in reversed(curve) if point.weights)
    with replacing_folder(study.model_folder(model.name)) as scratch:
        shutil.copyfile(model.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
        write_record(scratch / SPEC_FILE, model.spec)
        write_text(scratch / "recipe.toml", tomli_w.dumps(recipe.model_dump(exclude_none=True)))
        card = training_card(model.spec, study, recipe.description, best.step, best.validation_auc)
        write_text(scratch / CARD_FILE, card)
        save_curve([asdict(point) for point in curve], best.step, scratch)


def train(study: Study, recipe: Recipe, name: str, device: str = "auto", progress: Progress = silent) -> Model | None:
    """Train, or resume training, and fit the operating point. Test slides are never opened.

    Under ``accelerate launch``, every process but the first returns None.
    """
    folder, device = check_name_is_free(study, name), resolve_device(device)
    for split in ("train", "validation"):
        require_both_labels(study, split, study.entries(split))
    accelerator = make_accelerator(recipe, device)
    main = accelerator.is_main_process
    progress = progress if main else silent
    with locked(folder) if main else nullcontext():
        with accelerator.main_process_first():
            plan = blueprint(recipe)
            check_memory(plan, recipe, accelerator.device, accelerator.num_processes)
            slides = [gather_bags(study, split, plan, progress) for split in ("train", "validation")]
        # A checkpoint is resumed only by a run with the same recipe, trunk, slides and labels.
        data = [[(slide.fingerprint, slide.entry.mpp, slide.entry.label) for slide in part] for part in slides]
        key = digest(recipe.model_dump(exclude={"hardware"}), plan.trunk, data)[:16]
        work = folder.with_name(f".{folder.name}.training") / key
        trainer, steps = make_trainer(study, recipe, plan, accelerator, work), recipe.training.steps
        best = trainer.run(slides[0], slides[1], lambda step: progress("Training", step, steps))
        curve, has_trunk = trainer.curve, trainer.network.has_trunk
        del trainer
        accelerator.free_memory()
        accelerator.end_training()
        if not main:
            return None
        spec = ModelSpec(
            **plan.preprocessing.model_dump(),
            name=name.strip(),
            architecture=plan.architecture,
            trunk=plan.trunk if has_trunk else None,
            trained_on=_identities(slides[0]),
        )
        with writing(work / WEIGHTS_FILE):
            shutil.copyfile(best, work / WEIGHTS_FILE)
        spec = calibrated(
            study, Model(work, spec), choose_engine(device), recipe.verdict.rule, recipe.verdict.k, progress
        )
        _publish(study, recipe, Model(work, spec), curve)
        shutil.rmtree(work.parent, ignore_errors=True)
    return load_model(folder)
