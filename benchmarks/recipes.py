"""Cross-validate recipes on OCELOT: five folds by patient, the same for every recipe.

    python benchmarks/recipes.py WORK FOLD_SEED [RECIPE ...]

Each recipe trains on four folds, and its last weights are measured on the fifth.
Results are kept in WORK, so a stopped run continues. Each recipe takes up to an hour on one core.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from ocelot import OCELOT, aucs
from safetensors.torch import load_file
from sklearn.model_selection import StratifiedGroupKFold

from napari_softmoe.progress import silent
from napari_softmoe.study.intake import init_study
from napari_softmoe.study.study import Study, is_study, open_study
from napari_softmoe.training.bags import Bag
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.training.start import blueprint
from napari_softmoe.training.train import gather_bags, make_accelerator, make_trainer


def folds(study: Study, seed: int) -> list[Study]:
    cohort, splitter = np.array(study.cohort, object), StratifiedGroupKFold(5, shuffle=True, random_state=seed)
    studies = []
    for train, test in splitter.split(cohort, [e.malignant for e in cohort], [e.patient for e in cohort]):
        parts = {"train": train, "test": test}
        entries = [entry.model_copy(update={"split": name}) for name, part in parts.items() for entry in cohort[part]]
        studies.append(replace(study, cohort=tuple(entries)))
    return studies


def test_logits(study: Study, name: str, work: Path) -> dict[str, np.ndarray]:
    if not (work / "logits.npz").exists():
        recipe = load_recipe(name, {"training": {"validate_every": 10**9}})
        plan = blueprint(recipe)
        train, test = (gather_bags(study, part, plan, silent) for part in ("train", "test"))
        # With one checkpoint there is nothing to choose, so one training slide of each label stands in.
        validation = list({slide.entry.label: slide for slide in train}.values())
        trainer = make_trainer(study, recipe, plan, make_accelerator(recipe, "cpu"), work)
        trainer.network.load_state_dict(load_file(trainer.run(train, validation, lambda step: None)), strict=False)
        logits = {slide.entry.slide: np.full((4, 4), np.nan) for slide in test}
        for slide in test:
            logits[slide.entry.slide][tuple(slide.bags[0].T)] = trainer.logits(Bag(slide, 0))
        np.savez(work / "logits.npz", **logits)
    return dict(np.load(work / "logits.npz"))


def main(work: Path, seed: int, names: list[str]) -> None:
    if not is_study(work):
        init_study(work, OCELOT / "labels.csv", OCELOT / "images")
    studies = folds(open_study(work), seed)
    print("| Recipe | Field AUC | Instance AUC |\n|---|---|---|")
    for name in names or [
        "linear",
        "starter",
        "dense-vit",
        "sparse-moe",
        str(Path(__file__).with_name("resnet50.toml")),
    ]:
        kept = work / f"{Path(name).stem}-{seed}"
        found = np.array([aucs(test_logits(study, name, kept / str(i))) for i, study in enumerate(studies)])
        cells = (f"{column.mean():.3f} ({column.min():.2f} to {column.max():.2f})" for column in found.T)
        print(f"| `{Path(name).stem}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
