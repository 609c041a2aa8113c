"""``grade``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import require_window
from napari_softmoe.cli.options import RaterOption


def grade(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder, or a round's.")],
    round_name: Annotated[str | None, typer.Option("--round", help="By default the newest.")] = None,
    rater: RaterOption = None,
    consensus: Annotated[bool, typer.Option("--consensus", help="Reopen disagreements and flagged cases.")] = False,
) -> None:
    """Open a window for grading a round."""
    from napari_softmoe.grading.rounds import locate_round

    round_ = locate_round(study, round_name)
    require_window()

    from napari_softmoe.plugin import windows

    window = windows.grading_window(round_)
    window.panel.sign_in.name.setCurrentText(rater or "")
    window.panel.consensus.setChecked(consensus)
    windows.run(window)
