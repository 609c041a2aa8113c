"""The models that this user has chosen in a window. The last is the one that later slides start from."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.storage import Record, data_folder, read_record, write_record
from napari_softmoe.models.folder import STARTER, Model, load_model

_MOST = 8


class _Recent(Record):
    format_version: int = 1
    folders: tuple[str, ...] = ()
    """Newest first. The empty text stands for the packaged model, whose folder changes with each release."""
    tumour_classes: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Of published models, by folder."""


def _path() -> Path:
    return data_folder("scored") / "models.json"


def _recent() -> _Recent:
    try:
        return read_record(_Recent, _path())
    except SoftMoEError:  # nothing has been chosen yet
        return _Recent()


def recent_models() -> list[Model]:
    """Return those that can still be opened, the last chosen first, and the packaged one among them."""
    models = []
    recent = _recent()
    for folder in dict.fromkeys((*recent.folders, "")):
        with suppress(SoftMoEError):
            models.append(load_model(folder or STARTER, tumour_classes=recent.tumour_classes.get(folder, ())))
    return models


def remember_model(model: Model) -> None:
    chosen = "" if model.folder == load_model().folder else str(model.folder)
    recent = _recent()
    folders = tuple(dict.fromkeys((chosen, *recent.folders)))[:_MOST]
    classes = recent.tumour_classes | {chosen: model.spec.tumour_classes}
    kept = {folder: own for folder, own in classes.items() if own and folder in folders}
    write_record(_path(), _Recent(folders=folders, tumour_classes=kept))
