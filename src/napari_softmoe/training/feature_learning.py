"""A whole training run on feature files."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from napari_softmoe.caches import content_digest
from napari_softmoe.errors import StorageError, UsageError
from napari_softmoe.features.files import FeatureHeader, features_digest, seen_by_features
from napari_softmoe.features.studies import FeatureSlide, require_alike
from napari_softmoe.model_spec import Architecture, Features, ModelSpec, SeenPatients, new_salt
from napari_softmoe.models.folder import PACKAGED, WEIGHTS_FILE, Model, load_model
from napari_softmoe.operating_point import Aim
from napari_softmoe.progress import Progress
from napari_softmoe.storage import digest, locked, writing
from napari_softmoe.study.cohort import SHARES
from napari_softmoe.study.study import Study
from napari_softmoe.training.calibration import gather_features, refuse_training_patients
from napari_softmoe.training.feature_objective import FeatureNetwork, FeatureObjective
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.slides import identities
from napari_softmoe.training.train import make_accelerator, publish
from napari_softmoe.training.validation import ValidationSlide, fit_points, score_feature_files

_NOMINAL_TILE_PX = 256
_ENCODER = "the model that made the features"


def _seen_by_encoder(study: Study, header: FeatureHeader) -> SeenPatients:
    """Return whom the model that made a file had seen. Of another program's encoder, nothing is known."""
    if header.seen or header.info is None:
        return header.seen or SeenPatients()
    for name in (*study.model_names(), *PACKAGED):
        model = study.load_model(name)
        if model.key == header.info.model_key:
            return seen_by_features(model)
    cause = f"does not say which patients its model, {header.info.model}, was trained on, so leaks could not be found"
    raise StorageError(header.path, cause, "Run 'napari-softmoe features' again.")


def _inherited(study: Study, slides: Sequence[FeatureSlide]) -> SeenPatients:
    """A model that learns from another's features has seen whomever that one has."""
    headers = {scene.header.seen: scene.header for slide in slides for scene in slide.scenes}
    each = [_seen_by_encoder(study, header) for header in headers.values()]
    return SeenPatients(
        salt=max(one.salt for one in each),
        trained_on=tuple(sorted({hashed for one in each for hashed in one.trained_on})),
        calibrated_on=tuple(sorted({hashed for one in each for hashed in one.calibrated_on})),
    )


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
        self.refuse_twins(study)
        seen = _inherited(study, [*train, *validation])
        refuse_training_patients(study, seen, _ENCODER, validation)
        work = folder.with_name(f".{folder.name}.training") / self.key(study, recipe, progress)
        with locked(folder):
            accelerator = make_accelerator(recipe, self.device)
            torch.manual_seed(recipe.training.seed)
            network = FeatureNetwork(shape).to(accelerator.device)
            objective = FeatureObjective(network, recipe, train, validation)
            trainer = Trainer(network, objective, recipe.training, accelerator, work)
            best = trainer.run(lambda step: progress("Training", step, recipe.training.steps))
            with writing(work / WEIGHTS_FILE):
                shutil.copyfile(best, work / WEIGHTS_FILE)
            # Hashes can be joined only under one salt.
            salt = seen.salt if seen.trained_on or seen.calibrated_on else salt or new_salt()
            spec = ModelSpec(
                mpp=first.tile_um / _NOMINAL_TILE_PX,
                instance_px=_NOMINAL_TILE_PX,
                name=name.strip(),
                architecture=Architecture(backbone=shape),
                features_folder=Path(os.path.relpath(self.features, study.folder)).as_posix(),
                salt=salt,
                trained_on=tuple(sorted(identities(train, salt) | set(seen.trained_on))),
                calibrated_on=seen.calibrated_on,
            )
            scored = score_feature_files(Model(work, spec), validation)
            spec = fit_points(spec, scored, Aim(recipe.verdict.rule, recipe.verdict.k)).applied_to(spec)
            publish(
                folder, study, recipe, {slide.entry: "features" for slide in train}, Model(work, spec), trainer.curve
            )
            shutil.rmtree(work.parent, ignore_errors=True)
        return load_model(folder)

    def held_out(
        self, study: Study, recipe: Recipe, model: Model, split: str, progress: Progress
    ) -> list[ValidationSlide]:
        slides = gather_features(study, split, self.features)
        refuse_training_patients(study, _inherited(study, slides), _ENCODER, slides)
        return score_feature_files(model, slides)

    def key(self, study: Study, recipe: Recipe, progress: Progress) -> str:
        files = [
            (
                slide.entry.split,
                slide.entry.label,
                slide.entry.mpp,
                content_digest([scene.path for scene in slide.scenes]),
            )
            for split in ("train", "validation")
            for slide in gather_features(study, split, self.features)
        ]
        return digest(recipe.settings(), files)[:16]

    def sources(self, study: Study, recipe: Recipe) -> list[str]:
        return []

    def refuse_twins(self, study: Study) -> None:
        """Two files may differ in the names inside them, and still be of one slide."""
        with_files = [entry for entry in study.entries(*SHARES) if (self.features / f"{entry.slide}.h5").is_file()]
        study.refuse_twins((entry, features_digest(self.features / f"{entry.slide}.h5")) for entry in with_files)
        present = [entry for entry in study.entries("train", "validation") if study.slide_path(entry).exists()]
        study.refuse_twins((entry, study.address(entry).fingerprint()) for entry in present)
