"""``calibrate``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import DeviceOption, ExactOption, StudyArgument, TumourClassesOption


def calibrate(
    study: StudyArgument,
    name: Annotated[
        str | None, typer.Option(help="What to call the calibrated model. Imported heatmaps may keep their name.")
    ] = None,
    model: Annotated[str, typer.Option(help="'starter', a model, or the name of imported heatmaps.")] = "starter",
    tumour_classes: TumourClassesOption = "",
    rule: Annotated[
        Literal["top_k", "top_peaks", "area", "selected_mean"] | None,
        typer.Option(help="In place of the model's rule."),
    ] = None,
    device: DeviceOption = "auto",
    exact: ExactOption = False,
    sensitivity: Annotated[
        float | None, typer.Option(help="Set the threshold to find this share of malignant slides, such as 0.95.")
    ] = None,
    specificity: Annotated[
        float | None, typer.Option(help="Set the threshold to clear this share of benign slides.")
    ] = None,
    features: Annotated[
        Path | None, typer.Option(help="For a model that was trained on features: this study's .h5 files.")
    ] = None,
) -> None:
    """Copy a model, with a threshold fitted on this study's validation slides. Only then does it give verdicts."""
    with terminal() as listener:
        softmoe.calibrate_model(
            study,
            name,
            model,
            tumour_classes=tumour_classes,
            rule=rule,
            sensitivity=sensitivity,
            specificity=specificity,
            features=features,
            device=device,
            exact=exact,
            listener=listener,
        )
