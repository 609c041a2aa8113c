"""``regions``."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import ClassesOption, JsonOption, pairs, show
from napari_softmoe.errors import UsageError


def regions(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="QuPath GeoJSON, ASAP XML or ImageScope XML.")],
    as_json: JsonOption = False,
    out: Annotated[Path | None, typer.Option(help="Also write them as GeoJSON for QuPath.")] = None,
    classes: ClassesOption = None,
    slide: Annotated[Path | None, typer.Option(help="Their slide. MIRAX and SCN need it for QuPath's offset.")] = None,
) -> None:
    """Count the regions of an annotation file, and measure their union."""
    from napari_softmoe.regions.files import read_regions, write_regions
    from napari_softmoe.slides.slide import open_slide
    from napari_softmoe.study.annotating import placed_on

    found = read_regions(file, pairs(classes))
    if slide:
        found = placed_on(found, open_slide(slide))
    if out:
        if out.resolve() == file.resolve():
            raise UsageError(out, "is the file that is being read", "Choose another name for --out.")
        write_regions(found, out)
    by_class = dict(Counter(region.class_name for region in found.regions))
    facts = {"count": len(found), "area_px": found.area_px, "skipped": found.skipped, "classes": by_class}
    show(facts | {"unmapped": found.unmapped}, as_json=as_json)
