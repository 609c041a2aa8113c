"""From the strokes and drawings on a study's slides to a new model: both tails are trained a little further."""

import tempfile
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from napari_softmoe.core.errors import ModelError, StudyError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import digest, locked, replacing_folder, write_record, write_text
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.operating_point import Aim
from napari_softmoe.models.engine import resolve_device
from napari_softmoe.models.folder import CARD_FILE, SPEC_FILE, WEIGHTS_FILE, Model, copy_credits, load_model
from napari_softmoe.models.network import Network
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.models.weights import load_members, save_weights
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.study import Study
from napari_softmoe.teaching.files import require_wide_look
from napari_softmoe.training.cached_scoring import CachedScorer, encoder_key
from napari_softmoe.training.calibration import fit_points, score_examples
from napari_softmoe.training.card import teaching_card
from napari_softmoe.training.data.examples import Example, gather_examples
from napari_softmoe.training.data.samplers import sampler_for
from napari_softmoe.training.data.steps import Steps
from napari_softmoe.training.data.strokes import Tally, TaughtSlide, gather_lessons, tally
from napari_softmoe.training.data.tokens import TokenCache
from napari_softmoe.training.hardware import make_accelerator
from napari_softmoe.training.leaks import identities, was_trained_on
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.recipe import Recipe, Sources, load_recipe

_STEPS = 120
_FURTHER = {
    "sources": {"regions": 1, "malignant_slides": 0, "benign_slides": 0, "tiles_per_slide": 96},
    "training": {"steps": _STEPS, "validate_every": _STEPS, "learning_rate": 4e-4, "average_steps": 30},
}
_FOLDS = 3
_NOTICEABLE = 0.02
"""A figure that falls by less than this has not got worse."""


@dataclass(frozen=True)
class Comparison:
    """One figure, for which higher is better, on patients whose strokes the taught model had not used."""

    what: str
    before: float
    after: float

    @property
    def worse(self) -> bool:
        return self.after < self.before - _NOTICEABLE

    def __str__(self) -> str:
        return f"{self.what}: {self.before:.2f} before, {self.after:.2f} after."


@dataclass(frozen=True)
class Teaching:
    """The new model, and what its maker should know."""

    model: Model
    slides: int
    comparisons: list[Comparison]
    warnings: list[str]


class _Workshop:
    """The model that is being taught, loaded once. Its trunk's tokens are cached for every copy of its tails."""

    def __init__(self, model: Model, device: str, progress: Progress) -> None:
        network, *others = load_members(model)
        if others:
            remedy = "Teach one of the models in its folder 'members', or a single model."
            raise ModelError(model.name, "is an ensemble, which cannot be trained further", remedy)
        self.model = model
        self._progress = progress
        self._device = device
        self._recipe: Recipe = load_recipe("starter", _FURTHER)
        self.network = network.to(device)
        self._cache = TokenCache(self.network, self._recipe, encoder_key(model))

    def scorer(self, network: Network, model: Model | None = None) -> Scorer:
        return CachedScorer(model or self.model, network, self._cache)

    def refined(self, lessons: Sequence[TaughtSlide], stage: str) -> Network:
        """Return a copy of the network that has learnt from these slides."""
        network = deepcopy(self.network, {id(self.network.backbone): self.network.backbone})
        sampler = sampler_for([lesson.target for lesson in lessons], self._recipe, self.model.spec.tiles)
        accelerator = make_accelerator(self._recipe, self._device)
        with tempfile.TemporaryDirectory() as folder:
            trainer = Trainer(network, Steps(sampler, self._cache), self._recipe, accelerator, Path(folder))
            weights = load_file(
                trainer.run(lambda _: (np.nan, np.nan), lambda step: self._progress(stage, step, _STEPS))
            )
        network.load_state_dict(network.state_dict() | weights)
        return network.eval()


def _tally_of(scorer: Scorer, lessons: Sequence[TaughtSlide]) -> Tally:
    total = Tally()
    for lesson in lessons:
        for section in lesson.marked.labelled:
            with open_slide(section.address) as slide:
                total += tally(scorer.whole(slide), section.labels)
    return total


def _by_turns(workshop: _Workshop, lessons: Sequence[TaughtSlide]) -> list[Comparison]:
    """Leave out each group of patients in turn, and see how well the others' strokes predict theirs.

    A patient whom the starting model was trained on would flatter it, and so is never measured.
    """
    spec = workshop.model.spec
    seen = {one.marked.entry.person for one in lessons if was_trained_on(spec, one.marked)}
    patients = sorted({lesson.marked.entry.person for lesson in lessons} - seen, key=digest)
    folds = min(_FOLDS, len(patients))
    if not folds or len(patients) + len(seen) < 2:
        return []
    after = Tally()
    for fold in range(folds):
        left_out = [lesson for lesson in lessons if lesson.marked.entry.person in patients[fold::folds]]
        others = [lesson for lesson in lessons if lesson not in left_out]
        network = workshop.refined(others, f"Checking on other patients, {fold + 1} of {folds}")
        after += _tally_of(workshop.scorer(network), left_out)
    measured = [lesson for lesson in lessons if lesson.marked.entry.person in patients]
    before = _tally_of(workshop.scorer(workshop.network), measured)
    return _compared(before, after, f"{counted(len(patients), 'patient')}, each left out in turn")


