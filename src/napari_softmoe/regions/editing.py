"""One slide's drawing, with undo and redo. A change counts only once it is on disk."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import shapely
from numpy.typing import ArrayLike

from napari_softmoe.errors import RegionsError
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import DrawingStatus, Region, Regions, TangleError, areas_of, repaired

Tool = Literal["tumor", "cut_out", "ignore", "reviewed", "erase"]


def with_status(regions: Regions, status: DrawingStatus) -> Regions:
    """Mark regions as a draft, as done, or as a slide without tumour, unless what is drawn contradicts that."""
    drawn = any(region.kind == "tumor" for region in regions.regions)
    if status == "done" and not drawn:
        raise RegionsError("This slide", "has no tumour drawn on it", "Draw it, or choose 'No tumour'.")
    if status == "no_tumor" and drawn:
        raise RegionsError("This slide", "has tumour drawn on it", "Erase it, or choose 'Done'.")
    return replace(regions, info=regions.info.model_copy(update={"status": status}))


class Drawing:
    """The regions in one file. Any change makes a finished drawing a draft again."""

    def __init__(self, regions: Regions, path: Path, extent: tuple[int, int]) -> None:
        self.regions, self.path, self._slide = regions, path, shapely.box(0, 0, *extent)
        self.past: list[Regions] = []
        self.future: list[Regions] = []

    def _become(self, regions: Regions) -> None:
        if self.regions.info.heatmap_seen:  # which cannot be undone
            regions = regions.after_seeing_heatmap()
        write_regions(regions, self.path)
        self.regions = regions

    def _change(self, regions: Regions) -> None:
        before = self.regions
        self._become(regions)
        self.past.append(before)
        self.future.clear()

    def _set(self, regions: list[Region]) -> None:
        kept = tuple(region for region in regions if not region.geometry.is_empty)
        if kept != self.regions.regions:
            self._change(with_status(replace(self.regions, regions=kept), "draft"))

    def stroke(self, tool: Tool, outline: ArrayLike) -> None:
        """Add the area inside an outline, cut it out of the tumour, or erase it from everything."""
        try:
            area, old = areas_of(repaired(outline) & self._slide), self.regions.regions
        except TangleError as error:
            raise RegionsError("This stroke", str(error), "Draw once around the area.") from error
        if tool == "cut_out" or tool == "erase":
            hit = [(tool == "erase" or r.kind == "tumor") and r.geometry.intersects(area) for r in old]
            self._set(
                [replace(r, geometry=areas_of(r.geometry - area)) if h else r for r, h in zip(old, hit, strict=True)]
            )
        else:
            self._set([*old, Region(area, tool)])

    def add(self, imported: Regions) -> None:
        """Add regions that were drawn elsewhere on this slide."""
        imported.require_mapped()
        info = self.regions.info
        placed = imported.on_slide(info.slide, info.fingerprint, info.mpp, info.bounds_xy)
        self._set([*self.regions.regions, *(region for region in placed.regions if region.kind != "other")])
        if placed.info.heatmap_seen:
            self.saw_heatmap()

    def finish(self, status: DrawingStatus) -> None:
        self._change(with_status(self.regions, status))

    def saw_heatmap(self) -> None:
        self._become(self.regions.after_seeing_heatmap())

    def _travel(self, source: list[Regions], other: list[Regions]) -> None:
        if source:
            before = self.regions
            self._become(source[-1])
            source.pop()
            other.append(before)

    def undo(self) -> None:
        self._travel(self.past, self.future)

    def redo(self) -> None:
        self._travel(self.future, self.past)
