"""``score``."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_softmoe.cli.console import (
    DeviceOption,
    ExactOption,
    ModelOption,
    MppOption,
    ReaderOption,
    SplitOption,
    checked_study,
    progress_bars,
    warn,
)
from napari_softmoe.errors import UsageError

if TYPE_CHECKING:
    from napari_softmoe.study.scores import Row


def _describe(row: "Row") -> str:
    from napari_softmoe.study.scores import verdict_of

    said = str(verdict_of(row))
    return f"{row['slide']}: {said[0].lower()}{said[1:]}"


def _print_rows(rows: Iterable["Row"]) -> tuple[int, int]:
    """Print each result as it comes. Return how many were scored, and how many failed."""
    scored = 0
    failed = 0
    for row in rows:
        if row["error"]:
            failed += 1
            warn(f"Error: {row['slide']}: {row['error']}")
        else:
            scored += 1
            print(_describe(row), flush=True)
    return scored, failed


def score(
    paths: Annotated[list[Path], typer.Argument(metavar="SLIDE_FOLDER_OR_STUDY...", help="What to score.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the results. A study has its own.")] = None,
    model: ModelOption = "starter",
    split: SplitOption = None,
    mpp: MppOption = None,
    device: DeviceOption = "auto",
    exact: ExactOption = False,
    reader: ReaderOption = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Stop each slide after this many seconds.")] = None,
    exclude_flagged: Annotated[
        bool, typer.Option("--exclude-flagged", help="Leave tiles with a quality flag out of the verdict.")
    ] = False,
    scheduler: Annotated[str | None, typer.Option(help="The address of a dask scheduler to run on.")] = None,
    name: Annotated[
        str | None, typer.Option(help="What to call these heatmaps, in place of the model's own name.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Stop after the wide look. A later run without it continues from there.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace taught and imported heatmaps, and another slide's of the same name."),
    ] = False,
    features: Annotated[
        Path | None, typer.Option(help="The folder of a study's feature files, for a model that was trained on such.")
    ] = None,
) -> None:
    """Write a heatmap and a picture of each slide, and scores.csv. A rerun continues where the last one stopped.

    Of a study, the test slides and the gray zone are scored, unless --split says otherwise.
    """
    from napari_softmoe.scoring.batch import Batch
    from napari_softmoe.scoring.cluster import open_scorer
    from napari_softmoe.scoring.plans import plan_slides, plan_study
    from napari_softmoe.slides.readers.choice import check_reader
    from napari_softmoe.slides.slide import check_mpp
    from napari_softmoe.storage import RESEARCH_USE
    from napari_softmoe.study.study import is_study

    check_mpp(mpp)
    check_reader(reader)
    if len(paths) == 1 and is_study(paths[0]):
        plan = plan_study(checked_study(paths[0]), model, split or (), name=name, out=out, mpp=mpp, reader=reader)
    elif out is None or split:
        raise UsageError(paths[0], "is not a study", "To score slides, give --out DIR and no --split.")
    else:
        plan = plan_slides(paths, model, out, name=name, mpp=mpp, reader=reader)
    for warning in plan.warnings:
        warn(f"Warning: {warning}")
    if quick and not plan.model.spec.looks_twice:
        warn(f"{plan.model.name} has only one look, so --quick changes nothing.")

    if features or plan.model.spec.reads_features:
        from napari_softmoe.features.plans import score_features

        scored, failed = _print_rows(score_features(plan, features, mpp, overwrite=overwrite))
    else:
        with open_scorer(plan.model, device, exact, scheduler) as scorer, progress_bars() as progress:
            batch = Batch(scorer, plan.folder, budget, exclude_flagged, progress, warn, plan.name, quick, overwrite)
            with closing(batch.score(plan.jobs)) as rows:
                scored, failed = _print_rows(rows)
    things = "slides" if scored + failed == len(plan.jobs) or plan.model.spec.reads_features else "scenes"
    print(f"{scored} of {scored + failed} {things} scored by {plan.name} into {plan.folder}. {RESEARCH_USE}")
    if failed:
        raise typer.Exit(1)
