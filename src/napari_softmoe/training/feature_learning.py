"""A whole training run on feature files."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from napari_softmoe.errors import UsageError
from napari_softmoe.features.scoring import FeatureScorer
from napari_softmoe.features.studies import feature_slide, require_alike
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.model_spec import Architecture, Features, ModelSpec, new_salt
from napari_softmoe.models.folder import WEIGHTS_FILE, Model, load_model
from napari_softmoe.operating_point import Aim
from napari_softmoe.progress import Progress
from napari_softmoe.storage import digest, locked, writing
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.standing import deciding_scene
from napari_softmoe.study.study import Study
from napari_softmoe.training.calibration import calibrated_on_features, gather_features
from napari_softmoe.training.feature_objective import FeatureNetwork, FeatureObjective
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.slides import identities
from napari_softmoe.training.train import make_accelerator, publish

_NOMINAL_TILE_PX = 256


@dataclass(frozen=True)
class FeatureLearner:
    """Learns from the files in ``features``, and opens no slide's pixels."""

    features: Path
    device: str

    def fit(self, study: Study, recipe: Recipe, name: str, folder: Path, progress: Progress, salt: str = "") -> Model:
        if recipe.features is None:
            remedy = "Use --recipe attention-mil or feature-camel2, or leave out --features."
            raise UsageError("The recipe", "learns from pixels, not from feature files", remedy)
        train, validation = (gather_features(study, split, self.features) for split in ("train", "validation"))
        first = train[0].scenes[0]
        shape = Features(width=first.header.width, encoder=first.header.encoder, **recipe.features.model_dump())
        scenes = [scene for slide in (*train, *validation) for scene in slide.scenes]
        require_alike(scenes, shape.width, shape.encoder, first.tile_um)
        labels = [[(slide.fingerprint, slide.entry.label) for slide in part] for part in (train, validation)]
        work = folder.with_name(f".{folder.name}.training") / digest(recipe.settings(), shape, labels)[:16]
        with locked(folder):
            accelerator = make_accelerator(recipe, self.device)
            torch.manual_seed(recipe.training.seed)
            network = FeatureNetwork(shape).to(accelerator.device)
            objective = FeatureObjective(network, recipe, train, validation)
            trainer = Trainer(network, objective, recipe.training, accelerator, work)
            best = trainer.run(lambda step: progress("Training", step, recipe.training.steps))
            with writing(work / WEIGHTS_FILE):
                shutil.copyfile(best, work / WEIGHTS_FILE)
            salt = salt or new_salt()
            spec = ModelSpec(
                mpp=first.tile_um / _NOMINAL_TILE_PX,
                instance_px=_NOMINAL_TILE_PX,
                name=name.strip(),
                architecture=Architecture(backbone=shape),
                features_folder=Path(os.path.relpath(self.features, study.folder)).as_posix(),
                salt=salt,
                trained_on=tuple(sorted(identities(train, salt))),
            )
            spec = calibrated_on_features(Model(work, spec), validation, Aim(recipe.verdict.rule, recipe.verdict.k))
            publish(folder, study, recipe, [], Model(work, spec), trainer.curve)
            shutil.rmtree(work.parent, ignore_errors=True)
        return load_model(folder)

    def heatmaps(self, study: Study, recipe: Recipe, model: Model, entries: Sequence[Entry]) -> list[Heatmap]:
        scorer = FeatureScorer(model)
        slides = (feature_slide(study, entry, self.features) for entry in entries)
        return [deciding_scene([scorer.heatmap(scene) for scene in slide.scenes]) for slide in slides]
