"""The starter's recipe and its rivals, in five folds by patient over OCELOT and the atlas.

    python benchmarks/folds.py WORK FOLD_SEED [VARIANT ...]

Each fold trains on its own patients and sets cutoff, gate and threshold on others, before it scores those held out.
Models and heatmaps are kept in WORK, so a stopped run continues. The trunk sees each tile once: an hour on two cores.
"""

import pickle
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from cohort import SOURCES, parts, shared_study, source, split
from figures import Measured, measure, summary
from starter import STARTER_SOURCES, STARTER_TRAINING

from napari_softmoe import Heatmap, Model, load_model, open_slide
from napari_softmoe.heatmaps.heatmap import HeatmapInfo
from napari_softmoe.model_spec import ModelSpec
from napari_softmoe.models.folder import SPEC_FILE, WEIGHTS_FILE
from napari_softmoe.operating_point import Aim
from napari_softmoe.progress import silent
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.scoring.runtime import choose_engine
from napari_softmoe.slides.tissue import Tissue, find_tissue
from napari_softmoe.storage import write_record
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.recipe import Recipe, load_recipe
from napari_softmoe.training.slides import TrainingSlide, find_slide
from napari_softmoe.training.start import blueprint
from napari_softmoe.training.train import Material, make_accelerator, make_trainer, study_scorer
from napari_softmoe.training.truth import gather_truths
from napari_softmoe.training.validation import fit_points, score_pixels

FOLDS = 5


@dataclass(frozen=True)
class Variant:
    changes: dict = field(default_factory=dict)
    sources: tuple[str, ...] = SOURCES
    folds: int = FOLDS

    def recipe(self) -> Recipe:
        fixed = {"sources": STARTER_SOURCES, "training": STARTER_TRAINING}
        return load_recipe(
            "starter", {name: fixed.get(name, {}) | self.changes.get(name, {}) for name in fixed | self.changes}
        )


VARIANTS = {
    "starter": Variant(),
    "labels": Variant({"sources": load_recipe("starter").sources.model_dump()}),
    "dense": Variant({"tail": {"mlp": "dense"}}),
    "linear": Variant({"tail": {"blocks": 0}, "fine": {"width": 0}}),
    "without-atlas": Variant(sources=tuple(name for name in SOURCES if name != "atlas"), folds=1),
    "without-fields": Variant(sources=("ocelot", "atlas"), folds=1),
}


