"""``report``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.reports.report import ReportOptions, gather, write_report
from napari_softmoe.study.aliases import KEY_FILE
from napari_softmoe.study.comparing import declare_primary
from napari_softmoe.study.study import Study, open_study
from napari_softmoe.workflows.calling import Names, PathLike, data_frame, several

if TYPE_CHECKING:
    import pandas as pd


def report_study(
    study: Study | PathLike,
    *,
    by: Names = (),
    external: Sequence[Study | PathLike] = (),
    anonymous: bool = False,
    primary: str | None = None,
    listener: Listener = PYTHON,
) -> dict[str, "pd.DataFrame"]:
    """Write the report into a study, and return its tables by name, such as ``models`` and ``slides``.

    ``by`` names columns of the cohort, for figures by each of their values in the table ``groups``. ``external``
    lists other studies that the same models have scored. ``anonymous`` writes a report for sharing; the tables that
    are returned keep their ids and names. ``primary`` declares the model against which the others are tested.
    """
    opened, *others = (open_study(one.folder if isinstance(one, Study) else one) for one in (study, *external))
    if primary:
        declare_primary(opened, primary)
    options = ReportOptions(several(by), others, anonymous)
    contents = gather(opened, listener.progress, options)
    listener.say(f"Wrote {write_report(opened, contents, options)}")
    if anonymous:
        listener.say(f"Share that folder alone. {opened.folder / KEY_FILE} says what each number stands for.")
    listener.warn(*contents.remarks, *contents.warnings)
    listener.fail(*contents.problems)
    return {name: data_frame(rows) for name, rows in contents.tables.items()}
