"""``train``."""

from typing import Annotated

import typer

from napari_softmoe.cli.console import DeviceOption, StudyArgument, progress_bars


def train(
    study: StudyArgument,
    name: Annotated[str, typer.Option(help="What to call the model.")],
    recipe: Annotated[
        str, typer.Option(help="starter, paper, dense-vit, resnet50, sparse-moe, linear, or a .toml file.")
    ] = "starter",
    trunk: Annotated[str | None, typer.Option(help="A hub id or a folder, in place of the recipe's trunk.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="In place of the recipe's number of steps.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="In place of the recipe's seed.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Train a model from slide labels and fit its operating point. The same command resumes a stopped run."""
    from napari_softmoe.study.study import open_study
    from napari_softmoe.training.recipe import load_recipe

    changes = {"training": {key: value for key, value in (("steps", steps), ("seed", seed)) if value is not None}}
    # All blocks of another trunk: the recipe's depth was chosen for its own.
    chosen = load_recipe(recipe, changes | ({"trunk": {"source": trunk, "depth": None}} if trunk else {}))
    opened = open_study(study)

    from napari_softmoe.training.train import train as run

    with progress_bars() as progress:
        model = run(opened, chosen, name, device, progress)
    if model:
        print(f"Wrote {model.folder}. Next: score the study with --model {model.name}, then report.")
