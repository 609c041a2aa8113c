"""How much tumour an outline holds, how large each lesion is, and how near it comes to the section's edge."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from napari_softmoe.core.geometry import area_mm2
from napari_softmoe.core.words import counted, significant
from napari_softmoe.heatmaps.outline import mask_polygons
from napari_softmoe.heatmaps.section import Edge, outer_edge
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.slides.tissue import Tissue

Point = tuple[float, float]
Line = tuple[Point, Point]
Floats = NDArray[np.float64]
Shapes = NDArray[np.object_]
SIZE_CLASSES = {"isolated tumour cells": 0.2, "a micrometastasis": 2.0, "a macrometastasis": math.inf}
"""A deposit in a lymph node, by the longest diameter in mm that each class goes up to."""
_STEP_UM = 20.0
"""A lesion's outline is searched for its nearest point in steps of this."""
_TOUCHING_UM = 10.0
_MOST_CORNERS = 1000
_SAMPLED = 12


@dataclass(frozen=True)
class Lesion:
    """One connected part of an outline, as far as it lies on tissue. Positions are in level-0 pixels.

    Attributes
    ----------
    diameter, to_edge
        The lines whose lengths are ``diameter_mm`` and ``to_edge_mm``. The second ends on the edge.
    to_edge_mm
        The distance to the section's outer edge, or to the margin if one is marked. None if the tissue is unknown.
    scan_ends
        Whether that line ends where the scan does, so that the true edge may be further away.
    """

    geometry: shapely.MultiPolygon
    area_mm2: float
    diameter_mm: float
    diameter: Line
    to_edge_mm: float | None = None
    to_edge: Line | None = None
    scan_ends: bool = False


def size_class(diameter_mm: float) -> str:
    """Name the class of a deposit of that longest diameter."""
    return next(name for name, most_mm in SIZE_CLASSES.items() if diameter_mm <= most_mm + 1e-9)


def longest_line(shape: shapely.Geometry) -> Line:
    """Return the two points of a shape that are furthest apart."""
    corners = shapely.get_coordinates(shapely.convex_hull(shape))
    corners = corners[:: math.ceil(len(corners) / _MOST_CORNERS)]
    one, other = divmod(int(cdist(corners, corners).argmax()), len(corners))
    return _line(corners[one], corners[other])


def _line(start: Floats, end: Floats) -> Line:
    return (float(start[0]), float(start[1])), (float(end[0]), float(end[1]))


def connected(polygons: Shapes, within_px: float = 0) -> Shapes:
    """Gather polygons that touch, or come that near each other, into multipolygons."""
    if not len(polygons):
        return polygons
    pairs = shapely.STRtree(polygons).query(polygons, "dwithin", within_px)
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(polygons),) * 2)
    groups = connected_components(links, directed=False)[1]
    order = np.argsort(groups, kind="stable")
    return np.asarray(shapely.multipolygons(polygons[order], indices=groups[order]))


def _on_tissue(shape: shapely.MultiPolygon, tissue: Tissue) -> shapely.MultiPolygon:
    """Cut a shape to the tissue. Only the tissue around it is traced, so that many shapes take no quadratic time."""
    corners = np.array(shape.bounds) / tissue.pixel_px
    left, top = np.maximum(corners[:2].astype(int) - 1, 0)
    right, bottom = corners[2:].astype(int) + 2
    around = tissue.mask[top:bottom, left:right]
    if around.size and around.all():
        return shape
    if not around.any():
        return shapely.MultiPolygon()
    return areas_of(shape & mask_polygons(around, tissue.pixel_px, (left, top)))


