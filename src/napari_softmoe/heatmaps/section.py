"""The outer edge of a section: where its tissue meets open glass. Holes, lumens and tears are no part of it."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from napari_softmoe.core.geometry import enlarged, highest_in_squares
from napari_softmoe.slides.tissue import Tissue

Mask = NDArray[np.bool_]
TEAR_UM = 300.0
"""A gap that is narrower than this is a tear in one section, and not the space between two."""
_DEBRIS_UM2 = 200.0**2
"""A smaller fragment closes no gap, or a speck beside the section would push its edge outwards."""
_COARSE_UM = 24.0


@dataclass(frozen=True)
class Edge:
    """Points along an edge, about a pixel of the tissue mask apart.

    Attributes
    ----------
    xy
        In level-0 pixels.
    ends_scan
        For each point, whether the scan ends there. The section may then go on.
    """

    xy: NDArray[np.float64]
    ends_scan: Mask

    def within(self, area: shapely.Geometry) -> "Edge":
        """Return the part of the edge that an area covers."""
        shapely.prepare(area)
        covered = shapely.intersects_xy(area, *self.xy.T)
        return Edge(self.xy[covered], self.ends_scan[covered])


def _open_glass(tissue: Mask, pixel_um: float) -> Mask:
    """Return the glass that a disc as wide as a tear reaches from outside, and one pixel beyond that."""
    radius = TEAR_UM / 2 / pixel_um
    border = math.ceil(radius) + 2
    fragments, _ = ndimage.label(tissue)
    large = np.bincount(fragments.ravel()) >= _DEBRIS_UM2 / pixel_um**2
    solid = np.pad(tissue & large[fragments], border)
    if not solid.any():
        return np.ones_like(tissue)
    centres, _ = ndimage.label(ndimage.distance_transform_edt(~solid) > radius)
    reached = ndimage.distance_transform_edt(centres != centres[0, 0]) <= radius + 1
    return np.asarray(reached[border:-border, border:-border])


def outer_edge(tissue: Tissue, size: tuple[int, int], mpp: float) -> Edge:
    """Find the outer edge of all the tissue on a slide of that width and height."""
    mask = tissue.mask
    pixel_um = tissue.pixel_px * mpp
    # Which glass is outside is decided coarsely, for speed. Where it meets the tissue is read from the mask itself.
    factor = max(1, round(_COARSE_UM / pixel_um))
    reached = enlarged(_open_glass(highest_in_squares(mask, factor), factor * pixel_um), factor)
    rows, columns = mask.shape
    # The sides of pixels that have tissue on one side, and the outside on the other.
    sides = np.pad(np.where(mask, np.uint8(1), 2 * reached[:rows, :columns].view(np.uint8)), 1, constant_values=2)
    across = np.argwhere(sides[1:-1, 1:] + sides[1:-1, :-1] == 3)[:, ::-1] + np.array([0, 0.5])
    down = np.argwhere(sides[1:, 1:-1] + sides[:-1, 1:-1] == 3)[:, ::-1] + np.array([0.5, 0])
    corners = np.vstack([across, down])
    ends_scan = ((corners == 0) | (corners == [columns, rows])).any(axis=1)
    return Edge(np.minimum(corners * tissue.pixel_px, size), ends_scan)
