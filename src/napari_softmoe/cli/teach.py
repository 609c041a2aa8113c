"""``teach``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import (
    ClassesOption,
    DeviceOption,
    MppOption,
    checked_study,
    pairs,
    progress_bars,
    warn,
)
from napari_softmoe.errors import UsageError


def _teach_study(folder: Path, name: str, model: str, device: str) -> None:
    study = checked_study(folder)
    chosen = study.load_model(model)

    from napari_softmoe.training.taught_model import teach_model

    with progress_bars() as progress:
        teaching = teach_model(study, chosen, name, device, progress)
    print(f"Taught {chosen.name} with the strokes and drawings on {teaching.slides} slides.")
    for comparison in teaching.comparisons:
        print(comparison)
    for warning in teaching.warnings:
        warn(f"Warning: {warning}")
    print(f"Wrote {teaching.model.folder}. Score later slides with --model {teaching.model.name}.")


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
    """Correct one slide's heatmap with strokes, or make a new model from all of a study's strokes and drawings.

    Without --regions, a slide's strokes are those that were painted on it in napari.
    """
    from napari_softmoe.study.study import is_study

    if is_study(path):
        if name is None or regions or out:
            raise UsageError(path, "is a study", "Give --name for the new model, and no --regions or --out.")
        _teach_study(path, name, model, device)
        return
    if out is None or name:
        raise UsageError(path, "is not a study", "To teach a slide, give --regions FILE and --out DIR, and no --name.")

    from napari_softmoe.models.folder import load_model
    from napari_softmoe.scoring.run import Scorer
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.slides.slide import open_slide
    from napari_softmoe.storage import RESEARCH_USE
    from napari_softmoe.teaching.files import UNTAUGHT_FOLDER, teach_into
    from napari_softmoe.teaching.strokes import read_strokes, saved_strokes

    with open_slide(path, mpp, scene=scene) as slide, progress_bars() as progress:
        strokes = read_strokes(regions, slide, pairs(classes)) if regions else saved_strokes(slide)
        if not strokes.regions:
            raise UsageError(path, "has no strokes", "Give --regions FILE, or paint some in napari's Teach panel.")
        taught = teach_into(
            out, slide, strokes, Scorer(load_model(model), choose_engine(device)), progress, remove_far=remove_far
        )
    heatmap = taught.heatmap
    print(f"{slide.id}: {heatmap.positive_mm2:.3g} mm² outlined by {heatmap.info.title}, in {out}.")
    if taught.spared_words:
        print(f"The strokes would also remove {taught.spared_words}. It is kept, and orange in the picture.")
        print("If none of it is tumour, add --remove-far.")
    if taught.caution:
        print(taught.caution)
    print(f"The model's own heatmap is in {out / UNTAUGHT_FOLDER}. A taught one enters no figure. {RESEARCH_USE}")
