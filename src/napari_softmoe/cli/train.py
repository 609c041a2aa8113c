"""``train``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_softmoe.cli.console import DeviceOption, StudyArgument, checked_study, pairs, progress_bars, warn
from napari_softmoe.errors import UsageError

_RECIPES_HELP = (
    "starter, starter-1, paper, dense-vit, resnet50, sparse-moe, linear, or a .toml file. "
    "With --features: attention-mil, or by default feature-camel2."
)
_WEIGHTS_HELP = "The weight of each source, such as regions=1,malignant_slides=0.25; also masks and benign_slides."


def _sources(learn_from: list[str] | None, masks: Path | None, mask_values: list[str] | None) -> dict[str, Any]:
    """Turn the options into changes to a recipe's table of sources."""
    sources: dict[str, Any] = {}
    if masks:
        sources |= {"masks": 1.0, "mask_folder": str(masks.absolute())}
    meanings = pairs(mask_values)
    for value, meaning in meanings.items():
        key = {"tumor": "tumour_values", "tumour": "tumour_values", "other": "other_values"}.get(meaning.casefold())
        if key is None:
            raise UsageError(f"--mask-values {value}={meaning}", "has an unknown meaning", "Use tumor or other.")
        sources.setdefault(key, []).append(value)
    return sources | pairs(learn_from)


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
    from napari_softmoe.operating_point import how_fitted
    from napari_softmoe.training.recipe import load_recipe

    changes: dict[str, Any] = {
        "training": {key: value for key, value in (("steps", steps), ("seed", seed)) if value is not None},
        "sources": _sources(learn_from, masks, mask_values),
    }
    if trunk:
        # All blocks of another trunk: the recipe's depth was chosen for its own.
        changes["trunk"] = {"source": trunk, "depth": None}
    chosen = load_recipe("feature-camel2" if features and recipe == "starter" else recipe, changes)
    opened = checked_study(study)

    from napari_softmoe.training.runs import run_training

    with progress_bars() as progress:
        model = run_training(opened, chosen, name, device, progress, features=features, folds=folds, seeds=seeds)
    if model:
        if model.spec.operating_point:
            print(how_fitted(model.spec.operating_point))
        for warning in model.spec.warnings:
            warn(f"Warning: {warning}")
        print(f"Wrote {model.folder}. Next: score the study with --model {model.name}, then report.")
