"""``score``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import (
    MODEL_HELP,
    DeviceOption,
    ExactOption,
    MppOption,
    ReaderOption,
    SplitOption,
    TumourClassesOption,
)

_USUAL_MODELS = ["starter"]


def score(
    paths: Annotated[list[Path], typer.Argument(metavar="SLIDE_FOLDER_OR_STUDY...", help="What to score.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the results. A study has its own.")] = None,
    model: Annotated[
        list[str], typer.Option(help=f"{MODEL_HELP} For a study, give it once for each model.")
    ] = _USUAL_MODELS,
    primary: Annotated[
        str | None, typer.Option(help="For a study: the model against which the report tests the others.")
    ] = None,
    tumour_classes: TumourClassesOption = "",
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
    with terminal() as listener:
        softmoe.score_slides(
            paths,
            model,
            primary=primary,
            tumour_classes=tumour_classes,
            out=out,
            splits=split or (),
            name=name,
            mpp=mpp,
            reader=reader,
            quick=quick,
            budget_s=budget,
            exclude_flagged=exclude_flagged,
            overwrite=overwrite,
            features=features,
            device=device,
            exact=exact,
            scheduler=scheduler,
            listener=listener,
        )
