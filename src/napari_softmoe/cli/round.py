"""``round``."""

from typing import Annotated, Literal

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import SeedOption, StudyArgument


def round_(
    study: StudyArgument,
    name: Annotated[str, typer.Option(help="What to call the round.")],
    model: Annotated[list[str], typer.Option(help="Whose heatmaps. Give it twice to mix two models blind.")],
    cases: Annotated[int, typer.Option(min=1, help="How many test slides to draw.")] = 98,
    seed: SeedOption = 0,
    organ: Annotated[list[str] | None, typer.Option(help="Only slides of this organ.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="Only benign, or only malignant, slides.")] = None,
    repeats: Annotated[
        int, typer.Option(min=0, help="Show this many cases twice, to measure raters' consistency.")
    ] = 0,
    rater: Annotated[list[str] | None, typer.Option(help="A name to offer. Others can join later.")] = None,
    show_diagnosis: Annotated[bool, typer.Option("--show-diagnosis", help="Tell raters each slide's label.")] = False,
    colours: Annotated[Literal["probability", "rank"], typer.Option(help="The paper showed rank.")] = "probability",
) -> None:
    """Draw a blinded grading round from the test slides."""
    with terminal() as listener:
        softmoe.draw_round(
            study,
            name,
            *model,
            cases=cases,
            repeats=repeats,
            seed=seed,
            raters=rater or (),
            organs=organ or (),
            labels=label or (),
            show_diagnosis=show_diagnosis,
            colours=colours,
            listener=listener,
        )
