"""``qupath``: the scripts, and the commands that they call."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_softmoe.cli.console import (
    ClassesOption,
    ModelOption,
    MppOption,
    SlideArgument,
    StudyArgument,
    pairs,
    progress_bars,
    warn,
)

app = typer.Typer(help="Copy the QuPath scripts; the other commands here are what they call.", no_args_is_help=True)
NameOption = Annotated[str, typer.Option(help="Whose work this is.")]


@app.command()
def scripts(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default QuPath/scripts in your home.")
    ] = None,
) -> None:
    """Copy the Groovy scripts into QuPath's scripts folder."""
    from napari_softmoe.qupath.scripts import install_scripts

    print("\n".join(f"Wrote {path}" for path in install_scripts(folder or Path.home() / "QuPath" / "scripts")))


@app.command()
def score(
    path: SlideArgument,
    out: Annotated[Path, typer.Option(help="The GeoJSON file to write.")],
    region: Annotated[Path | None, typer.Option(help="An annotation file: score only inside its regions.")] = None,
    model: ModelOption = "starter",
    mpp: MppOption = None,
) -> None:
    """Score a slide, or part of it, straight to QuPath objects."""
    from napari_softmoe.models.folder import load_model
    from napari_softmoe.qupath.objects import export_heatmap
    from napari_softmoe.qupath.studies import refuse_several_scenes, whole_slide
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.scoring.run import Scorer
    from napari_softmoe.scoring.runtime import choose_engine
    from napari_softmoe.scoring.session import Session
    from napari_softmoe.slides.slide import open_slide
    from napari_softmoe.study.annotating import placed_on

    refuse_several_scenes(whole_slide(path))
    with open_slide(whole_slide(path), mpp) as slide, progress_bars() as progress:
        session = Session(slide, Scorer(load_model(model), choose_engine()))
        session.plan(None, placed_on(read_regions(region, slide=slide.path), slide).union() if region else None, None)
        for _ in session.score():
            progress("Scoring", session.done, session.wanted)
    heatmap = session.run.snapshot()
    export_heatmap(heatmap, out)
    print(f"{heatmap.verdict}\nModel: {heatmap.info.title}. {heatmap.info.notice}")


@app.command()
def heatmaps(
    source: Annotated[Path, typer.Argument(metavar="STUDY", help="A study, one of its heatmap folders, or a round.")],
    slides: Annotated[Path, typer.Option(help="A text file with one slide's path on each line.")],
    out: Annotated[Path, typer.Option(help="Gets N.geojson for line N, counted from 0.")],
) -> None:
    """Export the heatmaps of a project's slides."""
    from napari_softmoe.qupath.studies import StudyExport
    from napari_softmoe.storage import reading

    with reading(slides):
        paths = [Path(line) for line in slides.read_text(encoding="utf-8").split("\n") if line]
    with progress_bars() as progress:
        exported = StudyExport(source).write_for(paths, out, progress)
    for fault in exported.faults:
        warn(fault)
    print(f"Found heatmaps for {exported.count} of {len(paths)} images.")


@app.command()
def send(
    study: StudyArgument,
    path: SlideArgument,
    regions: Annotated[Path, typer.Argument(metavar="REGIONS", help="QuPath GeoJSON, ASAP XML or ImageScope XML.")],
    rater: NameOption,
    status: Annotated[Literal["done", "no_tumor", "draft"], typer.Option(help="Drafts count in no figure.")] = "done",
    heatmap_seen: Annotated[bool, typer.Option("--heatmap-seen", help="The annotator had seen a heatmap.")] = False,
    classes: ClassesOption = None,
) -> None:
    """Put regions that were drawn elsewhere into a study."""
    from contextlib import closing

    from napari_softmoe.qupath.studies import refuse_several_scenes, whole_slide
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.slides.slide import open_slide
    from napari_softmoe.study.annotating import Annotating, placed_on
    from napari_softmoe.study.study import open_study

    opened = open_study(study)
    slide = open_slide(whole_slide(path))
    refuse_several_scenes(slide.path)
    drawn = placed_on(read_regions(regions, pairs(classes), slide=slide.path), slide)
    with closing(Annotating(opened, rater, ())) as queue:
        written = queue.receive(opened.entry_of_file(slide.path), drawn, status, heatmap_seen=heatmap_seen)
    print(f"Saved {written}. Skipped {drawn.skipped} points and lines.")


@app.command()
def grade(
    round_folder: Annotated[Path, typer.Argument(metavar="ROUND", help="A round's folder, or a study for its newest.")],
    path: SlideArgument,
    given: Annotated[Literal["high", "moderate", "limited"], typer.Argument(metavar="GRADE")],
    rater: NameOption,
    heatmap: Annotated[str, typer.Option(help="The hash of the heatmap that was shown, from its metadata.")],
) -> None:
    """Record a grade in a round, as unblinded."""
    from napari_softmoe.qupath.studies import whole_slide
    from napari_softmoe.study.grading import Opinion, grade_unblinded
    from napari_softmoe.study.rounds import locate_round

    round_ = locate_round(round_folder)
    slide = round_.study.entry_of_file(whole_slide(path)).slide
    grade_unblinded(round_, rater, slide, heatmap, Opinion(given))
    print(f"Saved: {slide} is {given}, in round {round_.plan.name}, unblinded.")
