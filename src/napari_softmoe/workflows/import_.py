"""``import FOLDER --study``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.interop.imports.folders import import_study, match_files
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.study.study import Study
from napari_softmoe.workflows.calling import PathLike, current_study, data_frame

if TYPE_CHECKING:
    import pandas as pd


def import_heatmaps(
    study: Study | PathLike, folder: PathLike, name: str, *, listener: Listener = PYTHON, **options: Any
) -> "pd.DataFrame":
    """Bring a folder of another tool's output into a study, where ``name`` then stands for a model.

    ``options`` are those of the command, such as ``cutoff=0.9, values="rank"``; ``score`` names the score's column.
    Return each slide's ``file``, empty if it has none, and its ``error``. The table's ``attrs`` list the
    ``files_without_slide``.
    """
    opened = current_study(study, listener)
    matches = match_files(Path(folder), opened)
    listener.warn(*(f"{file}: is named after no slide of the study." for file in matches.unmatched))
    rows = []
    for outcome in import_study(opened, matches, name.strip(), ImportOptions(**options)):
        if outcome.imported:
            listener.warn(*(f"{outcome.file}: {remark}" for remark in outcome.imported.remarks))
        elif outcome.error:
            listener.fail(outcome.error)
        rows.append({"slide": outcome.slide, "file": str(outcome.file or ""), "error": str(outcome.error or "")})
    table = data_frame(rows)
    table.attrs["files_without_slide"] = [str(file.relative_to(folder)) for file in matches.unmatched]
    return table
