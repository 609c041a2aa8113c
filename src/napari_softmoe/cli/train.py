"""``train``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import DeviceOption, StudyArgument, pairs, terminal

_RECIPES_HELP = (
    "starter, paper, dense-vit, resnet50, sparse-moe, linear, or a .toml file. "
    "With --features: attention-mil, or by default feature-camel2."
)
_WEIGHTS_HELP = "The weight of each source, such as regions=1,malignant_slides=0.25; also masks and benign_slides."


def train(
    study: StudyArgument,
    name: Annotated[str, typer.Option(help="What to call the model.")],
    recipe: Annotated[str, typer.Option(help=_RECIPES_HELP)] = "starter",
    trunk: Annotated[str | None, typer.Option(help="A hub id or a folder, in place of the recipe's trunk.")] = None,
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
    folds: Annotated[int, typer.Option(min=1, help="Cross-validate in this many folds by patient.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, help="Repeat the training with this many seeds.")] = 1,
) -> None:
    """Train a model and fit its operating point. The same command resumes a stopped run.

    It learns from slide labels alone, unless --learn-from or --masks adds drawn regions or mask images. With
    --folds or --seeds the model is the ensemble of all runs, and folds.csv in its folder has the out-of-fold results.
    """
    schedule = {key: value for key, value in (("steps", steps), ("seed", seed)) if value is not None}
    with terminal() as listener:
        softmoe.train_model(
            study,
            name,
            recipe,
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
