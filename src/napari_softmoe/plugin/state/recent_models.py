"""The models that this user has chosen in a window. The last is the one that later slides start from."""

from contextlib import suppress
from pathlib import Path

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.storage import Record, data_folder, read_record, write_record
from napari_softmoe.models.folder import Model, load_model

_MOST = 8


class _Recent(Record):
    format_version: int = 1
    folders: tuple[str, ...] = ()
    """Newest first. The empty text stands for the packaged model, whose folder changes with each release."""


def _path() -> Path:
    return data_folder("scored") / "models.json"


def _folders() -> tuple[str, ...]:
    try:
        return read_record(_Recent, _path()).folders
    except SoftMoEError:  # nothing has been chosen yet
        return ()


def recent_models() -> list[Model]:
    """Return those that can still be opened, the last chosen first, and the packaged one among them."""
    models = []
    for folder in dict.fromkeys((*_folders(), "")):
        with suppress(SoftMoEError):
            models.append(load_model(folder) if folder else load_model())
    return models


def remember_model(model: Model) -> None:
    chosen = "" if model.folder == load_model().folder else str(model.folder)
    folders = tuple(dict.fromkeys((chosen, *_folders())))
    write_record(_path(), _Recent(folders=folders[:_MOST]))
