"""``qupath``: the scripts, and the commands that they call."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_softmoe.cli.console import progress_bars, warn
from napari_softmoe.cli.options import ClassesOption, ModelOption, MppOption, SlideArgument, StudyArgument, pairs
from napari_softmoe.core.errors import Need, RegionsError, SlideError, UsageError

app = typer.Typer(help="Copy the QuPath scripts; the other commands here are what they call.", no_args_is_help=True)
NameOption = Annotated[str, typer.Option(help="Whose work this is.")]
ShownOption = Annotated[str | None, typer.Option(help="How QuPath shows the slide, as the scripts describe it.")]


@contextmanager
def _for_a_script(slide: Path, shown: str | None) -> Iterator[None]:
    """A script's user has no options to give, and has never seen its scratch file: name the slide, and QuPath's way."""
    try:
        yield
    except RegionsError as error:
        if shown is None:
            raise
        remedy = "Class each annotation as Tumor, Other, Ignore* or Reviewed, or delete it, and run the script again."
        raise RegionsError(
            f"The drawing on {slide.name}", error.cause, remedy if error.need is Need.REGION_CLASSES else error.remedy
        ) from error
    except SlideError as error:
        if shown is None or error.need is not Need.RESOLUTION:
            raise
        remedy = "In QuPath's Image tab, double-click 'Pixel width' and enter it. A 40x scan has about 0.25 µm."
        raise SlideError(error.subject, error.cause, remedy) from error


@app.command()
def scripts(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default the scripts of the newest QuPath in your home.")
    ] = None,
) -> None:
    """Copy the Groovy scripts into QuPath's scripts folder."""
    from napari_softmoe.interop.qupath.scripts import install_scripts, usual_folder

    folder = (folder or usual_folder()).absolute()
    print("\n".join(f"Wrote {path}" for path in install_scripts(folder)))
    print(
        "In QuPath, look under Automate > User scripts. If they are not there, choose\n"
        f"Automate > Shared scripts > Set script directory, and pick {folder}"
    )


@app.command()
def score(
    path: SlideArgument,
    out: Annotated[Path, typer.Option(help="The GeoJSON file to write.")],
    region: Annotated[Path | None, typer.Option(help="An annotation file: score only inside its regions.")] = None,
    model: ModelOption = "starter",
    mpp: MppOption = None,
    shown: ShownOption = None,
) -> None:
    """Score a slide, or part of it, straight to QuPath objects."""
    from napari_softmoe.annotation.drawings import placed_on
    from napari_softmoe.interop.qupath.objects import check_export_target, export_heatmap
    from napari_softmoe.interop.qupath.shown import QuPathImage, locate
    from napari_softmoe.interop.qupath.studies import slide_path_of
    from napari_softmoe.models.folder import load_model
    from napari_softmoe.models.predictors import open_predictor
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.scoring.run import Scorer
    from napari_softmoe.slides.slide import open_slide

    check_export_target(out)
    view = locate(slide_path_of(path), QuPathImage.parse(shown) if shown else None, mpp)
    with _for_a_script(path, shown), open_slide(view.address) as slide, progress_bars() as progress:
        drawn = placed_on(view.from_qupath(read_regions(region, slide=slide.path)), slide).union() if region else None
        scorer = Scorer(open_predictor(load_model(model)))
        run = scorer.begin(slide, scorer.describe(slide))
        within = None if drawn is None else run.tiles_within(drawn)
        heatmap = run.finish(slide, scorer, lambda _, done, total: progress("Scoring", done, total), within)
    export_heatmap(view.for_qupath(heatmap), out)
    print(f"{slide.id}: {heatmap.verdict}\nModel: {heatmap.info.title}. {heatmap.info.notice}")


