"""``features``."""

from pathlib import Path
from typing import Annotated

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


def features(
    paths: Annotated[list[Path], typer.Argument(metavar="SLIDE_FOLDER_OR_STUDY...", help="Whose features to write.")],
    out: Annotated[Path, typer.Option(help="The folder for the .h5 files.")],
    model: ModelOption = "starter",
    split: SplitOption = None,
    mpp: MppOption = None,
    device: DeviceOption = "auto",
    exact: ExactOption = False,
    reader: ReaderOption = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a dask scheduler to run on.")] = None,
    stamp: Annotated[
        bool, typer.Option("--stamp", help="Give positions in micrometres, as STAMP does, and not in pixels.")
    ] = False,
) -> None:
    """Write each tile's features, one HDF5 file for each slide, as Trident and CLAM do. A rerun skips finished slides.

    Of a study, all slides are written, unless --split says otherwise.
    """
    from napari_softmoe.features.export import export_features
    from napari_softmoe.scoring.cluster import open_scorer
    from napari_softmoe.scoring.plans import plan_slides, plan_study
    from napari_softmoe.slides.slide import check_mpp
    from napari_softmoe.storage import RESEARCH_USE
    from napari_softmoe.study.study import is_study

    check_mpp(mpp)
    if len(paths) == 1 and is_study(paths[0]):
        plan = plan_study(checked_study(paths[0]), model, split or ["all"], out=out, mpp=mpp, reader=reader)
    else:
        plan = plan_slides(paths, model, out, mpp=mpp, reader=reader)
    written = 0
    failed = 0
    with open_scorer(plan.model, device, exact, scheduler) as scorer, progress_bars() as progress:
        for outcome in export_features(plan.jobs, scorer, out, stamp=stamp, progress=progress):
            if outcome.error:
                failed += 1
                warn(f"Error: {outcome.id}: {outcome.error}")
            else:
                written += 1
                print(f"{outcome.id}: {outcome.tiles} tiles", flush=True)
    print(f"The features of {written} of {written + failed} slides, by {plan.name}, are in {out}. {RESEARCH_USE}")
    if failed:
        raise typer.Exit(1)
