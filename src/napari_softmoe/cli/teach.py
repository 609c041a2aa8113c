"""``teach``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import ClassesOption, DeviceOption, MppOption, pairs
from napari_softmoe.core.errors import UsageError


def teach(
    path: Annotated[Path, typer.Argument(metavar="SLIDE_OR_STUDY", help="What to teach.")],
    regions: Annotated[
        Path | None, typer.Option(help="For a slide: strokes, classed as tumour or as anything that is not.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="For a slide: the folder for the corrected heatmap.")] = None,
    name: Annotated[str | None, typer.Option(help="For a study: what to call the new model.")] = None,
    model: Annotated[str, typer.Option(help="The model to correct. It must have a fine map.")] = "starter",
    classes: ClassesOption = None,
    mpp: MppOption = None,
    scene: Annotated[int, typer.Option(min=1, help="For a slide with several scenes: which one.")] = 1,
    device: DeviceOption = "auto",
    remove_far: Annotated[
        bool, typer.Option("--remove-far", help="For a slide: let the strokes also remove outline far from them.")
    ] = False,
) -> None:
    """Correct one slide's heatmap with strokes, or on a study do what 'train --from MODEL' does.

    Without --regions, a slide's strokes are those that were painted on it in napari.
    """
    from napari_softmoe.study.study import is_study

    if is_study(path):
        if name is None or regions or out:
            raise UsageError(path, "is a study", "Give --name for the new model, and no --regions or --out.")
        with terminal() as listener:
            softmoe.teach_model(path, name, model, device=device, listener=listener)
        return
    if out is None or name:
        raise UsageError(path, "is not a study", "To teach a slide, give --regions FILE and --out DIR, and no --name.")
    with terminal() as listener:
        softmoe.teach_slide(
            path,
            out,
            regions,
            model,
            classes=pairs(classes),
            mpp=mpp,
            scene=scene,
            remove_far=remove_far,
            device=device,
            listener=listener,
        )
