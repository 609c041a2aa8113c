"""A study's steps for scripts and notebooks. Each does what its command does, and tables are pandas data frames.

What a command would print as a warning is raised with `warnings.warn`.
"""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from napari_softmoe.models.folder import STARTER, Model
from napari_softmoe.operating_point import Aim
from napari_softmoe.study import intake, rounds
from napari_softmoe.study.cohort import COLUMNS
from napari_softmoe.study.patients import PatientsFrom
from napari_softmoe.study.strays import find_strays
from napari_softmoe.study.study import Study, open_study
from napari_softmoe.study.tables import TableOptions
from napari_softmoe.verdict import Rule

PathLike = str | os.PathLike[str]


def _as_it_is_now(study: Study | PathLike) -> Study:
    """Read the study again: in a notebook, its cohort may have been edited since it was opened."""
    opened = open_study(study.folder if isinstance(study, Study) else study)
    _warn(find_strays(opened))
    return opened


def _given(model: Model | PathLike) -> str:
    return os.fspath(model.folder if isinstance(model, Model) else model)


def _optional(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _several(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


def cohort_table(study: Study | PathLike) -> pd.DataFrame:
    """Return a study's cohort: one row per slide, with the columns of cohort.csv."""
    cohort = _as_it_is_now(study).cohort
    return pd.DataFrame([entry.model_dump(include=set(COLUMNS)) | dict(entry.other) for entry in cohort])


def init_study(
    folder: PathLike,
    table: PathLike,
    slides: PathLike,
    *,
    seed: int = 0,
    labels: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    mpp: float | None = None,
    patients: PatientsFrom | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Make a study from a label table and a folder of slides, or add to one. Return its `cohort_table`.

    Parameters
    ----------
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
    options = TableOptions(columns or {}, encoding=encoding, sheet=sheet)
    meanings = {str(text): meaning for text, meaning in (labels or {}).items()}
    made = intake.init_study(
        Path(folder), Path(table), Path(slides), seed=seed, options=options, labels=meanings, mpp=mpp, patients=patients
    )
    _warn([*made.table.remarks, *made.problems, *made.notes])
    return cohort_table(folder)


def train_model(
    study: Study | PathLike,
    name: str,
    recipe: PathLike = STARTER,
    *,
    changes: Mapping[str, Any] | None = None,
    features: PathLike | None = None,
    folds: int = 1,
    seeds: int = 1,
    device: str = "auto",
) -> Model:
    """Train a model in a study, or resume a stopped run, and fit its operating point.

    ``changes`` are made to the recipe, table by table: ``{"training": {"steps": 500}}``. ``features`` is a folder
    of feature files to learn from, in place of pixels. Several ``folds`` or ``seeds`` give their ensemble.
    """
    from napari_softmoe.training.recipe import load_recipe
    from napari_softmoe.training.runs import run_training

    opened = _as_it_is_now(study)
    chosen = load_recipe(os.fspath(recipe), dict(changes or {}))
    run_training(opened, chosen, name, device, features=_optional(features), folds=folds, seeds=seeds)
    model = opened.load_model(name.strip())
    _warn(model.spec.warnings)
    return model


def calibrate_model(
    study: Study | PathLike,
    name: str,
    model: Model | PathLike = STARTER,
    *,
    rule: Rule | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    features: PathLike | None = None,
    device: str = "auto",
    exact: bool = False,
) -> Model | str:
    """Copy a model into a study under ``name``, with an operating point fitted on the validation slides.

    ``model`` may also be the name of imported heatmaps. They are then stored under ``name``, which is returned.
    """
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.training.calibration import calibrate, calibrate_import

    opened = _as_it_is_now(study)
    if opened.is_import(model):
        _warn(
            calibrate_import(
                opened, str(model), name.strip(), Aim(rule or "top_k", 3, sensitivity, specificity)
            ).warnings
        )
        return name.strip()
    engine = choose_engine(device, exact=exact)
    made = calibrate(
        opened,
        opened.load_model(_given(model)),
        name,
        engine,
        rule,
        sensitivity=sensitivity,
        specificity=specificity,
        features=_optional(features),
    )
    _warn(made.spec.warnings)
    return made


def score_study(
    study: Study | PathLike,
    model: Model | PathLike = STARTER,
    *,
    splits: str | Sequence[str] = (),
    name: str | None = None,
    quick: bool = False,
    features: PathLike | None = None,
    device: str = "auto",
    exact: bool = False,
) -> pd.DataFrame:
    """Score the test slides and the gray zone, or the given ``splits``. Return these slides' rows of scores.csv.

    A slide that cannot be scored has its reason under ``error``, and stops nothing.
    """
    from napari_softmoe.features.plans import score_features
    from napari_softmoe.scoring.batch import Batch
    from napari_softmoe.scoring.plans import plan_study
    from napari_softmoe.scoring.run import Scorer
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.study import scores

    engine = choose_engine(device, exact=exact)
    plan = plan_study(_as_it_is_now(study), _given(model), _several(splits), name=name)
    _warn(plan.warnings)
    told: list[str] = []
    if features or plan.model.spec.reads_features:
        rows = list(score_features(plan, _optional(features)))
    else:
        batch = Batch(Scorer(plan.model, engine), plan.folder, tell=told.append, name=plan.name, quick=quick)
        rows = list(batch.score(plan.jobs))
    _warn([*told, *(f"{row['slide']}: {row['error']}" for row in rows if row["error"])])
    return pd.DataFrame(rows, columns=scores.COLUMNS).sort_values("slide", ignore_index=True)


def teach_model(
    study: Study | PathLike, name: str, model: Model | PathLike = STARTER, *, device: str = "auto"
) -> pd.DataFrame:
    """Make the model ``name`` from a study's strokes and drawings. Return its figures before and after."""
    from napari_softmoe.training import taught_model

    opened = _as_it_is_now(study)
    teaching = taught_model.teach_model(opened, opened.load_model(_given(model)), name, device)
    _warn(teaching.warnings)
    return pd.DataFrame(map(asdict, teaching.comparisons), columns=["what", "before", "after"])


def export_features(
    study: Study | PathLike,
    out: PathLike,
    model: Model | PathLike = STARTER,
    *,
    splits: str | Sequence[str] = "all",
    stamp: bool = False,
    device: str = "auto",
    exact: bool = False,
) -> pd.DataFrame:
    """Write ``out/<slide id>.h5`` for each slide that has none yet. Return each slide's ``tiles``, or its ``error``."""
    from napari_softmoe.features import export
    from napari_softmoe.scoring.plans import plan_study
    from napari_softmoe.scoring.run import Scorer
    from napari_softmoe.scoring.runtime import choose_engine

    plan = plan_study(_as_it_is_now(study), _given(model), _several(splits), out=Path(out))
    scorer = Scorer(plan.model, choose_engine(device, exact=exact))
    outcomes = list(export.export_features(plan.jobs, scorer, Path(out), stamp=stamp))
    _warn(str(outcome.error) for outcome in outcomes if outcome.error)
    rows = [{"slide": one.id, "tiles": one.tiles, "error": str(one.error or "")} for one in outcomes]
    return pd.DataFrame(rows)


def import_heatmaps(study: Study | PathLike, folder: PathLike, name: str, **options: Any) -> pd.DataFrame:
    """Bring a folder of another tool's output into a study, where ``name`` then stands for a model.

    ``options`` are those of the command, such as ``cutoff=0.9, values="rank"``; ``score`` names the score's column.
    Return each slide's ``file``, empty if it has none, and its ``error``.
    """
    from napari_softmoe.importing.folders import import_study, match_files
    from napari_softmoe.importing.tiles import ImportOptions

    opened = _as_it_is_now(study)
    matches = match_files(Path(folder), opened)
    _warn(f"{file}: is named after no slide of the study." for file in matches.strangers)
    rows = []
    for outcome in import_study(opened, matches, name.strip(), ImportOptions(**options)):
        if outcome.imported:
            _warn(f"{outcome.file}: {remark}" for remark in outcome.imported.remarks)
        elif outcome.error:
            _warn([str(outcome.error)])
        rows.append({"slide": outcome.slide, "file": str(outcome.file or ""), "error": str(outcome.error or "")})
    return pd.DataFrame(rows)


def draw_round(
    study: Study | PathLike,
    name: str,
    *models: Model | PathLike,
    cases: int = 98,
    repeats: int = 0,
    seed: int = 0,
    raters: Sequence[str] = (),
) -> pd.DataFrame:
    """Draw a blinded grading round of one or more models' heatmaps. Return its cases, which raters must not see."""
    chosen = [_given(model) for model in models] or [STARTER]
    options = rounds.RoundOptions(chosen, cases, seed, repeats=repeats, raters=_several(raters))
    drawn, notes = rounds.draw_round(_as_it_is_now(study), name, options)
    _warn(notes)
    return pd.DataFrame([case.model_dump() for case in drawn.plan.cases])


def report_study(
    study: Study | PathLike,
    *,
    by: str | Sequence[str] = (),
    external: Sequence[Study | PathLike] = (),
    anonymous: bool = False,
) -> dict[str, pd.DataFrame]:
    """Write the report into a study, and return its tables by name, such as ``models`` and ``slides``.

    ``by`` names columns of the cohort, for figures by each of their values in the table ``groups``. ``external``
    lists other studies that the same models have scored. ``anonymous`` writes a report for sharing; the tables that
    are returned keep their ids and names.
    """
    from napari_softmoe.reports.report import ReportOptions, gather, write_report

    opened = _as_it_is_now(study)
    options = ReportOptions(_several(by), [_as_it_is_now(other) for other in external], anonymous)
    contents = gather(opened, options=options)
    write_report(opened, contents, options)
    _warn([*contents.problems, *contents.remarks, *contents.warnings])
    return {name: pd.DataFrame(rows) for name, rows in contents.tables.items()}
