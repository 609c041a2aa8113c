"""The corners by which a finished outline is dragged.

A freehand line has hundreds of points, and moving one would only make a spike. So a few are offered, and the line
between two of those follows like a rubber band.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.regions.regions import repaired


@dataclass(frozen=True)
class Corners:
    """A polygon's rings, outermost first, and for each the numbers of the points that can be dragged."""

    rings: list[NDArray[np.float64]]
    handles: list[NDArray[np.intp]]

    @staticmethod
    def of(polygon: shapely.Polygon, tolerance_px: float) -> "Corners":
        """Offer the points that the shape needs, to within a tolerance."""
        rings = []
        handles = []
        for ring in shapely.get_rings(polygon):
            points = shapely.get_coordinates(ring)[:-1]
            kept = shapely.get_coordinates(shapely.simplify(ring, tolerance_px))
            rings.append(points)
            handles.append(np.flatnonzero(np.isin(points @ [1, 1j], kept @ [1, 1j])))
        return Corners(rings, handles)

    @property
    def xy(self) -> NDArray[np.float64]:
        return np.vstack([points[own] for points, own in zip(self.rings, self.handles, strict=True)])

    def moved(self, corner: int, to: tuple[float, float]) -> list[NDArray[np.float64]]:
        """Return the rings with one of `xy` at another place."""
        rings = []
        for points, own in zip(self.rings, self.handles, strict=True):
            along = np.r_[0, np.hypot(*np.diff(points, axis=0, append=points[:1]).T).cumsum()]
            pull = np.interp(along[:-1], along[own], np.arange(len(own)) == corner, period=along[-1])
            step = np.subtract(to, points[own[corner]]) if 0 <= corner < len(own) else 0
            rings.append(points + pull[:, None] * step)
            corner -= len(own)
        return rings

    def area(self, corner: int, to: tuple[float, float]) -> shapely.MultiPolygon:
        outline, *holes = self.moved(corner, to)
        return repaired(outline, holes)
