"""A model folder: model.json, weights.safetensors and the card. Opening one needs no torch."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.core.storage import digest, file_digest, read_record
from napari_softmoe.models.published.catalogue import PREFIX
from napari_softmoe.models.published.config import CONFIG_FILE, is_published
from napari_softmoe.models.published.locating import open_published
from napari_softmoe.models.seen import SeenPatients
from napari_softmoe.models.spec import Features, ModelSpec, Published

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

    @property
    def source(self) -> str:
        """What ``--model`` takes for it anywhere: the name of a packaged or listed model, or else its folder."""
        named = self.spec.trunk.source if self.spec.trunk else ""
        if named.startswith(PREFIX) and not (self.folder / SPEC_FILE).exists():
            return named
        return self.name if self.is_packaged else os.fspath(self.folder.resolve())

    @cached_property
    def key(self) -> str:
        """A hash of all that decides a tile's score. The name and the operating point do not."""
        spec = self.spec
        return digest(
            file_digest(self.folder / WEIGHTS_FILE) if spec.training_is_known else "",
            spec.trunk and spec.trunk.sha256,
            spec.architecture.model_dump(exclude_defaults=True),
            spec.preprocessing.model_dump(),
        )[:32]


def require_pixels(model: Model) -> None:
    """Refuse a model that is none of our networks for pixels."""
    if isinstance(model.spec.architecture.backbone, Published):
        remedy = "That needs one of our own models, such as the starter."
        raise ModelError(model.name, "is a published model, which can only score slides", remedy)
    if isinstance(model.spec.architecture.backbone, Features):
        remedy = "Score its study, or .h5 files, with 'napari-softmoe score'; their heatmaps open in napari."
        raise ModelError(model.name, "was trained on feature files, and cannot read pixels", remedy, Need.MODEL)


def seen_by_features(model: Model) -> SeenPatients:
    """A model with a fine map gives the features of its frozen encoder, which has learnt from none of its patients.

    They still chose that encoder among others, so they are no test patients.
    """
    seen = model.spec.seen_patients
    if not model.spec.architecture.fine:
        return seen
    chosen_on = () if model.is_packaged else (*seen.trained_on, *seen.calibrated_on)
    return SeenPatients(salt=seen.salt, calibrated_on=chosen_on)


def copy_weights(model: Model, folder: Path) -> None:
    """Copy the weights that a model holds itself. A published one only names its weights."""
    if (model.folder / WEIGHTS_FILE).is_file():
        shutil.copyfile(model.folder / WEIGHTS_FILE, folder / WEIGHTS_FILE)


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
    return path.parent if path.name in (SPEC_FILE, CONFIG_FILE) else path


def load_model(name_or_folder: str | os.PathLike[str] = STARTER, *, tumour_classes: Sequence[str] = ()) -> Model:
    """Open the packaged ``starter``, a model's folder, a folder in WSInfer's layout, or ``wsinfer:NAME``.

    The last is downloaded if it is not on this machine. ``tumour_classes`` says which classes of a published model
    count, where neither the catalogue nor their names tell.

    Raises
    ------
    SoftMoEError
        If there is no such model, or its model.json is not valid.
    """
    if isinstance(name_or_folder, str) and name_or_folder.startswith(PREFIX):
        return Model(*open_published(name_or_folder, tumour_classes))
    folder = _folder_of(name_or_folder)
    if not (folder / SPEC_FILE).is_file():
        if is_published(folder):
            return Model(*open_published(folder, tumour_classes))
        remedy = f"Give '{STARTER}', a name that 'napari-softmoe models' lists, or a model's folder."
        raise ModelError(
            name_or_folder, f"is not a model: no {SPEC_FILE}, and no {CONFIG_FILE} with weights", remedy, Need.MODEL
        )
    model = Model(folder, read_record(ModelSpec, folder / SPEC_FILE))
    if model.spec.training_is_known and not (folder / WEIGHTS_FILE).is_file():
        raise ModelError(
            name_or_folder, f"is not a model: no {WEIGHTS_FILE}", "Copy the whole folder again.", Need.MODEL
        )
    return model
