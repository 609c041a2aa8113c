"""The wand: from a click, the connected tissue that looks alike.

It sees only the slide's colours, at the magnification on screen. No model has a say, so what is drawn with it is
still blind truth.
"""

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage
from skimage.color import rgb2lab

from napari_softmoe.core.geometry import Box
from napari_softmoe.regions.regions import areas_of
from napari_softmoe.slides.slide import Slide

TOLERANCE = 10.0
"""The colour difference, in CIELAB units, up to which tissue counts as alike."""
_SIDE_PX = 480
"""The view is looked at with this many pixels along its longer side, whatever the magnification."""
_BLUR_PX = 2.5
_RIM_PX = 3
_RIM_BLUR_PX = 0.8
_RIM_TOLERANCE = 1.5
_MIN_HOLE_PX = 150
REACH_UM = 300.0
"""One click takes nothing further away than this: at most 0.28 mm²."""


def _picture(slide: Slide, view: Box) -> Image.Image:
    downsample = max(1.0, max(view.width, view.height) / _SIDE_PX)
    level = slide.level_for(1.5 * downsample)  # the blur would take away what a finer level adds
    own = slide.downsamples[level]
    pixels = slide.read_for_display(level, Box(*(round(edge / own) for edge in view)))
    size = max(2, round(view.width / downsample)), max(2, round(view.height / downsample))
    return Image.fromarray(pixels).resize(size, Image.Resampling.BOX)


def _colours(picture: Image.Image, blur_px: float) -> NDArray[np.float32]:
    """Return CIELAB, in which a distance is about the difference that an eye sees."""
    return np.asarray(rgb2lab(np.asarray(picture.filter(ImageFilter.GaussianBlur(blur_px)), np.float32) / 255))


def _alike(picture: Image.Image, row: int, column: int, tolerance: float) -> NDArray[np.bool_]:
    """Return the pixels that are connected to one by similar colour. Blurring lets nuclei count as a density."""
    blurred = _colours(picture, _BLUR_PX)
    clicked = blurred[row, column]
    similar = np.linalg.norm(blurred - clicked, axis=-1) <= tolerance
    # Without thin bridges, the wand does not leak along a fibre into the next structure.
    solid = ndimage.binary_opening(similar, np.ones((3, 3)))
    parts, _ = ndimage.label(solid if solid[row, column] else similar)
    grown = parts == parts[row, column]
    # The blur has mixed the rim with what lies beyond it. A sharper look takes that back.
    rim = np.linalg.norm(_colours(picture, _RIM_BLUR_PX) - clicked, axis=-1) <= _RIM_TOLERANCE * tolerance
    grown = ndimage.binary_dilation(grown, iterations=_RIM_PX, mask=rim)
    holes, _ = ndimage.label(ndimage.binary_fill_holes(grown) & ~grown)
    small = np.bincount(holes.ravel()) < _MIN_HOLE_PX
    return np.asarray(grown | (small[holes] & (holes > 0)))


def _outline(mask: NDArray[np.bool_]) -> shapely.MultiPolygon:
    """Return a mask's outline, in its own pixels."""
    padded = np.pad(mask, 1).astype(np.float64)
    generator = contourpy.contour_generator(z=padded, fill_type=contourpy.FillType.OuterOffset)
    polygons = []
    for points, offsets in zip(*generator.filled(0.5, 2), strict=True):
        # The padding adds one to each coordinate, and a pixel's centre lies half a pixel from its corner.
        shell, *holes = np.split(np.asarray(points) - 0.5, np.asarray(offsets)[1:-1])
        polygons.append(shapely.Polygon(shell, holes).simplify(0.6))
    return areas_of(shapely.make_valid(shapely.MultiPolygon(polygons)))


def grow(slide: Slide, x: float, y: float, view: Box, tolerance: float = TOLERANCE) -> shapely.MultiPolygon:
    """Return the tissue like that at a slide position. It stops at the edge of ``view``: nothing is drawn unseen."""
    reach_px = REACH_UM / slide.mpp if slide.mpp else min(view.width, view.height) / 4
    around = Box(round(x), round(y), round(x), round(y)).grown(round(4 * reach_px))
    view = view.clip(slide.pyramid[0].box).clip(around)
    if not (view.left <= x < view.right and view.top <= y < view.bottom):
        return shapely.MultiPolygon()
    picture = _picture(slide, view)
    pixel_px = np.array([view.width / picture.width, view.height / picture.height])
    corner = np.array([view.left, view.top])
    column, row = ((np.array([x, y]) - corner) / pixel_px).astype(int).tolist()
    outline = _outline(_alike(picture, row, column, tolerance))
    clicked = shapely.Point(x, y)
    near = areas_of(shapely.transform(outline, lambda xy: xy * pixel_px + corner) & clicked.buffer(reach_px))
    return areas_of(min(near.geoms, key=clicked.distance, default=near))