def _nearest(points: Floats, owners: NDArray[np.intp], edge: Edge) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Return each owner's point that is nearest to an edge, how near it is, and the number of the edge's point."""
    tree = KDTree(edge.xy)
    # A point's distance differs from a neighbour's by no more than the way between them, which rules most points out.
    neighbour = np.arange(len(points)) // _SAMPLED
    about = tree.query(points[::_SAMPLED])[0][neighbour]
    way = np.hypot(*(points - points[neighbour * _SAMPLED]).T)
    at_most = np.full(owners.max() + 1, np.inf)
    np.minimum.at(at_most, owners, about + way)
    left = about - way <= at_most[owners]
    distances, nearest = tree.query(points[left])
    order = np.lexsort((distances, owners[left]))
    best = order[np.unique(owners[left][order], return_index=True)[1]]
    return points[left][best], distances[best], nearest[best]


@dataclass(frozen=True, eq=False)
class Measures:
    """An outline on its slide. Each measure is worked out when it is first asked for.

    Attributes
    ----------
    outline
        What a model or a person has marked as tumour, in level-0 pixels.
    tissue
        Glass counts in no area. If this is None, the outline is taken as it is, and has no share and no edge.
    size
        The slide's width and height.
    """

    outline: shapely.Geometry
    tissue: Tissue | None
    size: tuple[int, int]
    mpp: float

    @staticmethod
    def of_drawing(regions: Regions, tissue: Tissue | None, size: tuple[int, int], mpp: float) -> "Measures":
        """Measure the tumour of placed regions, inside any reviewed area and outside what is ignored."""
        return Measures(areas_of(regions.union("tumor") & regions.reviewed_area(*size)), tissue, size, mpp)

    @cached_property
    def _parts(self) -> tuple[Shapes, Shapes]:
        whole = connected(shapely.get_parts(areas_of(self.outline)))
        cut = whole.copy()
        if self.tissue:
            cut[:] = [_on_tissue(shape, self.tissue) for shape in whole]
        areas_px = shapely.area(cut)
        order = np.argsort(-areas_px.round(3), kind="stable")[: np.count_nonzero(areas_px)]
        return whole[order], cut[order]

    @property
    def outlines(self) -> Shapes:
        """The part of the outline that belongs to each lesion, glass included."""
        return self._parts[0]

    @property
    def shapes(self) -> Shapes:
        """Each lesion, largest first."""
        return self._parts[1]

    @property
    def tumour_mm2(self) -> float:
        return area_mm2(float(shapely.area(self.shapes).sum()), self.mpp)

    @property
    def on_glass_mm2(self) -> float:
        """How much of the outline lies where no tissue was found."""
        return max(0.0, area_mm2(self.outline.area, self.mpp) - self.tumour_mm2)

    @cached_property
    def tissue_mm2(self) -> float | None:
        if self.tissue is None:
            return None
        mask = self.tissue.mask
        # The mask's last row and column may reach beyond the slide.
        last_column, last_row = np.clip(np.divide(self.size, self.tissue.pixel_px) - mask.shape[::-1] + 1, 0, 1)
        by_row = np.count_nonzero(mask[:, :-1], axis=1) + last_column * mask[:, -1]
        return area_mm2(float(by_row[:-1].sum() + last_row * by_row[-1]) * self.tissue.pixel_px**2, self.mpp)

    @property
    def tumour_share(self) -> float | None:
        return min(1.0, self.tumour_mm2 / self.tissue_mm2) if self.tissue_mm2 else None

    @property
    def largest_mm(self) -> float:
        """The longest diameter of the lesion with the largest area; 0 if there is none."""
        return self._mm(longest_line(self.shapes[0])) if len(self.shapes) else 0.0

    @property
    def extent(self) -> str:
        """Say what the outline holds, as in "3 areas, 0.06 mm² in all"; nothing if it is empty."""
        count = len(self.shapes)
        if not count:
            return f"{significant(self.on_glass_mm2, 2)} mm² of glass" if self.on_glass_mm2 else ""
        size = f"{significant(self.tumour_mm2, 2)} mm²"
        return f"1 area of {size}" if count == 1 else f"{counted(count, 'area')}, {size} in all"

    @cached_property
    def edge(self) -> Edge | None:
        return outer_edge(self.tissue, self.size, self.mpp) if self.tissue else None

    def _mm(self, line: Line) -> float:
        return math.dist(*line) * self.mpp / 1000

    @cached_property
    def _sized(self) -> list[Lesion]:
        lines = map(longest_line, self.shapes)
        return [
            Lesion(shape, area_mm2(shape.area, self.mpp), self._mm(line), line)
            for shape, line in zip(self.shapes, lines, strict=True)
        ]

    def lesions(self, edge: Edge | None = None) -> list[Lesion]:
        """Return the lesions, largest first, with their distances to a part of the edge, or to all of it."""
        edge = (edge or self.edge) if self._sized else None
        if edge is None or self.tissue is None or not len(edge.xy):
            return self._sized
        polygons, owners = shapely.get_parts(self.shapes, return_index=True)
        rings = shapely.segmentize(shapely.get_exterior_ring(polygons), _STEP_UM / self.mpp)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        points, distances, nearest = _nearest(points, owners[ring], edge)
        found = []
        for at, lesion in enumerate(self._sized):
            line = _line(points[at], edge.xy[nearest[at]])
            touches = distances[at] < max(self.tissue.pixel_px, _TOUCHING_UM / self.mpp)
            ends = bool(edge.ends_scan[nearest[at]])
            found.append(replace(lesion, to_edge_mm=0.0 if touches else self._mm(line), to_edge=line, scan_ends=ends))
        return found
