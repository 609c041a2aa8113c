"""A model folder: model.json, weights.safetensors and the card. Opening one needs no torch."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from napari_softmoe.core.errors import ModelError
from napari_softmoe.core.storage import digest, file_digest, read_record
from napari_softmoe.models.seen import SeenPatients
from napari_softmoe.models.spec import Features, ModelSpec

SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
CARD_FILE = "README.md"
STARTER = "starter"
"""Stands for the newest packaged model. What is stored carries that model's own name."""
PACKAGED = ("starter-2",)


@dataclass(frozen=True)
class Model:
    """A trained model. Its weights stay on disk until something is scored."""

    folder: Path
    spec: ModelSpec

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_packaged(self) -> bool:
        return self.folder.resolve().parent == Path(__file__).resolve().parent

    @cached_property
    def key(self) -> str:
        """A hash of all that decides a tile's score. The name and the operating point do not."""
        spec = self.spec
        return digest(
            file_digest(self.folder / WEIGHTS_FILE),
            spec.trunk and spec.trunk.sha256,
            spec.architecture.model_dump(exclude_defaults=True),
            spec.preprocessing.model_dump(),
        )[:32]


def require_pixels(model: Model) -> None:
    """Refuse a model that cannot look at a slide."""
    if isinstance(model.spec.architecture.backbone, Features):
        remedy = "Score its study, or .h5 files, with 'napari-softmoe score'; their heatmaps open in napari."
        raise ModelError(model.name, "was trained on feature files, and cannot read pixels", remedy)


def seen_by_features(model: Model) -> SeenPatients:
    """A model with a fine map gives the features of its frozen encoder, which has learnt from none of its patients.

    They still chose that encoder among others, so they are no test patients.
    """
    seen = model.spec.seen_patients
    if not model.spec.architecture.fine:
        return seen
    chosen_on = () if model.is_packaged else (*seen.trained_on, *seen.calibrated_on)
    return SeenPatients(salt=seen.salt, calibrated_on=chosen_on)


def copy_credits(model: Model, folder: Path) -> None:
    """Copy the card, and any licence, to wherever the weights go."""
    for name in (CARD_FILE, "LICENSE"):
        if (model.folder / name).is_file():
            shutil.copyfile(model.folder / name, folder / name)


def _folder_of(name_or_folder: str | os.PathLike[str]) -> Path:
    name = PACKAGED[-1] if name_or_folder == STARTER else name_or_folder
    if isinstance(name, str) and name in PACKAGED:
        return Path(__file__).with_name(name)
    path = Path(name).absolute()
    return path.parent if path.name == SPEC_FILE else path


def load_model(name_or_folder: str | os.PathLike[str] = STARTER) -> Model:
    """Open the packaged ``starter``, or a model folder.

    Raises
    ------
    SoftMoEError
        If there is no such model, or its model.json is not valid.
    """
    folder = _folder_of(name_or_folder)
    for name in (SPEC_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise ModelError(name_or_folder, f"is not a model: no {name}", f"Give '{STARTER}' or a model's folder.")
    return Model(folder, read_record(ModelSpec, folder / SPEC_FILE))
