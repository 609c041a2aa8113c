"""``measure``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import shapely

from napari_softmoe.annotation.drawings import placed_on
from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.measures import Measures
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.slides.address import list_scenes
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.slides.tissue import find_tissue
from napari_softmoe.workflows.calling import PathLike

_GIVE_SLIDE = "Give its slide with --slide."


def _opened(slide: Slide | PathLike, fingerprint: str, mpp: float | None) -> Slide:
    """Open a slide; of a file with several scenes, the one with that fingerprint."""
    first, *others = [slide.address] if isinstance(slide, Slide) else list_scenes(slide)
    return open_slide(next((scene for scene in others if scene.fingerprint() == fingerprint), first), mpp)


def _of_heatmap(heatmap: Heatmap, slide: Slide | PathLike | None, mpp: float | None) -> Findings:
    info = heatmap.info
    if mpp is not None and abs(mpp / info.mpp - 1) > 1e-3:
        cause = f"was made at {info.mpp:.4g} µm per pixel, not {mpp:g}"
        raise UsageError(f"The heatmap of {info.slide}", cause, "Score the slide again at the right resolution.")
    if slide is not None:
        with _opened(slide, info.fingerprint, info.mpp) as opened:
            heatmap.check_slide(opened.fingerprint, opened.path)
            return Findings.of(heatmap, opened)
    if heatmap.tissue is None:
        raise UsageError(f"The heatmap of {info.slide}", "does not record where the tissue is", _GIVE_SLIDE)
    return Findings.of(heatmap)


def _of_drawing(regions: Regions, slide: Slide) -> Findings:
    regions.require_mapped()
    mpp = slide.require_mpp()
    size = slide.width, slide.height
    placed = placed_on(regions, slide)
    measures = Measures.of_drawing(placed, find_tissue(slide, mpp), size, mpp)
    return Findings(measures, drawn=True, doubts=tuple(placed.warnings(size)))


def _painted(margin: Regions) -> shapely.Geometry:
    if not margin.regions:
        raise UsageError(margin.source, "has no area", "Mark the margin with a brush or a polygon over the edge.")
    return margin.union()


def measure_tumour(
    outline: Heatmap | Regions | PathLike,
    slide: Slide | PathLike | None = None,
    *,
    margin: PathLike | None = None,
    node: bool = False,
    mpp: float | None = None,
    classes: Mapping[str, str] | None = None,
    listener: Listener = PYTHON,
) -> dict[str, Any]:
    """Return the tissue's area, the tumour's, and each lesion's size and distance to the section's edge.

    Parameters
    ----------
    outline
        A heatmap, or drawn regions; or the path of either.
    slide
        Needed for regions, and for a heatmap that does not record its tissue.
    margin
        A region file whose areas cover the part of the edge that is the margin. Distances are then to that part.
    node
        Also give ``node_class``: the size class that the longest lesion would have in a lymph node.
    mpp, classes
        For regions: the slide's resolution, and what the file's classes mean.
    """
    slide_path = slide.path if isinstance(slide, Slide) else Path(slide) if slide else None
    if not isinstance(outline, Heatmap | Regions):
        is_file = Path(outline).is_file()
        outline = read_regions(outline, dict(classes or {}), slide_path) if is_file else open_heatmap(outline)
    marked = None if margin is None else read_regions(margin, slide=slide_path)
    if isinstance(outline, Heatmap):
        info = outline.info
        findings = _of_heatmap(outline, slide, mpp)
        about = {"slide": info.slide, "model": info.title, "cutoff": outline.cutoff}
        place = info.slide, info.fingerprint, info.mpp, info.bounds_xy
    elif slide is None:
        raise UsageError(outline.source, "cannot be measured without the tissue under it", _GIVE_SLIDE)
    else:
        own_mpp = slide.mpp if isinstance(slide, Slide) else None
        with _opened(slide, outline.info.fingerprint, mpp or own_mpp or outline.info.mpp) as opened:
            findings = _of_drawing(outline, opened)
            about = {"slide": opened.id, "model": None, "cutoff": None}
            place = opened.id, opened.fingerprint, opened.require_mpp(), opened.bounds_xy
    if marked is not None:
        findings = findings.to_margin(_painted(marked.on_slide(*place, findings.measures.size)))
    listener.warn(*findings.cautions)
    told = {"summary": findings.paragraph(node=node), "warnings": findings.cautions, "notice": RESEARCH_USE}
    return about | findings.figures() | ({"node_class": findings.node_class} if node else {}) | told
