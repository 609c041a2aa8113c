"""A slide's strokes. They are kept apart from drawings, which the report takes as truth."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import shapely

from napari_softmoe.annotation.drawings import placed_on
from napari_softmoe.annotation.editing import Drawing, changed_at
from napari_softmoe.core.errors import RegionsError
from napari_softmoe.core.storage import data_folder
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Kind, Region, Regions, areas_of
from napari_softmoe.slides.address import stored_under
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.study import Study

Brush = Literal["tumor", "other", "erase"]
_KINDS: tuple[Kind, ...] = ("tumor", "other")


def strokes_path(fingerprint: str, study: Study | None = None) -> Path:
    """Return the file for a slide's strokes. It goes by content, so they come back whatever the slide is called."""
    folder = study.folder / "strokes" if study else data_folder("strokes")
    return stored_under(folder, fingerprint, ".geojson")


def has_strokes(fingerprint: str, study: Study | None) -> bool:
    return strokes_path(fingerprint, study).exists() or strokes_path(fingerprint).exists()


def _painted_over(strokes: Regions, brush: Brush | Kind, area: shapely.Geometry) -> Regions:
    """Add an area in place of whatever was painted there, or erase it. An agreement lies beside the strokes."""
    painted = {kind: strokes.union(kind) - area for kind in _KINDS}
    painted["reviewed"] = strokes.union("reviewed")
    if brush != "erase":
        painted[brush] |= area
    if painted["other"].is_empty:
        del painted["reviewed"]
    regions = (Region(areas_of(geometry), kind) for kind, geometry in painted.items())
    return replace(strokes, regions=tuple(region for region in regions if not region.geometry.is_empty))


def agreeing_everywhere(strokes: Regions, width: int, height: int) -> Regions:
    """Let strokes take anything on a slide of that size out of the outline."""
    return replace(strokes, regions=(*strokes.regions, Region(areas_of(shapely.box(0, 0, width, height)), "reviewed")))


def _has_newer_own(slide: Slide, study: Study | None) -> bool:
    """Tell whether this user has painted outside the study since its strokes last changed."""
    own, shared = (changed_at(strokes_path(slide.fingerprint, where)) or 0 for where in (None, study))
    return own > shared


def saved_strokes(slide: Slide, study: Study | None = None) -> Regions:
    """Return what has been painted on a slide, which may be nothing. A user's newer strokes lie over the study's."""
    path = strokes_path(slide.fingerprint, study)
    stored = read_regions(path) if path.exists() else Regions()
    strokes = stored.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.bounds_xy)
    if _has_newer_own(slide, study):
        own = saved_strokes(slide)
        for kind in _KINDS:
            strokes = _painted_over(strokes, kind, own.union(kind))
        strokes = replace(strokes, regions=(*strokes.regions, *(one for one in own.regions if one.kind == "reviewed")))
    return strokes


def read_strokes(path: Path, slide: Slide, classes: dict[str, str] | None = None) -> Regions:
    """Read strokes that were drawn in another program, such as QuPath."""
    regions = read_regions(path, classes, slide.path)
    regions.require_mapped()
    if not any(region.kind in _KINDS for region in regions.regions):
        remedy = "Class some areas as Tumor, or as anything that is not tumour, such as Stroma."
        raise RegionsError(path, "has no stroke", remedy)
    return placed_on(regions, slide)


class Strokes(Drawing):
    """Each change is on disk before it counts, and can be undone. Several people may paint at once."""

    def __init__(self, slide: Slide, study: Study | None = None) -> None:
        super().__init__(slide, strokes_path(slide.fingerprint, study))
        self.regions = self.regions.after_seeing_heatmap()
        if _has_newer_own(slide, study):
            self._edit(lambda _: saved_strokes(slide, study).regions)
            self.past.clear()

    def paint(self, brush: Brush, area: shapely.Geometry) -> None:
        """Add an area in place of whatever was painted there, or erase it."""
        area = areas_of(area & shapely.box(0, 0, *self._extent))
        self._edit(lambda strokes: _painted_over(strokes, brush, area).regions)

    def agree(self, area: shapely.MultiPolygon) -> None:
        """Let the strokes take this area out of the outline, however far from them it is."""
        self._edit(lambda strokes: [*strokes.regions, Region(area, "reviewed")])
