"""A training run: from a study and a recipe to a calibrated model."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import digest, replacing_folder, write_record, write_text
from napari_softmoe.heatmaps.operating_point import Aim
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, load_model
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.study.study import Study
from napari_softmoe.training.cached_scoring import cached_scorer
from napari_softmoe.training.calibration import ValidationSlide, fit_points, score_examples
from napari_softmoe.training.card import save_curve, training_card
from napari_softmoe.training.data.examples import Example, gather_examples, require_both_labels, require_every_source
from napari_softmoe.training.data.samplers import sampler_for
from napari_softmoe.training.data.steps import Steps
from napari_softmoe.training.data.tokens import TokenCache
from napari_softmoe.training.hardware import check_memory, make_accelerator
from napari_softmoe.training.leaks import identities, refuse_duplicates, refuse_training_patients
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.recipe import RECIPE_FILE, Recipe
from napari_softmoe.training.resolved import ResolvedRecipe, resolve, resolve_features


@dataclass(frozen=True)
class TrainingRun:
    """What a run learns from and is validated on. Nothing of a test slide is in it."""

    plan: ResolvedRecipe
    examples: Sequence[Example]
    device: str
    progress: Progress

    @property
    def key(self) -> str:
        """Name the run: it is resumed only with the same recipe, encoder, slides, labels and drawings."""
        recipe = self.plan.recipe.model_dump(exclude={"hardware"})
        return digest(recipe, self.plan.spec.trunk, [example.key for example in self.examples])[:16]

    def of(self, study: Study, split: str) -> list[Example]:
        """Return the examples of one split of the study, or of a fold of it."""
        slides = {entry.slide for entry in study.entries(split)}
        examples = [example for example in self.examples if example.entry.slide in slides]
        require_both_labels(study, split, (example.entry for example in examples))
        if split != "train":
            refuse_training_patients(study, self.plan.spec, "the model that made the features", examples)
        return examples

    def trainer(self, train: Sequence[Example], work: Path) -> Trainer:
        recipe = self.plan.recipe
        spec = self.plan.spec
        accelerator = make_accelerator(recipe, self.device)
        network = self.plan.network().to(accelerator.device)
        cache = TokenCache(network, recipe, spec.trunk.sha256 if spec.trunk else "")
        steps = Steps(sampler_for(train, recipe, spec.tiles), cache, accelerator.process_index)
        if accelerator.num_processes == 1 and cache.streams > 1:
            cache.fill(steps.sampler.fixed_bags(), self.progress)
        steps.standardise(network)
        return Trainer(network, steps, recipe, accelerator, work)

    def held_out(self, model: Model, examples: Sequence[Example]) -> list[ValidationSlide]:
        """Score slides that a model of this run was not trained on."""
        return score_examples(
            model, partial(cached_scorer, model, self.plan.recipe, self.device), examples, self.progress
        )

    def fit(self, study: Study, name: str, folder: Path) -> Model | None:
        """Train on the training slides, and calibrate on the validation slides. Only the first process gets a model."""
        recipe = self.plan.recipe
        train, validation = self.of(study, "train"), self.of(study, "validation")
        require_every_source(study, train, recipe.sources)
        work = folder.with_name(f".{folder.name}.training") / self.key
        trainer = self.trainer(train, work)
        best = trainer.run(
            partial(trainer.steps.validate, examples=validation),
            lambda step: self.progress("Training", step, recipe.training.steps),
        )
        curve, accelerator = trainer.curve, trainer.accelerator
        changes: dict[str, Any] = {"name": name} | ({} if trainer.network.has_encoder else {"trunk": None})
        is_first = accelerator.is_main_process
        del trainer
        accelerator.free_memory()
        accelerator.end_training()
        if not is_first:
            return None
        spec = self.plan.spec
        spec = spec.model_copy(update=changes | {"trained_on": identities(train, spec.salt, spec.trained_on)})
        kept_step = next(point.step for point in reversed(curve) if point.weights)
        with replacing_folder(folder) as scratch:
            shutil.copyfile(best, scratch / WEIGHTS_FILE)
            scored = self.held_out(Model(scratch, spec), validation)
            spec = fit_points(spec, scored, Aim(recipe.verdict.rule, recipe.verdict.k)).applied_to(spec)
            write_model(scratch, spec, recipe, training_card(spec, study, recipe, train, kept_step))
            save_curve([asdict(point) for point in curve], kept_step, scratch)
        shutil.rmtree(work.parent, ignore_errors=True)
        return load_model(folder)


def write_model(folder: Path, spec: ModelSpec, recipe: Recipe, card: str) -> None:
    """Write all of a trained model's folder but its weights."""
    write_record(folder / SPEC_FILE, spec)
    write_text(folder / RECIPE_FILE, recipe.as_toml())
    write_text(folder / CARD_FILE, card)


def prepare_run(study: Study, recipe: Recipe, features: Path | None, device: str, progress: Progress) -> TrainingRun:
    """Check a study, and gather the examples of its training and validation slides."""
    splits = ("train", "validation")
    for split in splits:
        require_both_labels(study, split, study.entries(split))
    refuse_duplicates(study, splits, features)
    if features:
        examples = gather_examples(study, study.entries(*splits), features, recipe.sources, progress)
        return TrainingRun(resolve_features(recipe, study, features, examples), examples, device, progress)
    accelerator = make_accelerator(recipe, device)
    progress = progress if accelerator.is_main_process else silent
    with accelerator.main_process_first():
        plan = resolve(recipe)
        check_memory(plan.spec, recipe, accelerator.device)
        examples = gather_examples(study, study.entries(*splits), plan.spec.tiles, recipe.sources, progress)
    return TrainingRun(plan, examples, device, progress)
