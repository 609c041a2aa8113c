"""``annotate``."""

from typing import Annotated

import typer

from napari_softmoe.cli.console import checked_study, require_window
from napari_softmoe.cli.options import RaterOption, SplitOption, StudyArgument


def annotate(
    study: StudyArgument,
    split: SplitOption = None,
    rater: RaterOption = None,
    slide: Annotated[str | None, typer.Option(help="The id of the slide to begin with.")] = None,
) -> None:
    """Open a window for drawing lesions, by default on the test slides."""
    opened = checked_study(study)
    first = opened.entry(slide) if slide else None
    splits = opened.chosen_splits(split or [str(first.split) if first else "test"])
    require_window()

    from napari_softmoe.plugin import windows

    window = windows.drawing_window(opened, splits)
    window.panel.sign_in.name.setCurrentText(rater or "")
    window.panel.first_slide = first.slide if first else ""
    windows.run(window)
