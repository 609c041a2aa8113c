"""The starter's recipe and its rivals, in five folds by patient over OCELOT and the atlas.

    python benchmarks/folds.py WORK FOLD_SEED [VARIANT ...]

Each fold trains on its own patients and sets cutoff, gate and threshold on others, before it scores those held out.
Models and heatmaps are kept in WORK, so a stopped run continues. The trunk sees each tile once: an hour on two cores.
"""

import pickle
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from cohort import SOURCES, parts, shared_study, source, split
from figures import Measured, measure, summary
from starter import STARTER_SOURCES, STARTER_TRAINING

from napari_softmoe import Heatmap, load_model, open_slide
from napari_softmoe.core.progress import silent
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.models.folder import SPEC_FILE
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.run import Scorer, ScoringRun
from napari_softmoe.slides.tissue import Tissue, find_tissue
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.cached_scoring import cached_scorer
from napari_softmoe.training.data.examples import Example, gather_examples
from napari_softmoe.training.recipe import Recipe, load_recipe
from napari_softmoe.training.resolved import resolve
from napari_softmoe.training.run import TrainingRun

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


def with_sources(example: Example, recipe: Recipe) -> Example:
    """Take off the masks and drawings to which a recipe gives no weight."""
    if getattr(recipe.sources, example.source) or not example.labelled:
        return example
    return replace(example, sections=tuple(replace(section, labels=None) for section in example.sections))


class Bench:
    """The study's tissue and masks, found once for all variants."""

    def __init__(self, work: Path, seed: int) -> None:
        self.work, self.seed, self.study = work, seed, shared_study(work)
        recipe = Variant().recipe()
        examples = gather_examples(self.study, self.study.entries(), resolve(recipe).spec.tiles, recipe.sources, silent)
        self.slides = {example.entry.slide: example for example in examples}
        self.parts = parts(self.study.entries(), FOLDS, seed)

    def of(self, study: Study, name: str) -> list[Example]:
        return [self.slides[entry.slide] for entry in study.entries(name) if entry.slide in self.slides]

    def fit(self, study: Study, recipe: Recipe, folder: Path) -> Scorer:
        if not (folder / SPEC_FILE).exists():
            examples = [*self.of(study, "train"), *self.of(study, "validation")]
            known = [with_sources(example, recipe) for example in examples]
            TrainingRun(resolve(recipe), known, "cpu", silent).fit(study, folder.name, folder)
        return cached_scorer(load_model(folder), recipe, "cpu")

    def _test(self, name: str, number: int) -> list[Entry]:
        if name in VARIANTS and VARIANTS[name].folds == 1:
            return [entry for entry in self.study.entries() if source(entry) not in VARIANTS[name].sources]
        return self.parts[number]

    def held_out(self, name: str, number: int) -> list[Example]:
        return [self.slides[entry.slide] for entry in self._test(name, number) if entry.slide in self.slides]

    def _folder(self, name: str, number: int) -> Path:
        return self.work / f"seed{self.seed}" / f"{name}-{number}"

    def scorer(self, name: str, number: int) -> Scorer:
        """Return the model of one fold, training it first if need be."""
        if name not in VARIANTS:
            return Scorer(open_predictor(load_model(name), "cpu"))
        study = split(self.study, self._test(name, number), self.seed, VARIANTS[name].sources)
        return self.fit(study, VARIANTS[name].recipe(), self._folder(name, number))

    def measured(self, scorer: Scorer, slide: Example) -> dict[str, Measured]:
        """Take both looks everywhere, and derive from them what the default and ``--quick`` would give."""
        ungated, predictor = both_looks(scorer, slide), scorer.predictor
        heatmaps = {"": ungated}
        if predictor.wide:
            full = ungated.info.model_copy(update={"operating_point": predictor.operating_point})
            quick = ungated.info.model_copy(update={"operating_point": predictor.wide.operating_point, "quick": True})
            heatmaps = {
                "": derived(ungated, full, ungated.scored),
                " without the gate": ungated,
                " --quick": derived(ungated, quick, ungated.scored),
            }
        return {name: measure(heatmap, slide, tissue_of(slide)) for name, heatmap in heatmaps.items()}

    def fold(self, name: str, number: int) -> list[dict[str, Measured]]:
        kept = self._folder(name, number) / "measured.pickle"
        if not kept.exists():
            scorer = self.scorer(name, number)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(pickle.dumps([self.measured(scorer, slide) for slide in self.held_out(name, number)]))
        return pickle.loads(kept.read_bytes())


def both_looks(scorer: Scorer, slide: Example) -> Heatmap:
    """Score a slide with no gate."""
    with open_slide(slide.sections[0].address) as opened:
        info = scorer.describe(opened)
        ungated = info.operating_point.model_copy(update={"gate": None})
        return scorer.begin(opened, info.model_copy(update={"operating_point": ungated})).finish(opened, scorer)


def derived(ungated: Heatmap, info: HeatmapInfo, tissue: np.ndarray) -> Heatmap:
    """Return the heatmap that a run with ``info`` would have made of the same logits."""
    run = ScoringRun(info, tissue)
    run.adopt(ungated)
    return run.snapshot()


@cache
def tissue_of(slide: Example) -> Tissue:
    with open_slide(slide.sections[0].address) as opened:
        return find_tissue(opened, opened.mpp)


def main(work: Path, seed: int, names: list[str]) -> None:
    bench = Bench(work, seed)
    for name in names or VARIANTS:
        count = VARIANTS[name].folds if name in VARIANTS else FOLDS
        folds = [bench.fold(name, number) for number in range(count)]
        for look in folds[0][0]:
            print(f"{name}{look}: {summary([[slide[look] for slide in fold] for fold in folds])}", flush=True)


if __name__ == "__main__":
    np.seterr(invalid="ignore")
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), sys.argv[3:])
