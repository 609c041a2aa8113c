"""``train``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import DeviceOption, StudyArgument, pairs
from napari_softmoe.models.known_encoders import OFFERED

_RECIPES_HELP = (
    "starter; or, all from scratch, paper, dense-vit, resnet50, sparse-moe or linear; or a .toml file. "
    "With --features: attention-mil, or by default feature-camel2."
)
_TRUNK_HELP = f"Another encoder: {', '.join(OFFERED)}, a hub id or a folder."
_WEIGHTS_HELP = "The weight of each source, such as regions=1,malignant_slides=0.25; also masks and benign_slides."


def train(
    study: StudyArgument,
    name: Annotated[str, typer.Option(help="What to call the model.")],
    recipe: Annotated[str, typer.Option(help=_RECIPES_HELP)] = "starter",
    start: Annotated[
        str | None, typer.Option("--from", help="The model to train further, by default the starter; or 'scratch'.")
    ] = None,
    trunk: Annotated[str | None, typer.Option(help=_TRUNK_HELP)] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="In place of the recipe's number of steps.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="In place of the recipe's seed.")] = None,
    device: DeviceOption = "auto",
    learn_from: Annotated[list[str] | None, typer.Option(help=_WEIGHTS_HELP)] = None,
    masks: Annotated[Path | None, typer.Option(help="A folder of mask images, each named after its slide.")] = None,
    mask_values: Annotated[
        list[str] | None, typer.Option(help="What the masks' values mean, such as 2=tumor,1=other. Others are unknown.")
    ] = None,
    features: Annotated[
        Path | None, typer.Option(help="Learn from a folder of .h5 feature files, and not from pixels.")
    ] = None,
    folds: Annotated[
        int, typer.Option(min=1, help="Folds by patient. With 1: four when it trains further, and none from scratch.")
    ] = 1,
    seeds: Annotated[int, typer.Option(min=1, help="Repeat the training with this many seeds.")] = 1,
) -> None:
    """Make the model your lab's, and say whether that made it better. The same command resumes a stopped run.

    It learns from the labels, finished drawings and strokes of all slides outside the test set. It measures before
    and after on patients that it leaves out in turn, and keeps the starting model if training gained nothing.
    """
    schedule = {key: value for key, value in (("steps", steps), ("seed", seed)) if value is not None}
    with terminal() as listener:
        softmoe.train_model(
            study,
            name,
            recipe,
            start=start,
            changes={"training": schedule, "sources": pairs(learn_from)},
            trunk=trunk,
            masks=masks,
            mask_values=pairs(mask_values),
            features=features,
            folds=folds,
            seeds=seeds,
            device=device,
            listener=listener,
        )
