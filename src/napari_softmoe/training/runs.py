"""What ``train`` does: one model or an ensemble, from pixels or from feature files."""

import os
from pathlib import Path

from napari_softmoe.errors import UsageError
from napari_softmoe.models.folder import Model
from napari_softmoe.progress import Progress, silent
from napari_softmoe.scoring.runtime import resolve_device
from napari_softmoe.study.study import Study
from napari_softmoe.training.calibration import check_name_is_free
from napari_softmoe.training.feature_learning import FeatureLearner
from napari_softmoe.training.folds import Learner, train_ensemble
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.train import PixelLearner


def run_training(
    study: Study,
    recipe: Recipe,
    name: str,
    device: str = "auto",
    progress: Progress = silent,
    *,
    features: Path | None = None,
    folds: int = 1,
    seeds: int = 1,
) -> Model | None:
    """Add a model to the study. With several folds or seeds it is their ensemble.

    Under ``accelerate launch``, every process but the first returns None.
    """
    device = resolve_device(device)
    alone = features is None and folds * seeds == 1
    if not alone and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UsageError(
            "--features, --folds and --seeds", "run in one process", "Start it without 'accelerate launch'."
        )
    learner: Learner = FeatureLearner(features.resolve(), device) if features else PixelLearner(device)
    if folds * seeds > 1:
        return train_ensemble(study, recipe, name, learner, folds, seeds, progress)
    return learner.fit(study, recipe, name, check_name_is_free(study, name), progress)
