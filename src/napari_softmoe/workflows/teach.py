"""``teach SLIDE``."""

from collections.abc import Mapping
from pathlib import Path

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.models.folder import STARTER, Model, load_model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.teaching.files import UNTAUGHT_FOLDER, teach_into
from napari_softmoe.teaching.strokes import read_strokes, saved_strokes
from napari_softmoe.workflows.calling import PathLike, model_name


def teach_slide(
    slide: PathLike,
    out: PathLike,
    regions: PathLike | None = None,
    model: Model | PathLike = STARTER,
    *,
    classes: Mapping[str, str] | None = None,
    mpp: float | None = None,
    scene: int = 1,
    remove_far: bool = False,
    device: str = "auto",
    listener: Listener = PYTHON,
) -> Heatmap:
    """Correct a slide's heatmap with strokes, and save it in the folder ``out``.

    Without a file of ``regions``, the strokes are those that were painted on the slide in napari.
    """
    folder = Path(out)
    with open_slide(slide, mpp, scene=scene) as opened:
        strokes = read_strokes(Path(regions), opened, dict(classes or {})) if regions else saved_strokes(opened)
        if not strokes.regions:
            raise UsageError(slide, "has no strokes", "Give --regions FILE, or paint some in napari's Teach panel.")
        scorer = Scorer(open_predictor(load_model(model_name(model)), device))
        taught = teach_into(folder, opened, strokes, scorer, listener.progress, remove_far=remove_far)
    heatmap = taught.heatmap
    listener.say(f"{opened.id}: {heatmap.positive_mm2:.3g} mm² outlined by {heatmap.info.title}, in {folder}.")
    if taught.spared_words:
        listener.note(
            f"The strokes would also remove {taught.spared_words}. It is kept, and orange in the picture.\n"
            "If none of it is tumour, add --remove-far."
        )
    if taught.caution:
        listener.note(taught.caution)
    untaught = folder / UNTAUGHT_FOLDER
    listener.say(f"The model's own heatmap is in {untaught}. A taught one enters no figure. {RESEARCH_USE}")
    return heatmap
