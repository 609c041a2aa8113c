"""Train the packaged starter from the shared data: about an hour on two cores, nearly all of it in the trunk.

    python benchmarks/starter.py WORK [FOLDER]

With FOLDER, the model's files are put there as the package holds them. Its card is written by hand.
"""

import shutil
import sys
from pathlib import Path

from cohort import SOURCES, shared_study, split

from napari_softmoe.cli.console import progress_bars
from napari_softmoe.core.storage import write_record
from napari_softmoe.models.folder import SPEC_FILE, WEIGHTS_FILE
from napari_softmoe.training.folds import run_training
from napari_softmoe.training.recipe import load_recipe

NAME = "starter-2"
STARTER_SOURCES = {
    "masks": 1.0,
    "regions": 0.5,
    "benign_slides": 0.4,
    "malignant_slides": 0.25,
    "tumour_values": [2],
    "other_values": [1],
}
STARTER_TRAINING = {"steps": 400, "validate_every": 400}


def main(work: Path, package: Path | None) -> None:
    study = split(shared_study(work), test=[], seed=0, sources=SOURCES)
    recipe = load_recipe("starter", {"sources": STARTER_SOURCES, "training": STARTER_TRAINING})
    with progress_bars() as progress:
        model = run_training(study, recipe, NAME, "cpu", progress)
    if package:
        package.mkdir(exist_ok=True)
        for name in (WEIGHTS_FILE, "recipe.toml"):
            shutil.copyfile(model.folder / name, package / name)
        points = {name: getattr(model.spec, name) for name in ("operating_point", "quick_point")}
        marked = {name: point.model_copy(update={"uncalibrated": True}) for name, point in points.items()}
        write_record(package / SPEC_FILE, model.spec.model_copy(update=marked))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]) if len(sys.argv) > 2 else None)
