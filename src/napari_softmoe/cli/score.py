"""``score``."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import (
    DeviceOption,
    ExactOption,
    ModelOption,
    MppOption,
    ReaderOption,
    SplitOption,
    progress_bars,
    warn,
)
from napari_softmoe.errors import UsageError


def score(
    paths: Annotated[list[Path], typer.Argument(metavar="SLIDE_FOLDER_OR_STUDY...", help="What to score.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the results. A study has its own.")] = None,
    model: ModelOption = "starter",
    split: SplitOption = None,
    mpp: MppOption = None,
    device: DeviceOption = "auto",
    exact: ExactOption = False,
    reader: ReaderOption = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Stop each slide after this many seconds.")] = None,
    exclude_flagged: Annotated[
        bool, typer.Option("--exclude-flagged", help="Leave cells with a quality flag out of the verdict.")
    ] = False,
    scheduler: Annotated[str | None, typer.Option(help="The address of a dask scheduler to run on.")] = None,
) -> None:
    """Write a heatmap and a picture of each slide, and scores.csv. A rerun continues where the last one stopped.

    Of a study, the test slides and the gray zone are scored, unless --split says otherwise.
    """
    from napari_softmoe.models.folder import load_model
    from napari_softmoe.scoring.batch import Batch, Job
    from napari_softmoe.scoring.cluster import open_scorer
    from napari_softmoe.slides.formats import check_reader, find_slides
    from napari_softmoe.slides.slide import check_mpp
    from napari_softmoe.storage import RESEARCH_USE
    from napari_softmoe.study.study import is_study, open_study

    check_mpp(mpp)
    check_reader(reader)
    if len(paths) == 1 and is_study(paths[0]):
        study = open_study(paths[0])
        chosen = study.load_model(model)
        entries = study.entries(*study.chosen_splits(split or ["test", "gray_zone"]))
        out = out or study.note_scoring(chosen)
        jobs = [Job(study.slide_path(entry), mpp or entry.mpp, reader) for entry in entries]
    elif out is None or split:
        raise UsageError(paths[0], "is not a study", "To score slides, give --out DIR and no --split.")
    else:
        chosen = load_model(model)
        jobs = [Job(path, mpp, reader) for path in find_slides(paths)]

    failures = 0
    with open_scorer(chosen, device, exact, scheduler) as scorer, progress_bars() as progress:
        batch = Batch(scorer, out, budget, exclude_flagged, progress, warn)
        with closing(batch.score(jobs)) as rows:
            for done, row in enumerate(rows, 1):
                if row["error"]:
                    failures += 1
                    warn(f"Error: {row['slide']}: {row['error']}")
                else:
                    numbers = (
                        "" if row["score"] is None else f", score {row['score']:.4f} (threshold {row['threshold']:.4f})"
                    )
                    verdict = f"no verdict{numbers}: {row['reason']}" if row["reason"] else f"{row['verdict']}{numbers}"
                    print(f"{row['slide']}: {verdict}", flush=True)
                if len(jobs) > 1:
                    progress("All slides", done, len(jobs))
    print(f"{len(jobs) - failures} of {len(jobs)} slides scored by {chosen.name} into {out}. {RESEARCH_USE}")
    if failures:
        raise typer.Exit(1)
