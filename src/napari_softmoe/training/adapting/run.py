"""From a study and a starting model to the lab's own model, or to the starting one, calibrated, if that is as good."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from safetensors.torch import load_file

from napari_softmoe.core.errors import ModelError, StudyError, UsageError
from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import digest, locked, replacing_folder
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.info import DEFAULT_CUTOFF
from napari_softmoe.heatmaps.operating_point import Aim
from napari_softmoe.models.engine import resolve_device
from napari_softmoe.models.folder import WEIGHTS_FILE, Model, copy_credits, load_model
from napari_softmoe.models.network import Network
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.models.weights import load_network, save_weights
from napari_softmoe.study.before_after import BeforeAfter
from napari_softmoe.study.folds import save_folds
from napari_softmoe.study.study import Study
from napari_softmoe.training.adapting.comparison import Comparison, Figure, Results, compare
from napari_softmoe.training.adapting.further import (
    FoldRun,
    FurtherTraining,
    best_step,
    deal_patients,
    mean_curve,
    mean_weights,
)
from napari_softmoe.training.adapting.lab_slides import LabSlide, Seen, prepare_slides
from napari_softmoe.training.adapting.picture import save_before_after
from napari_softmoe.training.adapting.starting_maps import StartingMaps
from napari_softmoe.training.cached_scoring import CachedScorer, encoder_key
from napari_softmoe.training.calibration import Calibration
from napari_softmoe.training.card import adapted_card, learnt_from, save_curve
from napari_softmoe.training.data.examples import gather_examples, require_every_source
from napari_softmoe.training.data.strokes import marked_gray_zone
from napari_softmoe.training.data.tokens import TokenCache
from napari_softmoe.training.hardware import processes
from napari_softmoe.training.leaks import identities, refuse_duplicates, was_trained_on
from napari_softmoe.training.out_of_fold import Fold, fit_out_of_fold, fold_rows
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.resolved import resolve_on_start
from napari_softmoe.training.run import write_model

FOLDS = 4
_SPLITS = ("train", "validation")
_NO_THRESHOLD = (
    "No threshold could be fitted, so it gives no verdicts. That needs benign and malignant patients outside the test "
    "set whom the starting model has not seen."
)


@dataclass(frozen=True)
class Adapted:
    """The model that was written, and what its maker should read. ``picture`` is None if nothing could be compared."""

    model: Model
    figures: Sequence[Figure]
    findings: Sequence[str]
    is_new: bool
    picture: Path | None


def _require_fine_map(start: Model) -> None:
    if "wide" not in start.spec.looks:
        remedy = "Start from 'starter', from a model that was made from it, or from scratch."
        raise ModelError(start.name, "has no fine map, and cannot be trained further", remedy)


def _first_network(start: Model, recipe: Recipe) -> tuple[Network, ModelSpec, str]:
    """Return the network to train, its spec, and the key of its encoder."""
    _require_fine_map(start)
    if recipe.trunk:
        plan = resolve_on_start(recipe, start.spec)
        return plan.network(), plan.spec, plan.spec.trunk.sha256 if plan.spec.trunk else ""
    if start.spec.architecture.members > 1:
        remedy = "Start from one of the models in its folder 'members'."
        raise ModelError(start.name, "is an ensemble, which cannot be trained further", remedy)
    return load_network(start), start.spec, encoder_key(start)


def _require_something_to_learn(study: Study, slides: Sequence[LabSlide]) -> None:
    labels = {slide.example.entry.label for slide in slides}
    if not (labels >= {"benign", "malignant"} or any(slide.example.labelled for slide in slides)):
        cause = "has neither benign and malignant slides with tissue, nor a stroke or drawing, outside the test set"
        raise StudyError(study.folder, cause, "Add slides of the other label, or draw on some training slides.")


def _cutoff(spec: ModelSpec) -> float:
    return spec.operating_point.cutoff if spec.operating_point else DEFAULT_CUTOFF


def _calibration(spec: ModelSpec, folds: Sequence[Fold], aim: Aim) -> Calibration | None:
    labelled = [replace(fold, slides=[one for one in fold.slides if one.entry.split in _SPLITS]) for fold in folds]
    labels = {slide.entry.label for fold in labelled for slide in fold.slides}
    return fit_out_of_fold(spec, labelled, aim) if len(labels) == 2 else None


def _with_points(spec: ModelSpec, fitted: Calibration | None) -> ModelSpec:
    if fitted:
        return fitted.applied_to(spec)
    points = {name: getattr(spec, name) for name in ("operating_point", "quick_point")}
    marks = {"uncalibrated": True, "warnings": (_NO_THRESHOLD,)}
    return spec.model_copy(update={name: point.model_copy(update=marks) for name, point in points.items() if point})


def _results(slides: Sequence[Seen], fitted: Calibration | None, cutoff: float) -> Results:
    return Results(slides, fitted.measured["operating_point"] if fitted else [], cutoff)


def _findings(start: Model, patients: int, comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return [f"Fewer than two patients are new to {start.name}, so before and after cannot be compared."]
    opening = f"Before is {start.name}. Both were measured on {counted(patients, 'patient')}, each left out in turn."
    ending = "The new model is better, and was kept."
    if comparison.shortfall:
        ending = f"Training gained nothing: {comparison.shortfall}. {start.name} was kept instead."
    return [opening, *map(str, comparison.figures), ending]


@dataclass(frozen=True)
class _Adapting:
    """A run whose folds are trained. ``spec`` is the new network's, with the starting model's operating points."""

    study: Study
    start: Model
    spec: ModelSpec
    slides: Sequence[LabSlide]
    further: FurtherTraining
    runs: Sequence[FoldRun]

    def left_out_results(self, step: int) -> list[dict[LabSlide, Seen]]:
        """Let each fold score the patients that it never saw."""
        results: list[dict[LabSlide, Seen]] = []
        model = Model(self.start.folder, self.spec)
        for run in self.runs:
            scorer = CachedScorer(model, self.further.copy(run.weights_at(step)), self.further.cache)
            results.append({slide: slide.seen_by(scorer, _cutoff(self.spec)) for slide in run.left_out})
            self.further.progress("Measuring before and after", len(results), len(self.runs))
        return results

    def publish(self, name: str, folder: Path) -> Adapted:
        recipe = self.further.recipe
        aim = Aim(recipe.verdict.rule, recipe.verdict.k)
        step = best_step(self.runs)
        results = self.left_out_results(step)
        folds = [
            Fold(run.seed, run.number, [seen.slide for seen in own.values()])
            for run, own in zip(self.runs, results, strict=True)
        ]
        after = {slide: seen for own in results for slide, seen in own.items()}
        before = [slide.before for slide in after]
        fitted = _calibration(self.spec, folds, aim)
        start_fitted = _calibration(self.start.spec, [Fold(0, 1, [seen.slide for seen in before])], aim)
        examples = [slide.example for slide in self.slides]
        seen_by_weights = {"trained_on": identities(examples, self.spec.salt, self.spec.trained_on)}
        spec = _with_points(self.spec.model_copy(update=seen_by_weights), fitted)
        cutoffs = _cutoff(self.start.spec), _cutoff(spec)
        new = _results([seen for own in results for seen in own.values()], fitted, cutoffs[1])
        comparison = compare(_results(before, start_fitted, cutoffs[0]), new) if after else None
        findings = _findings(self.start, len({slide.example.entry.person for slide in after}), comparison)
        is_new = not (comparison and comparison.shortfall)
        spec = (spec if is_new else _with_points(self.start.spec, start_fitted)).model_copy(update={"name": name})
        kept = BeforeAfter.of(self.study, name)
        picture = kept.picture if after else None
        if picture:
            save_before_after(picture, after, cutoffs, f"From {self.start.name} to {name}. {findings[-1]}")
            kept.save_words([f"{name}: {findings[-1]}", *findings[:-1]])
        training = f"{learnt_from(self.study, recipe, examples)}, for {step} steps" if is_new else ""
        with replacing_folder(folder) as scratch:
            shutil.copyfile(self.start.folder / WEIGHTS_FILE, scratch / WEIGHTS_FILE)
            if is_new:
                # A standalone model holds its encoder too.
                frozen = {} if recipe.trunk else load_file(self.start.folder / WEIGHTS_FILE)
                save_weights(frozen | mean_weights(self.runs, step), scratch / WEIGHTS_FILE)
            if is_new and fitted:
                save_folds(self.study, folder.name, scratch, fold_rows(name, folds, fitted, aim))
            copy_credits(self.start, scratch)
            write_model(scratch, spec, recipe, adapted_card(spec, self.start, training, findings))
            if is_new:
                save_curve([asdict(point) for point in mean_curve(self.runs)], step, scratch)
        return Adapted(load_model(folder), comparison.figures if comparison else [], findings, is_new, picture)


def adapt(
    study: Study, start: Model, recipe: Recipe, name: str, device: str, progress: Progress, *, folds: int, seeds: int
) -> Adapted:
    """Add a model to the study that has learnt all that it has outside the test set. A stopped run resumes."""
    if processes() > 1:
        remedy = "Start it without 'accelerate launch', or add --from scratch."
        raise UsageError("Training a model further", "runs in one process", remedy)
    folder = study.new_model_folder(name)
    device = resolve_device(device)
    with locked(folder):
        refuse_duplicates(study, _SPLITS, None)
        network, spec, encoder = _first_network(start, recipe)
        cache = TokenCache(network.to(device), recipe, encoder)
        entries = [*study.entries(*_SPLITS), *marked_gray_zone(study)]
        examples = gather_examples(study, entries, spec.tiles, recipe.sources, progress)
        require_every_source(study, examples, recipe.sources.model_copy(update={"regions": 0}))
        maps = StartingMaps(study, start, device, None if recipe.trunk else CachedScorer(start, network, cache))
        slides = prepare_slides(study, examples, maps, recipe, spec.tiles.patches, progress)
        _require_something_to_learn(study, slides)
        key = digest(
            recipe.model_dump(exclude={"hardware"}), start.key, encoder, folds, [one.example.key for one in slides]
        )
        work = folder.with_name(f".{folder.name}.training")
        further = FurtherTraining(network, cache, recipe, spec.tiles.patches, device, work / key[:16], progress)
        further.encode(slides)
        if recipe.trunk:
            further.copy_the_start(slides)
        # A patient whom the starting model was trained on would flatter both models, and is never left out.
        known = {slide.example.entry.person for slide in slides if was_trained_on(start.spec, slide.example)}
        unseen = [slide for slide in slides if slide.example.entry.person not in known]
        count = min(folds if folds > 1 else FOLDS, len({slide.example.entry.person for slide in unseen}))
        first_seed = recipe.training.seed
        parts = deal_patients(unseen, count, first_seed) if count > 1 else [[]]
        runs = [
            further.fold(slides, left_out, seed, number, len(parts))
            for seed in range(first_seed, first_seed + seeds)
            for number, left_out in enumerate(parts, 1)
        ]
        adapted = _Adapting(study, start, spec, slides, further, runs).publish(name.strip(), folder)
        shutil.rmtree(work, ignore_errors=True)
    return adapted
