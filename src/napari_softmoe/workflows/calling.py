"""What a workflow takes from its caller, and how it answers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import Listener
from napari_softmoe.models.folder import Model
from napari_softmoe.models.published import catalogue
from napari_softmoe.reports.strays import find_strays
from napari_softmoe.study.study import Study, open_study

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]


def current_study(study: Study | PathLike, listener: Listener) -> Study:
    """Read a study again, since its cohort may have been edited, and name whatever in it is not where it belongs."""
    opened = open_study(study.folder if isinstance(study, Study) else study)
    listener.warn(*find_strays(opened))
    return opened


def model_name(model: Model | PathLike) -> str:
    """Return what ``--model`` would be given."""
    if not isinstance(model, Model | str | os.PathLike):
        remedy = "Give it to score_slide, one slide at a time, or save it as a folder in WSInfer's layout."
        raise UsageError(f"The model {type(model).__name__}", "is an object, which a study cannot load again", remedy)
    return os.fspath(model.folder if isinstance(model, Model) else model)


def tumour_classes_of(model: Model | PathLike, given: Names) -> Sequence[str]:
    """Return the classes that the user has said are tumour, now or when the model was opened."""
    names = [name.strip() for text in several(given) for name in text.split(",") if name.strip()]
    return names or (model.spec.tumour_classes if isinstance(model, Model) else ())


def fetch_if_listed(model: str, listener: Listener) -> None:
    """Download a model of the catalogue where the user can watch."""
    if model.startswith(catalogue.PREFIX):
        catalogue.fetch(catalogue.listed(model), listener.say, listener.progress)


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def several(names: Names | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def data_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=columns)
