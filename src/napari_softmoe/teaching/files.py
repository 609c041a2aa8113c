"""Teaching a slide in a folder of results."""

from collections.abc import Iterable
from pathlib import Path

from napari_softmoe.core.errors import HeatmapError, ModelError, RegionsError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.picture import PICTURE_PX
from napari_softmoe.heatmaps.publishing import HeatmapFiles, stored_heatmap
from napari_softmoe.heatmaps.store import save_heatmap
from napari_softmoe.models.predictor import Predictor
from napari_softmoe.regions.regions import Regions
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide
from napari_softmoe.teaching.corrector import HeatmapCorrector, Taught
from napari_softmoe.teaching.patches import gather_patches
from napari_softmoe.teaching.strokes import agreeing_everywhere

UNTAUGHT_FOLDER = "untaught"


def require_wide_look(predictor: Predictor) -> None:
    if predictor.wide is None:
        remedy = "Teach 'starter', or a model trained from its recipe."
        raise ModelError(predictor.name, "has no fine map, so strokes cannot correct it", remedy)


def untaught_path(taught: Path) -> Path:
    """Return where the model's own heatmap is kept beside a taught one."""
    return taught.parent / UNTAUGHT_FOLDER / taught.name


def _models_own(slide: Slide, scorer: Scorer, found: Iterable[Heatmap | None], progress: Progress) -> Heatmap:
    """Score the slide, keeping whatever an earlier run left here. A quick look stays a quick look."""
    earlier = [heatmap for heatmap in found if heatmap and heatmap.info.origin == "model"]
    quick = bool(earlier) and all(heatmap.info.quick for heatmap in earlier)
    run = scorer.begin(slide, scorer.describe(slide, quick=quick))
    run.continue_from(*earlier)
    return run.finish(slide, scorer, progress)


def teach_into(
    folder: Path,
    slide: Slide,
    strokes: Regions,
    scorer: Scorer,
    progress: Progress = silent,
    *,
    remove_far: bool = False,
) -> Taught:
    """Write a slide's taught heatmap and its picture, and keep the untaught heatmap in a subfolder.

    With ``remove_far``, the user agrees to whatever the strokes take out of the outline far from them.
    """
    predictor = scorer.predictor
    require_wide_look(predictor)
    files = HeatmapFiles(folder, slide.id)
    with files.claimed("taught") as earlier:
        if earlier and earlier.info.fingerprint != slide.fingerprint:
            cause = "is the heatmap of another slide of that name"
            raise HeatmapError(files.heatmap, cause, "Choose another --out folder.")
        if earlier and earlier.info.model_key != predictor.key:
            remedy = "Give that model with --model, or choose another --out folder."
            raise HeatmapError(files.heatmap, f"was made by {earlier.info.model}, not by {predictor.name}", remedy)
        untaught = _models_own(slide, scorer, (earlier, stored_heatmap(untaught_path(files.heatmap))), progress)
        save_heatmap(untaught, untaught_path(files.heatmap))
        corrector = HeatmapCorrector(untaught, gather_patches(untaught, slide, scorer, progress))
        taught = corrector.taught(agreeing_everywhere(strokes, slide.width, slide.height) if remove_far else strokes)
        if taught.heatmap is untaught:
            raise RegionsError(strokes.source, f"has no stroke on the tissue of {slide.id}", "Paint on the tissue.")
        files.publish(taught.heatmap, slide.overview(max(slide.width, slide.height) / PICTURE_PX), taught.spared_area)
    return taught
