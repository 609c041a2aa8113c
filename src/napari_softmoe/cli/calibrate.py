"""``calibrate``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_softmoe.cli.console import DeviceOption, ExactOption, ModelOption, StudyArgument, progress_bars, warn


def calibrate(
    study: StudyArgument,
    name: Annotated[str, typer.Option(help="What to call the calibrated model.")],
    model: ModelOption = "starter",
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
    """Copy a model, with an operating point fitted on this study's validation slides."""
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.study.study import open_study
    from napari_softmoe.training import calibration

    opened = open_study(study)
    chosen = opened.load_model(model)
    engine = choose_engine(device, exact=exact)
    with progress_bars() as progress:
        made = calibration.calibrate(
            opened,
            chosen,
            name,
            engine,
            rule,
            progress,
            sensitivity=sensitivity,
            specificity=specificity,
            features=features,
        )
    for warning in made.spec.warnings:
        warn(f"Warning: {warning}")
    if point := made.spec.operating_point:
        print(f"Wrote {made.folder}: rule {point.rule}, cutoff {point.cutoff:.6g}, threshold {point.threshold:.6g}.")
