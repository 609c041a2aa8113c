"""One slide's drawing, with undo and redo. A change counts only once it is on disk."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_softmoe.core.errors import RegionsError
from napari_softmoe.core.geometry import area_mm2
from napari_softmoe.core.storage import file_digest, locked
from napari_softmoe.core.words import significant
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import MAX_TANGLE, DrawingStatus, Kind, Region, Regions, areas_of

Ink = Literal["tumor", "cut_out", "ignore", "reviewed", "erase"]
"""What an area does to a drawing: add to a class, come out of the tumour, or come out of everything."""
_SLIVER = 1e-3
"""The share of the tumour that may stick out of a reviewed area unremarked, as along an edge drawn twice."""
_WAIT_S = 10
_CHANGED = "has been changed in another window"


def enclosed(line: ArrayLike) -> shapely.MultiPolygon:
    """Return all that a line of (x, y) encloses once it is closed, however often it laps or crosses itself."""
    xy = np.asarray(line, dtype=np.float64)
    if len(xy) < 3:
        return shapely.MultiPolygon()
    ring = shapely.LineString(np.vstack([xy, xy[:1]]))
    if ring.length > MAX_TANGLE * np.hypot(*np.ptp(xy, axis=0)):
        cause = f"is over {MAX_TANGLE} times as long as it is wide, the limit"
        raise RegionsError("This stroke", cause, "Draw once around the area.")
    pieces = shapely.get_parts(shapely.union_all(ring))
    faces = shapely.get_parts(shapely.polygonize(pieces))
    return areas_of(shapely.union_all(faces))


def swept(line: ArrayLike, radius_px: float) -> shapely.MultiPolygon:
    """Return what a round brush covers along a line of (x, y), which may be one point."""
    xy = np.asarray(line, dtype=np.float64)
    path = shapely.LineString(xy) if len(xy) > 1 else shapely.Point(xy[0])
    return areas_of(path.simplify(radius_px / 50).buffer(radius_px))


def is_all_ignored(regions: Regions) -> bool:
    """Tell whether there is tumour, and all of it lies where nothing counts."""
    ignored = _united(regions, "ignore")
    if ignored.is_empty:
        return False
    tumour = _united(regions, "tumor")
    return bool(not tumour.is_empty and (tumour - ignored).area <= _SLIVER * tumour.area)


def with_status(regions: Regions, status: DrawingStatus) -> Regions:
    """Mark regions as a draft, as done, or as a slide without tumour, unless what is drawn contradicts that."""
    drawn = any(region.kind == "tumor" for region in regions.regions)
    if status == "done" and not drawn:
        raise RegionsError("This slide", "has no tumour drawn on it", "Draw it, or choose 'No tumour'.")
    if status == "no_tumor" and drawn:
        raise RegionsError("This slide", "has tumour drawn on it", "Delete it before you choose No tumour.")
    if status == "done" and is_all_ignored(regions):
        remedy = "Erase the Ignore over it, or delete the tumour and choose No tumour."
        raise RegionsError("All the tumour", "lies under Ignore, so none of it would count", remedy)
    return replace(regions, info=regions.info.model_copy(update={"status": status}))


def _united(regions: Regions, kind: Kind) -> shapely.Geometry:
    # Most regions touch no other, and this union is then many times quicker than the general one.
    return shapely.disjoint_subset_union_all([one.geometry for one in regions.regions if one.kind == kind])


def _area_words(area_px: float, mpp: float | None) -> str:
    if not mpp:
        return f"{area_px:,.0f} pixels"
    return f"{significant(area_mm2(area_px, mpp))}\N{NO-BREAK SPACE}mm²"


def unreviewed_warning(regions: Regions) -> str:
    """Say how much tumour lies outside the reviewed areas, where it counts in no figure; nothing if none does."""
    reviewed = _united(regions, "reviewed")
    if reviewed.is_empty:
        return ""
    shapely.prepare(reviewed)
    tumour = [region.geometry for region in regions.regions if region.kind == "tumor"]
    outside = sum((one - reviewed).area for one in tumour if not reviewed.covers(one))
    if outside <= _SLIVER * sum(one.area for one in tumour):
        return ""
    return (
        f"{_area_words(outside, regions.info.mpp)} of tumour is outside the Reviewed area, and counts in no figure. "
        "Widen that area, or delete it if you checked the whole slide."
    )


@dataclass(frozen=True)
class Piece:
    """One connected part of a region: what a click picks."""

    region: Region
    polygon: shapely.Polygon


def _joined(regions: Iterable[Region], new: Region) -> list[Region]:
    """Add a region, as one with those of its class that it overlaps."""
    apart = []
    overlapped = []
    for region in regions:
        meets = region.kind == new.kind and new.geometry.intersects(region.geometry)
        if meets and not new.geometry.touches(region.geometry):
            overlapped.append(region)
        else:
            apart.append(region)
    union = areas_of(shapely.union_all([region.geometry for region in (*overlapped, new)]))
    return [*apart, replace(new, geometry=union)]


def _cut(regions: Iterable[Region], area: shapely.Geometry, kind: Kind | None) -> list[Region]:
    """Take an area out of the regions of one class, or of all."""
    return [
        replace(region, geometry=areas_of(region.geometry - area))
        if kind in (None, region.kind) and area.intersects(region.geometry)
        else region
        for region in regions
    ]


def _marked_like(regions: Regions, other: Regions) -> Regions:
    """Pass on that a heatmap was seen, or that a model helped."""
    if other.info.model_assisted:
        return regions.after_model_assistance()
    return regions.after_seeing_heatmap() if other.info.heatmap_seen else regions


def _revision(path: Path) -> str | None:
    """File times can be two seconds apart at the least, so the content says whether a file has changed."""
    return file_digest(path) if path.exists() else None


class DrawnSlide(Protocol):
    """What a drawing needs to know of its slide."""

    width: int
    height: int

    @property
    def id(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def mpp(self) -> float | None: ...

    @property
    def bounds_xy(self) -> tuple[int, int]: ...


def changed_at(path: Path) -> int | None:
    """Return when a file was last written, or None if it never was."""
    return path.stat().st_mtime_ns if path.exists() else None


class Drawing:
    """The regions in one file. Any change makes a finished drawing a draft again.

    A change is made to what the file holds at that moment, so it never undoes another window's or person's work.
    """

    def __init__(self, slide: DrawnSlide, path: Path) -> None:
        self.path = path
        self.past: list[Regions] = []
        self.future: list[Regions] = []
        self._extent = slide.width, slide.height
        self.regions = Regions().on_slide(slide.id, slide.fingerprint, slide.mpp, slide.bounds_xy)
        self._revision: str | None = None
        self.catch_up()

    @property
    def status(self) -> DrawingStatus | None:
        """None until something has been saved."""
        return self.regions.info.status if self._revision else None

    def catch_up(self) -> bool:
        """Read the file if someone else has written it, and tell whether so. Undoing would then lose their work."""
        revision = _revision(self.path)
        if revision in (None, self._revision):
            return False
        info = self.regions.info
        stored = read_regions(self.path).on_slide(info.slide, info.fingerprint, info.mpp, info.bounds_xy)
        self.regions = _marked_like(stored, self.regions)
        self._revision = revision
        self.past.clear()
        self.future.clear()
        return True

    @contextmanager
    def _writing(self) -> Iterator[bool]:
        with locked(self.path, wait_s=_WAIT_S):
            yield self.catch_up()

    def tumour_area(self) -> str:
        """Say how much tumour is drawn."""
        return _area_words(_united(self.regions, "tumor").area, self.regions.info.mpp)

    def _save(self, regions: Regions) -> None:
        regions = _marked_like(regions, self.regions)  # which cannot be undone
        write_regions(regions, self.path)
        self._revision = _revision(self.path)
        self.regions = regions

    def _change(self, regions: Regions) -> None:
        before = self.regions
        self._save(regions)
        self.past.append(before)
        self.future.clear()

    def _edit(self, change: Callable[[Regions], Iterable[Region]]) -> None:
        with self._writing():
            kept = tuple(region for region in change(self.regions) if not region.geometry.is_empty)
            if kept != self.regions.regions:
                self._change(with_status(replace(self.regions, regions=kept), "draft"))

    def apply(self, ink: Ink, area: shapely.Geometry, *, erasing: bool = False) -> None:
        """Take an area from any tool. With ``erasing``, it comes out of the ink's own class and no other."""
        area = areas_of(area & shapely.box(0, 0, *self._extent))
        if area.is_empty:
            return
        shapely.prepare(area)
        if ink == "erase":
            self._edit(lambda drawn: _cut(drawn.regions, area, None))
        elif ink == "cut_out":
            self._edit(lambda drawn: _cut(drawn.regions, area, "tumor"))
        elif erasing:
            self._edit(lambda drawn: _cut(drawn.regions, area, ink))
        else:
            self._edit(lambda drawn: _joined(drawn.regions, Region(area, ink)))

    def stroke(self, ink: Ink, outline: ArrayLike) -> None:
        """Apply all that a line encloses."""
        self.apply(ink, enclosed(outline))

    def piece_at(self, x: float, y: float, kind: Kind | None = None) -> Piece | None:
        """Return the smallest piece at a slide position, so that tumour inside a reviewed area can be picked."""
        pieces = [
            Piece(region, polygon)
            for region in self.regions.regions
            for polygon in region.geometry.geoms
            if kind in (None, region.kind) and shapely.intersects_xy(polygon, x, y)
        ]
        return min(pieces, key=lambda piece: piece.polygon.area, default=None)

    def _without(self, piece: Piece) -> list[Region]:
        if not any(one is piece.region for one in self.regions.regions):
            raise RegionsError(self.path, _CHANGED, "Select the region again.")
        rest = shapely.MultiPolygon([part for part in piece.region.geometry.geoms if part != piece.polygon])
        return [replace(one, geometry=rest) if one is piece.region else one for one in self.regions.regions]

    def delete(self, piece: Piece) -> None:
        self._edit(lambda _: self._without(piece))

    def reclassify(self, piece: Piece, kind: Kind) -> None:
        if kind != piece.region.kind:
            self._edit(lambda _: _joined(self._without(piece), Region(areas_of(piece.polygon), kind)))

    def reshape(self, piece: Piece, area: shapely.Geometry) -> None:
        """Give a piece another shape, as one step."""
        new = replace(piece.region, geometry=areas_of(area & shapely.box(0, 0, *self._extent)))
        self._edit(lambda _: _joined(self._without(piece), new))

    def add(self, imported: Regions) -> None:
        """Add regions that were drawn elsewhere on this slide."""
        imported.require_mapped()
        info = self.regions.info
        placed = imported.on_slide(info.slide, info.fingerprint, info.mpp, info.bounds_xy, self._extent)
        with self._writing():
            joined = replace(self.regions, regions=(*self.regions.regions, *placed.regions))
            if placed.regions:
                self._change(with_status(_marked_like(joined, placed), "draft"))

    def finish(self, status: DrawingStatus) -> None:
        with self._writing() as changed:
            if changed:
                raise RegionsError(self.path, _CHANGED, "Look at it as it is now, and then mark it again.")
            self._change(with_status(self.regions, status))

    def saw_heatmap(self) -> None:
        with self._writing():
            self._save(self.regions.after_seeing_heatmap())

    def _restore(self, source: list[Regions], other: list[Regions]) -> None:
        with self._writing() as changed:
            if changed:
                raise RegionsError(self.path, _CHANGED, "Undoing would lose that work, so use the eraser.")
            if source:
                before = self.regions
                self._save(source[-1])
                source.pop()
                other.append(before)

    def undo(self) -> None:
        self._restore(self.past, self.future)

    def redo(self) -> None:
        self._restore(self.future, self.past)
