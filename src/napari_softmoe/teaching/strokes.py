"""A slide's strokes. They are kept apart from drawings, which the report takes as truth."""

from pathlib import Path
from typing import Literal

import shapely

from napari_softmoe.errors import RegionsError
from napari_softmoe.regions.editing import Drawing
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Kind, Region, Regions, areas_of
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import data_folder
from napari_softmoe.study.study import Study

Brush = Literal["tumor", "other", "erase"]
_KINDS: tuple[Kind, ...] = ("tumor", "other")


def strokes_path(fingerprint: str, study: Study | None = None) -> Path:
    """Return the file for a slide's strokes. It goes by content, so they come back whatever the slide is called."""
    folder = study.folder / "strokes" if study else data_folder("strokes")
    return folder / f"{fingerprint}.geojson"


def latest_strokes_path(fingerprint: str, study: Study | None) -> Path | None:
    """Return the newer of a study's file and this user's own, or None if the slide has no strokes."""
    paths = [path for path in (strokes_path(fingerprint, study), strokes_path(fingerprint)) if path.exists()]
    return max(paths, key=lambda path: path.stat().st_mtime_ns, default=None)


def _placed(regions: Regions, slide: Slide, size: tuple[int, int] | None = None) -> Regions:
    return regions.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.header.bounds_xy, size)


def saved_strokes(slide: Slide, study: Study | None = None) -> Regions:
    """Return what has been painted on a slide, which may be nothing."""
    path = latest_strokes_path(slide.fingerprint, study)
    return _placed(read_regions(path) if path else Regions(), slide)


def read_strokes(path: Path, slide: Slide, classes: dict[str, str] | None = None) -> Regions:
    """Read strokes that were drawn in another program, such as QuPath."""
    regions = read_regions(path, classes, slide.path)
    regions.require_mapped()
    if not any(region.kind in _KINDS for region in regions.regions):
        remedy = "Class some areas as Tumor, or as anything that is not tumour, such as Stroma."
        raise RegionsError(path, "has no stroke", remedy)
    return _placed(regions, slide, (slide.width, slide.height))


class Strokes(Drawing):
    """Each change is on disk before it counts, and can be undone."""

    def __init__(self, slide: Slide, study: Study | None = None) -> None:
        regions = saved_strokes(slide, study).after_seeing_heatmap()
        super().__init__(regions, strokes_path(slide.fingerprint, study), (slide.width, slide.height))

    def paint(self, brush: Brush, area: shapely.Geometry) -> None:
        """Add an area in place of whatever was painted there, or erase it."""
        area = areas_of(area & shapely.box(0, 0, *self._extent))
        painted = {kind: self.regions.union(kind) - area for kind in _KINDS}
        if brush != "erase":
            painted[brush] |= area
        self._set([Region(areas_of(geometry), kind) for kind, geometry in painted.items()])
