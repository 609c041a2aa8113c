"""Teaching a slide in a folder of results."""

from contextlib import closing, suppress
from pathlib import Path

from napari_softmoe.errors import HeatmapError, ModelError, RegionsError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.picture import PICTURE_PX, save_picture
from napari_softmoe.heatmaps.store import SUFFIX, check_replaceable, is_heatmap, open_heatmap, read_info, save_heatmap
from napari_softmoe.models.folder import Model
from napari_softmoe.progress import Progress, silent
from napari_softmoe.regions.regions import Regions
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import locked
from napari_softmoe.teaching.lesson import Lesson, Taught
from napari_softmoe.teaching.patches import check_teachable, gather_patches
from napari_softmoe.teaching.strokes import agreeing_everywhere

UNTAUGHT_FOLDER = "untaught"


def require_fine_map(model: Model) -> None:
    if not model.spec.looks_twice:
        remedy = "Teach 'starter', or a model trained from its recipe."
        raise ModelError(model.name, "has no fine map, so strokes cannot correct it", remedy)


def untaught_path(taught: Path) -> Path:
    """Return where the model's own heatmap is kept beside a taught one."""
    return taught.parent / UNTAUGHT_FOLDER / taught.name


def _check_target(target: Path, slide: Slide, model: Model) -> None:
    """Refuse to put the taught heatmap in the place of work that has nothing to do with it."""
    check_replaceable(target)
    if not is_heatmap(target):
        return
    info = read_info(target)
    if info.origin == "imported":
        check_teachable(open_heatmap(target))
    if info.fingerprint != slide.fingerprint:
        raise HeatmapError(target, "is the heatmap of another slide of that name", "Choose another --out folder.")
    if info.model_key != model.key:
        remedy = "Give that model with --model, or choose another --out folder."
        raise HeatmapError(target, f"was made by {info.model}, not by {model.name}", remedy)


def _models_own(slide: Slide, scorer: Scorer, target: Path, progress: Progress) -> Heatmap:
    """Score the slide, keeping whatever an earlier run left here. A quick look stays a quick look."""
    earlier = [open_heatmap(path) for path in (target, untaught_path(target)) if is_heatmap(path)]
    earlier = [heatmap for heatmap in earlier if heatmap.info.origin == "model"]
    quick = bool(earlier) and all(heatmap.info.quick for heatmap in earlier)
    run = scorer.begin(slide, scorer.describe(slide, quick=quick))
    for heatmap in earlier:
        if heatmap.info.scoring_key == run.info.scoring_key:
            run.adopt(heatmap)
    with closing(run.steps(slide, scorer)) as steps:
        for _ in steps:
            work = run.progress
            progress(slide.id, work.done, work.total)
    return run.snapshot()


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
    require_fine_map(scorer.model)
    target = folder / f"{slide.id}{SUFFIX}"
    picture = folder / f"{slide.id}.png"
    with locked(target):
        _check_target(target, slide, scorer.model)
        if picture.exists() and not target.exists():
            raise HeatmapError(picture, "already exists and is not a heatmap's picture", "Choose another --out folder.")
        untaught = _models_own(slide, scorer, target, progress)
        save_heatmap(untaught, untaught_path(target))
        lesson = Lesson(untaught, gather_patches(untaught, slide, scorer, progress))
        taught = lesson.taught(agreeing_everywhere(strokes, slide.width, slide.height) if remove_far else strokes)
        if taught.heatmap is untaught:
            raise RegionsError(strokes.source, f"has no stroke on the tissue of {slide.id}", "Paint on the tissue.")
        # With the old picture gone first, a kill between the two writes leaves none rather than a wrong one.
        with suppress(OSError):
            picture.unlink()
        save_heatmap(taught.heatmap, target)
        overview = slide.overview(max(slide.width, slide.height) / PICTURE_PX)
        save_picture(taught.heatmap, *overview, picture, marked=taught.spared_area)
    return taught
