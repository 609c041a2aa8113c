"""Gathering a study's report, and writing it into the study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.grading.rounds import open_round, round_names
from napari_softmoe.reports import prose, sharing
from napari_softmoe.reports.cohort import add_cohort, column_values
from napari_softmoe.reports.comparison import add_comparison
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.diagnosis import add_models
from napari_softmoe.reports.external import add_external, cohort_names
from napari_softmoe.reports.grading import add_round
from napari_softmoe.reports.history import History, add_history, read_history
from napari_softmoe.reports.lesions import add_cases
from napari_softmoe.reports.localisation import add_drawings, add_iou_by_grade, add_overlap
from napari_softmoe.reports.page import write_folder
from napari_softmoe.reports.strays import find_strays
from napari_softmoe.study.study import Study

FOLDER = "reports"
ANONYMOUS_FOLDER = "reports-anonymous"


@dataclass(frozen=True)
class ReportOptions:
    """What a report holds beyond the usual.

    Attributes
    ----------
    by
        Columns of cohort.csv, for figures by each of their values.
    external
        Other studies that the same models have scored.
    anonymous
        Whether numbers stand for slide ids and people's names.
    """

    by: Sequence[str] = ()
    external: Sequence[Study] = ()
    anonymous: bool = False


USUAL = ReportOptions()


def gather(study: Study, progress: Progress = silent, options: ReportOptions = USUAL) -> Contents:
    """Work out all that can be said of a study so far."""
    columns = column_values(study, options.by)
    cohorts = cohort_names(study, options.external)
    contents = Contents(problems=find_strays(study))
    add_cohort(contents, study, with_reasons=not options.anonymous)
    contents.methods.append(prose.cohort_methods(contents, study))
    progress("Report", 1, 4)
    models = add_models(contents, study, columns)
    add_external(contents, models, cohorts)
    for results in models:
        add_cases(contents, results)
        history = History()
        with contents.noting_errors():
            history = read_history(results)
        add_history(contents, results, history)
        contents.methods.append(prose.model_methods(results, history))
    progress("Report", 2, 4)
    drawn = add_drawings(contents, study)
    for results in models:
        add_overlap(contents, results, drawn)
    contents.methods += prose.overlap_methods(contents)
    progress("Report", 3, 4)
    for name in round_names(study):
        with contents.noting_errors():
            round_ = open_round(study, name)
            add_iou_by_grade(contents, round_, add_round(contents, round_), drawn)
            contents.methods.append(prose.round_methods(contents, round_))
    add_comparison(contents, study, models)
    contents.methods.append(prose.statistics_methods(contents))
    contents.merge_repeats()
    progress("Report", 4, 4)
    return contents


def write_report(study: Study, contents: Contents, options: ReportOptions = USUAL) -> Path:
    """Write the report into the study. Return the page."""
    studies = [study.folder, *(other.folder for other in options.external)]
    synthetic = study.settings.synthetic
    if not options.anonymous:
        return write_folder(study.folder / FOLDER, contents, study.folder.name, studies, synthetic=synthetic)
    shareable = sharing.anonymous(contents, study.folder)
    return write_folder(study.folder / ANONYMOUS_FOLDER, shareable, "Study", studies, synthetic=synthetic)
