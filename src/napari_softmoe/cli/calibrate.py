"""``calibrate``."""

from typing import Annotated, Literal

import typer

from napari_softmoe.cli.console import DeviceOption, ExactOption, ModelOption, StudyArgument, progress_bars


def calibrate(
    study: StudyArgument,
    name: Annotated[str, typer.Option(help="What to call the calibrated model.")],
    model: ModelOption = "starter",
    rule: Annotated[
        Literal["top_k", "area", "selected_mean"] | None, typer.Option(help="In place of the model's rule.")
    ] = None,
    device: DeviceOption = "auto",
    exact: ExactOption = False,
) -> None:
    """Copy a model, with an operating point fitted on this study's validation slides."""
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.study.study import open_study
    from napari_softmoe.training import calibration

    opened = open_study(study)
    with progress_bars() as progress:
        made = calibration.calibrate(
            opened, opened.load_model(model), name, choose_engine(device, exact=exact), rule, progress
        )
    if point := made.spec.operating_point:
        print(f"Wrote {made.folder}: rule {point.rule}, cutoff {point.cutoff:.6g}, threshold {point.threshold:.6g}.")
