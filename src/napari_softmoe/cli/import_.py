"""``import``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import show, terminal, warn
from napari_softmoe.cli.options import ColumnOption, EncodingOption, JsonOption, MppOption, ReaderOption, SheetOption
from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.storage import RESEARCH_USE

if TYPE_CHECKING:
    from napari_softmoe.interop.imports.options import ImportOptions
    from napari_softmoe.slides.address import SlideAddress

_FORMS = "Use 'import FILE --slide SLIDE --out DIR', or 'import FOLDER --study STUDY --name NAME'."


def import_(
    source: Annotated[
        Path,
        typer.Argument(metavar="FILE_OR_FOLDER", help="A table, GeoJSON, HDF5 or image; or a folder of them."),
    ],
    slide: Annotated[Path | None, typer.Option(help="The slide that FILE was made from.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for that slide's heatmap.")] = None,
    study: Annotated[Path | None, typer.Option(help="The study whose slides the files are named after.")] = None,
    name: Annotated[str | None, typer.Option(help="What to call the tool. In a study it stands for a model.")] = None,
    cutoff: Annotated[
        float | None, typer.Option(help="Outline from this value: 0.5 for probabilities. Ranks need one.")
    ] = None,
    values: Annotated[
        Literal["probability", "percent", "logit", "rank"] | None, typer.Option(help="How to read the scores.")
    ] = None,
    score_column: Annotated[str | None, typer.Option(help="The column, measurement or dataset with the score.")] = None,
    tumour_classes: Annotated[
        str, typer.Option(help="Which classes or planes count as tumour, as A,B. Planes count from 0.")
    ] = "",
    only: Annotated[str | None, typer.Option(help="Read only some rows of a table, as COLUMN=TEXT.")] = None,
    x_column: ColumnOption = None,
    y_column: ColumnOption = None,
    tile_px: Annotated[
        float | None, typer.Option(help="The side of a tile, or of an image's pixel, in level-0 pixels.")
    ] = None,
    scale: Annotated[float, typer.Option(help="Level-0 pixels per unit of x and y.")] = 1.0,
    centres: Annotated[bool, typer.Option("--centres", help="x and y are tiles' centres, not corners.")] = False,
    from_bounds: Annotated[
        bool,
        typer.Option("--from-bounds", help="x and y count from the scanned area, as QuPath's do in MIRAX and SCN."),
    ] = False,
    scene: Annotated[int, typer.Option(min=1, help="Which scene of the slide.")] = 1,
    mpp: MppOption = None,
    reader: ReaderOption = None,
    encoding: EncodingOption = "utf-8-sig",
    sheet: SheetOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model's heatmap in --out.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Turn another tool's output into heatmaps that can be viewed, graded and measured."""
    from napari_softmoe.interop.imports.options import ImportOptions
    from napari_softmoe.slides.address import SlideAddress

    options = ImportOptions(
        cutoff=cutoff,
        values=values,
        score=score_column,
        tumour_classes=tumour_classes.split(","),
        only=only,
        x_column=x_column,
        y_column=y_column,
        tile_px=tile_px,
        scale=scale,
        centres=centres,
        from_bounds=from_bounds,
        encoding=encoding,
        sheet=sheet,
    )
    if slide and out and not study:
        address = SlideAddress(slide, scene, mpp, reader)
        _one(source, address, out, name or "another tool", options, overwrite=overwrite, as_json=as_json)
    elif study and name and not (slide or out or mpp or reader):
        _many(source, study, name.strip(), options, as_json=as_json)
    else:
        raise UsageError("import", "was given neither of its two sets of options", _FORMS)


def _one(
    file: Path,
    address: "SlideAddress",
    out: Path,
    name: str,
    options: "ImportOptions",
    *,
    overwrite: bool,
    as_json: bool,
) -> None:
    from napari_softmoe.heatmaps.scores import score_row
    from napari_softmoe.heatmaps.store import SUFFIX
    from napari_softmoe.interop.imports.folders import import_into

    imported = import_into(out, file, address, name, options, overwrite=overwrite)
    for remark in imported.remarks:
        warn(f"{file}: {remark}")
    row = score_row(imported.heatmap)
    facts = {key: row[key] for key in ("slide", "model", "score", "verdict", "reason", "instances", "positive_mm2")}
    facts |= {"cutoff": imported.heatmap.cutoff, "heatmap": str(out / f"{address.id}{SUFFIX}"), "notice": row["notice"]}
    show(facts, as_json=as_json)


def _many(folder: Path, study: Path, name: str, options: "ImportOptions", *, as_json: bool) -> None:
    with terminal() as listener:
        table = softmoe.import_heatmaps(study, folder, name, listener=listener, **vars(options))
        listener.warn(
            "Imported heatmaps are not checked for leaks. Make sure that their model has seen no test patient."
        )
        failed = table["error"] != ""
        has_file = table["file"] != ""
        parts = {"imported": has_file & ~failed, "failed": failed, "slides_without_file": ~has_file & ~failed}
        facts = {part: table["slide"][rows].tolist() for part, rows in parts.items()}
        show({"model": name, **facts, **table.attrs, "notice": RESEARCH_USE}, as_json=as_json)
