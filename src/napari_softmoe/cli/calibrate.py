"""``calibrate``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_softmoe.cli.console import (
    DeviceOption,
    ExactOption,
    StudyArgument,
    checked_study,
    progress_bars,
    warn,
)


def calibrate(
    study: StudyArgument,
    name: Annotated[
        str | None, typer.Option(help="What to call the calibrated model. Imported heatmaps may keep their name.")
    ] = None,
    model: Annotated[str, typer.Option(help="'starter', a model, or the name of imported heatmaps.")] = "starter",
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
    from napari_softmoe.operating_point import Aim, how_fitted
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.training import calibration

    opened = checked_study(study)
    if opened.is_import(model):
        name = (name or model).strip()
        fitted = calibration.calibrate_import(opened, model, name, Aim(rule or "top_k", 3, sensitivity, specificity))
        for warning in fitted.warnings:
            warn(f"Warning: {warning}")
        print(f"Wrote {opened.heatmap_folder(name)}. {how_fitted(fitted)}")
        return
    chosen = opened.load_model(model)
    name = name or f"{chosen.name}-calibrated"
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
        print(f"{how_fitted(point)} Next: score the study with --model {made.name}.")