class Bench:
    """The study's tissue and masks, found once for all variants."""

    def __init__(self, work: Path, seed: int) -> None:
        self.work, self.seed, self.study = work, seed, shared_study(work)
        recipe = Variant().recipe()
        preprocessing = blueprint(recipe).preprocessing
        found = (find_slide(self.study, entry, preprocessing) for entry in self.study.entries())
        self.slides = {slide.entry.slide: slide for slide in found if slide.has_tissue}
        self.truths = gather_truths(self.study, list(self.slides.values()), recipe.sources)
        self.parts = parts(self.study.entries(), FOLDS, seed)

    def of(self, study: Study, name: str) -> list[TrainingSlide]:
        return [self.slides[entry.slide] for entry in study.entries(name) if entry.slide in self.slides]

    def fit(self, study: Study, recipe: Recipe, folder: Path) -> Scorer:
        plan = blueprint(recipe)
        if not (folder / SPEC_FILE).exists():
            truths = {name: truth for name, truth in self.truths.items() if getattr(recipe.sources, truth.source)}
            validation = self.of(study, "validation")
            if not (folder / WEIGHTS_FILE).exists():
                # There is one checkpoint and nothing to choose, so one slide of each label stands in for the curve.
                stand_ins = list({slide.entry.label: slide for slide in validation}.values())
                material = Material(self.of(study, "train"), stand_ins, truths)
                trainer = make_trainer(material, recipe, plan, make_accelerator(recipe, "cpu"), folder)
                trainer.run(lambda step: None).replace(folder / WEIGHTS_FILE)
            shape = {"name": folder.name, "architecture": plan.architecture, "trunk": plan.trunk}
            model = Model(folder, ModelSpec(**plan.preprocessing.model_dump(), **shape))
            scorer = study_scorer(model, recipe, plan, "cpu")
            scored = score_pixels(scorer, validation, truths, silent)
            fitted = fit_points(model.spec, scored, Aim(**recipe.verdict.model_dump()))
            write_record(folder / SPEC_FILE, fitted.applied_to(model.spec))
        return study_scorer(load_model(folder), recipe, plan, "cpu")

    def _test(self, name: str, number: int) -> list[Entry]:
        if name in VARIANTS and VARIANTS[name].folds == 1:
            return [entry for entry in self.study.entries() if source(entry) not in VARIANTS[name].sources]
        return self.parts[number]

    def held_out(self, name: str, number: int) -> list[TrainingSlide]:
        return [self.slides[entry.slide] for entry in self._test(name, number) if entry.slide in self.slides]

    def _folder(self, name: str, number: int) -> Path:
        return self.work / f"seed{self.seed}" / f"{name}-{number}"

    def scorer(self, name: str, number: int) -> Scorer:
        """Return the model of one fold, training it first if need be."""
        if name not in VARIANTS:
            return Scorer(load_model(name), choose_engine("cpu"))
        study = split(self.study, self._test(name, number), self.seed, VARIANTS[name].sources)
        return self.fit(study, VARIANTS[name].recipe(), self._folder(name, number))

    def measured(self, scorer: Scorer, slide: TrainingSlide) -> dict[str, Measured]:
        """Take both looks everywhere, and derive from them what the default and ``--quick`` would give."""
        ungated, spec = both_looks(scorer, slide), scorer.model.spec
        heatmaps = {"": ungated}
        if spec.looks_twice:
            full = ungated.info.model_copy(update={"operating_point": spec.operating_point})
            quick = ungated.info.model_copy(update={"operating_point": spec.quick_point, "quick": True})
            heatmaps = {
                "": derived(ungated, full, ungated.scored),
                " without the gate": ungated,
                " --quick": derived(ungated, quick, ungated.scored),
            }
        return {name: measure(heatmap, slide, self.truths, tissue_of(slide)) for name, heatmap in heatmaps.items()}

    def fold(self, name: str, number: int) -> list[dict[str, Measured]]:
        kept = self._folder(name, number) / "measured.pickle"
        if not kept.exists():
            scorer = self.scorer(name, number)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(pickle.dumps([self.measured(scorer, slide) for slide in self.held_out(name, number)]))
        return pickle.loads(kept.read_bytes())


def both_looks(scorer: Scorer, slide: TrainingSlide) -> Heatmap:
    """Score a slide with no gate."""
    with open_slide(slide.sections[0].address) as opened:
        info = scorer.describe(opened)
        ungated = info.operating_point.model_copy(update={"gate": None})
        run = scorer.begin(opened, info.model_copy(update={"operating_point": ungated}))
        list(run.steps(opened, scorer))
    return run.snapshot()


def derived(ungated: Heatmap, info: HeatmapInfo, tissue: np.ndarray) -> Heatmap:
    """Return the heatmap that a run with ``info`` would have made of the same logits."""
    run = ScoringRun(info, tissue)
    run.adopt(ungated)
    return run.snapshot()


@cache
def tissue_of(slide: TrainingSlide) -> Tissue:
    with open_slide(slide.sections[0].address) as opened:
        return find_tissue(opened, opened.mpp)


def main(work: Path, seed: int, names: list[str]) -> None:
    bench = Bench(work, seed)
    for name in names or [*VARIANTS, "starter-1"]:
        count = VARIANTS[name].folds if name in VARIANTS else FOLDS
        folds = [bench.fold(name, number) for number in range(count)]
        for look in folds[0][0]:
            print(f"{name}{look}: {summary([[slide[look] for slide in fold] for fold in folds])}", flush=True)


if __name__ == "__main__":
    np.seterr(invalid="ignore")
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), sys.argv[3:])