@app.command()
def heatmaps(
    source: Annotated[Path, typer.Argument(metavar="STUDY", help="A study, one of its heatmap folders, or a round.")],
    slides: Annotated[Path, typer.Option(help="A text file with one slide's path on each line.")],
    out: Annotated[Path, typer.Option(help="Gets N.geojson for line N, counted from 0.")],
    shown: Annotated[
        Path | None, typer.Option(help="A text file that says, line by line, how QuPath shows them.")
    ] = None,
) -> None:
    """Export the heatmaps of a project's slides."""
    from napari_softmoe.core.storage import reading
    from napari_softmoe.interop.qupath.shown import QuPathImage
    from napari_softmoe.interop.qupath.studies import StudyExport

    def lines(path: Path) -> list[str]:
        with reading(path):
            return [line for line in path.read_text(encoding="utf-8").split("\n") if line]

    paths = [Path(line) for line in lines(slides)]
    views: list[QuPathImage | None] = (
        [QuPathImage.parse(line) for line in lines(shown)] if shown else [None] * len(paths)
    )
    if len(views) != len(paths):
        raise UsageError(shown, f"has {len(views)} lines for {len(paths)} slides", "Copy the QuPath scripts again.")
    with progress_bars() as progress:
        exported = StudyExport(source).write_for(list(zip(paths, views, strict=True)), out, progress)
    for fault in exported.faults:
        warn(fault)
    print(f"Found heatmaps for {exported.count} of {len(paths)} images.")


@app.command()
def send(
    study: StudyArgument,
    path: SlideArgument,
    regions: Annotated[
        Path, typer.Argument(metavar="REGIONS", help="QuPath GeoJSON, or any file that 'regions' reads.")
    ],
    rater: NameOption,
    status: Annotated[Literal["done", "no_tumor", "draft"], typer.Option(help="Drafts count in no figure.")] = "done",
    heatmap_seen: Annotated[bool, typer.Option("--heatmap-seen", help="The annotator had seen a heatmap.")] = False,
    classes: ClassesOption = None,
    shown: ShownOption = None,
    model_assisted: Annotated[
        bool, typer.Option("--model-assisted", help="Some regions began as the model's outline.")
    ] = False,
) -> None:
    """Put regions that were drawn elsewhere into a study."""
    from napari_softmoe.annotation.drawings import Scene, placed_on
    from napari_softmoe.annotation.session import AnnotationSession
    from napari_softmoe.interop.qupath.shown import QuPathImage, locate
    from napari_softmoe.interop.qupath.studies import slide_path_of
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.slides.slide import open_slide
    from napari_softmoe.study.study import open_study

    opened = open_study(study)
    view = locate(slide_path_of(path), QuPathImage.parse(shown) if shown else None)
    entry = opened.entry_of_file(view.address.path)

    with _for_a_script(path, shown), open_slide(view.address) as slide:
        drawn = placed_on(view.from_qupath(read_regions(regions, pairs(classes), slide=slide.path)), slide)
        if model_assisted:
            drawn = drawn.after_model_assistance()
        with closing(AnnotationSession(opened, rater, ())) as session:
            written = session.receive(Scene(entry, view.address.scene), drawn, status, heatmap_seen=heatmap_seen)
    print(f"Saved the drawing on {entry.slide} as {written}. Skipped {drawn.skipped} points and lines.")


@app.command()
def grade(
    round_folder: Annotated[Path, typer.Argument(metavar="ROUND", help="A round's folder, or a study for its newest.")],
    path: SlideArgument,
    given: Annotated[Literal["high", "moderate", "limited"], typer.Argument(metavar="GRADE")],
    rater: NameOption,
    heatmap: Annotated[str, typer.Option(help="The hash of the heatmap that was shown, from its metadata.")],
) -> None:
    """Record a grade in a round, as unblinded."""
    from napari_softmoe.grading.rounds import locate_round
    from napari_softmoe.grading.session import grade_unblinded
    from napari_softmoe.grading.submission import Grade
    from napari_softmoe.interop.qupath.studies import slide_path_of

    round_ = locate_round(round_folder)
    slide = round_.study.entry_of_file(slide_path_of(path)).slide
    grade_unblinded(round_, rater, slide, heatmap, Grade(given))
    print(f"Saved: {slide} is {given}, in round {round_.plan.name}, unblinded.")
