"""``init``."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.tables import TableOptions
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folder import COHORT_FILE
from napari_softmoe.study.intake.patients import PatientsFrom
from napari_softmoe.study.intake.run import take_in
from napari_softmoe.study.splits import parse_shares, small_test_set
from napari_softmoe.study.study import Study
from napari_softmoe.workflows.calling import PathLike, current_study, data_frame

if TYPE_CHECKING:
    import pandas as pd


def cohort_table(study: Study | PathLike) -> "pd.DataFrame":
    """Return a study's cohort: one row per slide, with the columns of cohort.csv."""
    return data_frame(map(Entry.as_row, current_study(study, PYTHON).cohort))


def init_study(
    folder: PathLike,
    table: PathLike,
    slides: PathLike,
    *,
    seed: int = 0,
    shares: str | None = None,
    labels: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    mpp: float | None = None,
    patients: PatientsFrom | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    header: bool = True,
    replace: bool = False,
    dry_run: bool = False,
    listener: Listener = PYTHON,
) -> "pd.DataFrame":
    """Make a study from a label table and a folder of slides, or add to one. Return its `cohort_table`.

    Parameters
    ----------
    shares
        Of train, validation and test, as in ``"60/10/30"``. Slides that have a split keep it.
    labels
        What the table's labels mean, such as ``{"0": "benign", "1": "malignant"}``.
    columns
        The header for a role, such as ``{"patient": "MRN"}``.
    mpp
        Micrometres per pixel, for slides that have none in the table or the file.
    patients
        For a table without a patient column: ``names`` if the slides' names begin with the patient, ``folders`` if
        each folder is one, or ``unrelated``.
    """
    intake = take_in(
        Path(folder),
        Path(table),
        Path(slides),
        seed=seed,
        shares=parse_shares(shares) if shares else (),
        options=TableOptions(columns or {}, header, encoding, sheet),
        labels={str(text): meaning for text, meaning in (labels or {}).items()},
        mpp=mpp,
        patients=patients,
        replace=replace,
        dry_run=dry_run,
    )
    listener.note(*intake.table.remarks)
    listener.say("\n".join(intake.summary()))
    listener.note(*intake.notes)
    if too_few := small_test_set(intake.cohort):
        listener.note(too_few)
    listener.say("Nothing was written." if dry_run else f"Wrote {Path(folder, COHORT_FILE)}.")
    if intake.problems:
        listener.fail("\n  ".join([f"Left out of {table}; correct these and run init again:", *intake.problems]))
    return data_frame(map(Entry.as_row, intake.cohort))
