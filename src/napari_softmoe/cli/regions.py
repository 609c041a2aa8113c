"""``regions``."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import show, terminal, warn
from napari_softmoe.cli.options import ClassesOption, JsonOption, pairs
from napari_softmoe.core.errors import RegionsError, UsageError

if TYPE_CHECKING:
    from napari_softmoe.regions.regions import Regions


def _read(file: Path, classes: dict[str, str], slide: Path | None) -> "Regions":
    from napari_softmoe.annotation.drawings import placed_on
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.slides.slide import open_slide

    found = read_regions(file, classes, slide)
    if slide is None:
        return found
    with open_slide(slide) as opened:
        placed = placed_on(found, opened)
    for warning in placed.warnings((opened.width, opened.height)):
        warn(f"Warning: {warning}")
    return placed


def _describe(found: "Regions") -> dict[str, object]:
    classes = Counter(region.name if region.kind == "other" else region.class_name for region in found.regions)
    areas = {"area": found.area_px, "tumor_area": float(found.union("tumor").area)}
    if found.on_glass:
        measured = {f"{name}_px": None for name in areas} | {f"{name}_um2": area for name, area in areas.items()}
    else:
        measured = {f"{name}_px": area for name, area in areas.items()}
    return {"count": len(found), **measured, "skipped": found.skipped, "classes": classes, "unmapped": found.unmapped}


def _one_file(
    file: Path, out: Path | None, classes: dict[str, str], slide: Path | None, *, replace: bool, as_json: bool
) -> None:
    from napari_softmoe.annotation.drawings import export_regions

    found = _read(file, classes, slide)
    if out:
        if out.resolve() == file.resolve():
            raise UsageError(out, "is the file that is being read", "Choose another name for --out.")
        export_regions(found, out, replace=replace)
    show(_describe(found), as_json=as_json)
    for check in (found.require_mapped, found.require_pixels):
        try:
            check()
        except RegionsError as question:
            warn(f"Warning: {question}")


def regions(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="From QuPath, HistomicsUI, ASAP, ImageScope, HALO or NDP.view, or a mask. With --study, a folder.",
        ),
    ],
    as_json: JsonOption = False,
    out: Annotated[Path | None, typer.Option(help="Also write them as GeoJSON for QuPath.")] = None,
    classes: ClassesOption = None,
    slide: Annotated[Path | None, typer.Option(help="Their slide, which places masks, NDPA, MIRAX and SCN.")] = None,
    study: Annotated[Path | None, typer.Option(help="Bring the files into this study, by their slides' names.")] = None,
    rater: Annotated[str | None, typer.Option(help="With --study: whose drawings they become.")] = None,
    draft: Annotated[bool, typer.Option("--draft", help="With --study: they are unfinished.")] = False,
    heatmap_seen: Annotated[bool, typer.Option("--heatmap-seen", help="The annotator had seen a heatmap.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the --out file, or the annotator's earlier drawings.")
    ] = False,
) -> None:
    """Count and measure the regions of a file, or bring a folder of them into a study."""
    if study is None:
        if file.is_dir() or rater:
            raise UsageError(
                file, "can be brought only into a study", "Add --study and --rater, or give one file alone."
            )
        _one_file(file, out, pairs(classes), slide, replace=replace, as_json=as_json)
        return
    if not rater or out or slide:
        raise UsageError("--study", "needs --rater, and takes neither --out nor --slide", "Say who drew the regions.")
    with terminal() as listener:
        drawn = softmoe.import_regions(
            study,
            file,
            rater,
            classes=pairs(classes),
            draft=draft,
            heatmap_seen=heatmap_seen,
            replace=replace,
            listener=listener,
        )
        counts = {status: int((drawn["status"] == status).sum()) for status in ("done", "no_tumor", "draft")}
        show({"annotator": rater, **counts, "failed": len(drawn.attrs["problems"])}, as_json=as_json)
