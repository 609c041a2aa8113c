"""``regions FOLDER --study``."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from napari_softmoe.annotation.region_folder import RegionImportOptions, receive_folder
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.study.study import Study
from napari_softmoe.workflows.calling import PathLike, current_study, data_frame

if TYPE_CHECKING:
    import pandas as pd


def import_regions(
    study: Study | PathLike,
    folder: PathLike,
    rater: str,
    *,
    classes: Mapping[str, str] | None = None,
    draft: bool = False,
    heatmap_seen: bool = False,
    replace: bool = False,
    listener: Listener = PYTHON,
) -> "pd.DataFrame":
    """Take each file of a folder as an annotator's drawing of the slide that it is named after.

    Return the ``status`` that each ``slide`` got. The table's ``attrs`` list the ``problems`` of the other files.
    """
    options = RegionImportOptions(rater, classes or {}, draft, heatmap_seen, replace)
    received = receive_folder(current_study(study, listener), Path(folder), options, listener.progress)
    listener.warn(*received.warnings)
    listener.fail(*received.problems)
    rows = ({"slide": slide, "status": status} for slide, status in received.statuses.items())
    table = data_frame(rows, ["slide", "status"])
    table.attrs["problems"] = received.problems
    return table
