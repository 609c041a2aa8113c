"""``export``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import checked_study, progress_bars, terminal, warn
from napari_softmoe.cli.options import StudyArgument

app = typer.Typer(help="Write results, models, regions or a round for use elsewhere.", no_args_is_help=True)
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="'starter', or a model's folder.")]
FolderOption = Annotated[Path, typer.Option(help="A new folder.")]


@app.command()
def qupath(
    source: Annotated[Path, typer.Argument(metavar="HEATMAP_OR_STUDY", help="A heatmap, a study or a round.")],
    out: Annotated[Path, typer.Option(help="A .geojson or .geojson.gz file; for a study, a folder.")],
    model: Annotated[str | None, typer.Option(help="Which model's heatmaps, if a study has several.")] = None,
) -> None:
    """Write GeoJSON that QuPath imports: tiles with measurements, lesions and hotspots."""
    from napari_softmoe.heatmaps.store import open_heatmap
    from napari_softmoe.interop.qupath.objects import export_heatmap
    from napari_softmoe.interop.qupath.studies import StudyExport

    faults = []
    if source.is_dir() and not source.name.endswith(".zarr") and not (source / ".zattrs").exists():
        with progress_bars() as progress:
            faults = StudyExport(source, model).write_all(out, progress).faults
    else:
        export_heatmap(open_heatmap(source), out)
    print(f"Wrote {out}. In QuPath: File > Import objects from file.")
    if faults:
        warn("\n  ".join(["Left out:", *faults]))
        raise typer.Exit(1)


@app.command()
def standalone(model: ModelArgument, out: FolderOption) -> None:
    """Write a model with its trunk folded in, for a machine with no network."""
    from napari_softmoe.models.export import export_standalone
    from napari_softmoe.models.folder import load_model

    export_standalone(load_model(model), out)
    print(f"Wrote {out}. It holds the trunk's weights too: check their licence before you pass it on.")


@app.command()
def wsinfer(model: ModelArgument, out: FolderOption) -> None:
    """Write a model that WSInfer and its QuPath extension load."""
    from napari_softmoe.models.export import export_wsinfer
    from napari_softmoe.models.folder import load_model

    export_wsinfer(load_model(model), out)
    print(f"Wrote {out}. It gives probabilities only: the operating point does not travel with it.")


@app.command()
def benchmark(study: StudyArgument, out: FolderOption) -> None:
    """Write a study's finished drawings as a folder that another lab can score against."""
    from napari_softmoe.annotation.benchmark import export_benchmark
    from napari_softmoe.study.aliases import KEY_FILE

    print(f"Wrote {export_benchmark(checked_study(study), out)} drawings to {out}.")
    print(f"{study / KEY_FILE} says which slide each number stands for. Keep it to yourself.")


@app.command("round")
def round_(
    study: StudyArgument,
    rater: Annotated[str, typer.Option(help="Whose folder it is.")],
    out: Annotated[Path, typer.Option(help="A new folder, or one whose export was stopped.")],
    round_name: Annotated[str | None, typer.Option("--round", help="By default the newest.")] = None,
    magnification: Annotated[float, typer.Option(help="The most detail to keep. 10 takes a quarter of the room.")] = 20,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how large the folder would be.")] = False,
) -> None:
    """Write a folder in which one rater grades a round in a browser, with no server."""
    from napari_softmoe.workflows.browser import export_round

    with terminal() as listener:
        export_round(study, round_name, rater, out, magnification=magnification, dry_run=dry_run, listener=listener)