def _compared(before: Tally, after: Tally, whose: str) -> list[Comparison]:
    comparisons = []
    if before.tumour:
        comparisons.append(Comparison(f"Share of the tumour that is outlined ({whose})", before.found, after.found))
    if before.other:
        comparisons.append(Comparison(f"Share of other tissue that stays dark ({whose})", before.dark, after.dark))
    return comparisons


def _on_untaught(old: Scorer, new: Scorer, slides: Sequence[Example]) -> list[Comparison]:
    """Benign slides without a stroke show whether false alarms grew, and all of them how well slides are ranked."""
    from sklearn.metrics import roc_auc_score

    scores: dict[Scorer, list[float]] = {old: [], new: []}
    benign = {old: Tally(), new: Tally()}
    for slide in slides:
        for scorer in (old, new):
            highest = float(np.finfo(np.float32).min)
            for section in slide.sections:
                with open_slide(section.address) as opened:
                    heatmap = scorer.whole(opened)
                if heatmap.verdict.measure is not None:
                    highest = max(highest, heatmap.verdict.measure)
                if not slide.entry.malignant:
                    benign[scorer] += tally(heatmap, None)
            scores[scorer].append(highest)
    comparisons = _compared(benign[old], benign[new], "benign slides of patients without strokes")
    labels = [slide.entry.malignant for slide in slides]
    if len(set(labels)) == 2:
        before, after = (float(roc_auc_score(labels, scores[scorer])) for scorer in (old, new))
        comparisons.append(Comparison(f"AUC ({len(slides)} slides of patients without strokes)", before, after))
    return comparisons


def _untaught_slides(study: Study, spec: ModelSpec) -> list[Example]:
    """Return validation slides that the weights have not seen; if those lack a label, such training slides too."""
    slides: list[Example] = []
    for split in ("validation", "train"):
        found = gather_examples(study, study.entries(split), spec.tiles, Sources(), silent)
        slides += [example for example in found if not was_trained_on(spec, example)]
        if _has_both_labels(slides):
            break
    return slides


def _has_both_labels(slides: Sequence[Example]) -> bool:
    return len({slide.entry.malignant for slide in slides}) == 2


def _refitted(
    model: Model, scorer: Scorer, untaught: Sequence[Example], progress: Progress
) -> tuple[ModelSpec, list[str]]:
    """Fit the operating points on slides without strokes. A threshold from taught slides would back no verdict."""
    spec = model.spec
    if not _has_both_labels(untaught):
        kept = {name: getattr(spec, name) for name in ("operating_point", "quick_point")}
        marked = {name: point.model_copy(update={"uncalibrated": True}) for name, point in kept.items() if point}
        remedy = "Add benign and malignant validation slides that it has not seen, and calibrate."
        return spec.model_copy(update=marked), [f"No threshold could be fitted, so it gives no verdicts. {remedy}"]
    fitted = fit_points(
        spec, score_examples(model, lambda: scorer, untaught, progress), Aim.of(spec.operating_point)
    ).applied_to(spec)
    return fitted, list(fitted.warnings)


def teach_model(study: Study, model: Model, name: str, device: str = "auto", progress: Progress = silent) -> Teaching:
    """Add to the study a model that has learnt from its strokes and drawings. Test slides are never opened."""
    device = resolve_device(device)
    predictor = open_predictor(model, device)
    require_wide_look(predictor)
    folder = study.new_model_folder(name)
    with locked(folder):
        lessons = gather_lessons(study, Scorer(predictor), progress)
        if not lessons:
            remedy = "Paint on training or validation slides in the Teach panel, or draw on them."
            raise StudyError(study.folder, "has no stroke or drawing on a slide outside the test set", remedy)
        workshop = _Workshop(model, device, progress)
        comparisons = _by_turns(workshop, lessons)
        network = workshop.refined(lessons, "Learning from the strokes")
        trained_on = identities((lesson.marked for lesson in lessons), model.spec.salt, model.spec.trained_on)
        spec = model.spec.model_copy(update={"name": name.strip(), "trained_on": trained_on})
        untaught = _untaught_slides(study, spec)
        with replacing_folder(folder) as scratch:
            save_weights(load_file(model.folder / WEIGHTS_FILE) | network.head_state(), scratch / WEIGHTS_FILE)
            new = workshop.scorer(network, Model(scratch, spec))
            # At the old cutoff: the new one is fitted on these very slides, which would flatter it.
            comparisons += _on_untaught(workshop.scorer(workshop.network), new, untaught)
            spec, warnings = _refitted(Model(scratch, spec), new, untaught, progress)
            warnings += _doubts(comparisons)
            copy_credits(model, scratch)
            write_record(scratch / SPEC_FILE, spec)
            findings = [*map(str, comparisons), *warnings]
            write_text(scratch / CARD_FILE, teaching_card(spec, model, len(lessons), findings))
    return Teaching(load_model(folder), len(lessons), comparisons, warnings)


def _doubts(comparisons: Sequence[Comparison]) -> list[str]:
    if not comparisons:
        return [
            "No patient is new to both models, so before and after cannot be compared. Add slides of other patients."
        ]
    return [f"The model got worse. {one} Check the strokes, or teach both classes." for one in comparisons if one.worse]
