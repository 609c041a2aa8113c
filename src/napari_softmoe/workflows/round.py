"""``round``."""

from typing import TYPE_CHECKING, Literal

from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.words import counted
from napari_softmoe.grading import rounds
from napari_softmoe.models.folder import STARTER, Model
from napari_softmoe.study.comparing import unblinding_warning
from napari_softmoe.study.study import Study
from napari_softmoe.workflows.calling import Names, PathLike, current_study, data_frame, model_name, several

if TYPE_CHECKING:
    import pandas as pd


def draw_round(
    study: Study | PathLike,
    name: str,
    *models: Model | PathLike,
    cases: int = 98,
    repeats: int = 0,
    seed: int = 0,
    raters: Names = (),
    organs: Names = (),
    labels: Names = (),
    show_diagnosis: bool = False,
    colours: Literal["probability", "rank"] = "probability",
    listener: Listener = PYTHON,
) -> "pd.DataFrame":
    """Draw a blinded grading round of one or more models' heatmaps. Return its cases, which raters must not see."""
    options = rounds.RoundOptions(
        models=[model_name(model) for model in models] or [STARTER],
        cases=cases,
        seed=seed,
        organs=several(organs),
        labels=several(labels),
        repeats=repeats,
        raters=several(raters),
        show_diagnosis=show_diagnosis,
        colours=rounds.ColourScale(shows=colours),
    )
    drawn, notes = rounds.draw_round(current_study(study, listener), name, options)
    listener.warn(*notes)
    if warning := unblinding_warning(drawn.study, [case.model for case in drawn.plan.cases]):
        listener.warn(warning)
    count = counted(len(drawn.plan.cases), "case")
    listener.say(f"Drew {count}. Raters double-click the launcher for their system in {drawn.folder}")
    return data_frame(case.model_dump() for case in drawn.plan.cases)
