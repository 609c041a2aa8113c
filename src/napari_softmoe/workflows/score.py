"""``score`` and ``features``."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.heatmaps.scores import COLUMNS, Row, recorded, verdict_of
from napari_softmoe.interop.features import FeatureScene, feature_scenes, open_scene
from napari_softmoe.models.folder import STARTER, Model
from napari_softmoe.models.predictors import FeaturePredictor
from napari_softmoe.scoring.batch import Batch, Job
from napari_softmoe.scoring.cluster import open_scorer
from napari_softmoe.study.comparing import declare_primary
from napari_softmoe.study.study import Study
from napari_softmoe.workflows.calling import (
    Names,
    PathLike,
    data_frame,
    model_name,
    optional_path,
    several,
    tumour_classes_of,
)
from napari_softmoe.workflows.plans import Plan, Request, make_plan

if TYPE_CHECKING:
    import pandas as pd

Models = Model | PathLike | Sequence[Model | PathLike]


def _feature_rows(plan: Plan, folder: Path | None, *, overwrite: bool) -> Generator[Row]:
    from napari_softmoe.scoring.feature_scoring import score_features

    def scenes(job: Job) -> list[FeatureScene]:
        if plan.study and folder:
            return feature_scenes(plan.study, plan.study.entry(job.slide), folder)
        return [open_scene(job.path, mpp=job.mpp)]

    slides = {job.slide or job.path.stem: partial(scenes, job) for job in plan.jobs}
    rows = score_features(FeaturePredictor(plan.model), slides, plan.folder, plan.name, overwrite=overwrite)
    return recorded(plan.folder, rows)


def _tell(row: Row, listener: Listener) -> Row:
    if row["error"]:
        listener.fail(f"{row['slide']}: {row['error']}")
    else:
        said = str(verdict_of(row))
        listener.say(f"{row['slide']}: {said[0].lower()}{said[1:]}")
    return row


def score_slides(
    source: Study | PathLike | Sequence[PathLike],
    model: Models = STARTER,
    *,
    primary: str | None = None,
    tumour_classes: Names = (),
    out: PathLike | None = None,
    splits: Names = (),
    name: str | None = None,
    mpp: float | None = None,
    reader: str | None = None,
    quick: bool = False,
    budget_s: float | None = None,
    exclude_flagged: bool = False,
    overwrite: bool = False,
    features: PathLike | None = None,
    device: str = "auto",
    exact: bool = False,
    scheduler: str | None = None,
    listener: Listener = PYTHON,
) -> list[Row]:
    """Score a study, or slides and folders into ``out``. Return their rows of scores.csv, each as a dictionary.

    A study takes a list of models too. A slide that cannot be scored has its reason under ``error``, and stops
    nothing. ``scheduler`` is the address of a dask scheduler to run on. The other options are those of the command.
    """
    models = list(dict.fromkeys(model)) if isinstance(model, Iterable) and not isinstance(model, str) else [model]
    if len(models) > 1 and (out or name):
        raise UsageError("Several models", "would write over each other", "Score a study, without --out or --name.")
    request = Request("", optional_path(out), several(splits), name, mpp, reader)
    requests = (
        replace(request, model=model_name(one), tumour_classes=tumour_classes_of(one, tumour_classes)) for one in models
    )
    # All are planned first, so that a mistake in the last is not found hours later.
    plans = [make_plan(source, one, ("test", "gray_zone"), listener) for one in requests]
    if tumour_classes and not any(plan.model.spec.tumour_classes for plan in plans):
        raise UsageError("--tumour-classes", "is for a published model", "Leave it out.")
    if primary:
        if plans[0].study is None or out:
            raise UsageError("--primary", "is for a study's own report", "Leave it out.")
        names = {model_name(one): plan.name for one, plan in zip(models, plans, strict=True)}
        declare_primary(plans[0].study, primary, names)
    rows = []
    for plan in plans:
        listener.warn(*plan.warnings)
        if quick and "wide" not in plan.model.spec.looks:
            listener.warn(f"{plan.model.name} has only one look, so --quick changes nothing.")
        with ExitStack() as stack:
            if plan.model.spec.features_folder or (features and len(plans) == 1):
                folder = plan.study.features_of(plan.model, optional_path(features)) if plan.study else None
                coming = _feature_rows(plan, folder, overwrite=overwrite)
            else:
                scorer = stack.enter_context(open_scorer(plan.model, device, exact, scheduler))
                tell = listener.progress, listener.warn
                batch = Batch(scorer, plan.folder, budget_s, exclude_flagged, *tell, plan.name, quick, overwrite)
                coming = batch.score(plan.jobs)
            own = [_tell(row, listener) for row in stack.enter_context(closing(coming))]
        scored = sum(not row["error"] for row in own)
        things = "slides" if len(own) == len(plan.jobs) else "scenes"
        listener.say(f"{scored} of {len(own)} {things} scored by {plan.name} into {plan.folder}. {RESEARCH_USE}")
        rows += own
    return rows


def score_study(study: Study | PathLike, model: Models = STARTER, **options: Any) -> "pd.DataFrame":
    """Score the test slides and the gray zone, or the given ``splits``. It is `score_slides`, and returns a table."""
    table = data_frame(score_slides(study, model, **options), COLUMNS)
    return table.sort_values("slide", kind="stable", ignore_index=True)


def export_features(
    study: Study | PathLike | Sequence[PathLike],
    out: PathLike,
    model: Model | PathLike = STARTER,
    *,
    splits: Names = (),
    stamp: bool = False,
    mpp: float | None = None,
    reader: str | None = None,
    device: str = "auto",
    exact: bool = False,
    scheduler: str | None = None,
    listener: Listener = PYTHON,
) -> "pd.DataFrame":
    """Write ``out/<slide id>.h5`` for each slide that has none yet. Return each slide's ``tiles``, or its ``error``.

    Of a study, all slides are written, unless ``splits`` says otherwise. Slides and folders may stand in for it.
    """
    from napari_softmoe.scoring.feature_export import export_scenes

    request = Request(model_name(model), Path(out), several(splits), mpp=mpp, reader=reader)
    plan = make_plan(study, request, ["all"], listener)
    rows = []
    with open_scorer(plan.model, device, exact, scheduler, "features") as scorer:
        for outcome in export_scenes(plan.jobs, scorer, plan.folder, stamp=stamp, progress=listener.progress):
            if outcome.error:
                listener.fail(f"{outcome.id}: {outcome.error}")
            else:
                listener.say(f"{outcome.id}: {outcome.tiles} tiles")
            rows.append({"slide": outcome.id, "tiles": outcome.tiles, "error": str(outcome.error or "")})
    written = sum(not row["error"] for row in rows)
    listener.say(f"The features of {written} of {len(rows)} slides, by {plan.name}, are in {out}. {RESEARCH_USE}")
    return data_frame(rows)
