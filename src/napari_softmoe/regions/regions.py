"""Areas that someone drew on a slide, in slide coordinates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveFloat

from napari_softmoe.core.errors import Need, RegionsError
from napari_softmoe.core.storage import RESEARCH_USE, Record
from napari_softmoe.regions.meanings import likely_meaning, not_tumor_class

Kind = Literal["tumor", "ignore", "reviewed", "other", "unmapped"]
CLASS_NAMES: dict[Kind, str] = {"tumor": "Tumor", "ignore": "Ignore*", "reviewed": "Reviewed"}
COLOURS: dict[Kind, tuple[int, int, int]] = {
    "tumor": (200, 0, 0),
    "ignore": (110, 110, 110),
    "reviewed": (0, 110, 230),
    "other": (230, 160, 0),
    "unmapped": (230, 160, 0),
}
DrawingStatus = Literal["draft", "done", "no_tumor"]
MAX_TANGLE = 200
"""An outline that crosses itself may be this many times as long as it is wide. Repair is quadratic in that."""
_SHAPE_TOLERANCE = 0.005
_CLOSED_GAP = 0.1
"""An open line is an outline if the gap between its ends is at most this share of its length."""


class TangleError(ValueError):
    """An outline is a scribble, not a boundary."""


class RegionsInfo(Record):
    """What our own files say beside their regions."""

    format_version: int = 2
    notice: str = RESEARCH_USE
    slide: str = ""
    fingerprint: str = ""
    mpp: PositiveFloat | None = None
    bounds_xy: tuple[int, int] = (0, 0)
    """What was taken off the file's coordinates to make them QuPath's."""
    status: DrawingStatus = "draft"
    heatmap_seen: bool = False
    model_assisted: bool = False
    """Whether the drawing began as a model's outline."""


@dataclass(frozen=True)
class Region:
    """One area. ``name`` is its class as its file spelt it."""

    geometry: shapely.MultiPolygon
    kind: Kind = "tumor"
    name: str = ""

    @property
    def class_name(self) -> str:
        """The class under which it is saved, and which reads back as the same kind."""
        return not_tumor_class(self.name) if self.kind == "other" else CLASS_NAMES.get(self.kind, self.name)


@dataclass(frozen=True)
class Regions:
    """The regions of one slide.

    Attributes
    ----------
    regions
        Each has a shapely ``geometry`` in level-0 pixels, and a ``kind``: ``tumor``, ``ignore``, ``reviewed``,
        ``other`` (not tumour), or ``unmapped`` for a class whose meaning has not been given.
    skipped
        How many points, lines and other objects without an area the file held.
    """

    regions: tuple[Region, ...] = ()
    info: RegionsInfo = field(default_factory=RegionsInfo)
    skipped: int = 0
    from_qupath: bool = False
    """Whether the coordinates still count from the corner of the scanned area, as QuPath's do."""
    source: str = field(default="The regions", compare=False)
    image_size: tuple[int, int] | None = None
    """The size of the mask or scan whose pixels the coordinates count, until they are scaled to a slide."""
    on_glass: bool = False
    """Whether the coordinates are still NDPA's micrometres from the centre of the glass."""

    def __len__(self) -> int:
        return len(self.regions)

    def union(self, *kinds: Kind) -> shapely.MultiPolygon:
        """Return the area that the regions of those kinds cover; by default, of all."""
        areas = [region.geometry for region in self.regions if not kinds or region.kind in kinds]
        return areas_of(areas[0] if len(areas) == 1 and areas[0].is_valid else shapely.union_all(areas))

    def reviewed_area(self, width: int, height: int) -> shapely.MultiPolygon:
        """Return the part of a slide that the drawing speaks for."""
        area = shapely.box(0, 0, width, height)
        reviewed = self.union("reviewed")
        if not reviewed.is_empty:
            area = areas_of(area & reviewed)
        return areas_of(area - self.union("ignore"))

    @property
    def area_px(self) -> float:
        return float(self.union().area)

    @property
    def unmapped(self) -> list[str]:
        return sorted({region.name for region in self.regions if region.kind == "unmapped"})

    def require_mapped(self) -> None:
        """Refuse to guess whether a class is tumour."""
        names = self.unmapped
        if not names:
            return
        cause = f"has classes that may or may not be tumour: {', '.join(names[:8])}"
        if not any(region.kind == "tumor" for region in self.regions):
            cause = f"has nothing that is marked as tumour, and {cause.removeprefix('has ')}"
        example = f"{names[0]}={likely_meaning(names[0])}"
        remedy = f'Say what they are, as in --classes "{example}": tumor, other, ignore, reviewed, cut_out or skip.'
        raise RegionsError(self.source, cause, remedy, Need.REGION_CLASSES)

    def require_pixels(self) -> None:
        """Refuse to use NDPA's coordinates as if they were pixels."""
        if self.on_glass:
            cause = "counts from the centre of the glass, so only its NDPI file can place it"
            raise RegionsError(self.source, cause, "Keep NAME.ndpi.ndpa beside NAME.ndpi, or give the slide.")

    def after_seeing_heatmap(self) -> "Regions":
        return replace(self, info=self.info.model_copy(update={"heatmap_seen": True}))

    def after_model_assistance(self) -> "Regions":
        return replace(self, info=self.info.model_copy(update={"heatmap_seen": True, "model_assisted": True}))

    def transformed(self, move: Callable[[NDArray[np.float64]], NDArray[np.float64]]) -> "Regions":
        """Apply a function to every (x, y)."""
        return replace(self, regions=tuple(replace(r, geometry=_moved(r.geometry, move)) for r in self.regions))

    def off_slide(self, size: tuple[int, int]) -> list[Region]:
        """Return the placed regions that lie wholly outside a slide of that width and height."""
        slide = shapely.box(0, 0, *size)
        return [r for r in self.regions if not slide.intersects(r.geometry) or slide.touches(r.geometry)]

    def warnings(self, size: tuple[int, int]) -> list[str]:
        """Return doubts about placed regions that do not stop the work."""
        off = len(self.off_slide(size))
        if not off:
            return []
        return [f"{self.source}: {off} of its {len(self)} regions lie wholly outside the slide. Check that it belongs."]

    def _require_on_slide(self, name: str, size: tuple[int, int]) -> None:
        off = self.off_slide(size)
        tumour = sum(region.kind == "tumor" for region in self.regions)
        all_tumour_off = 0 < tumour == sum(region.kind == "tumor" for region in off)
        if all_tumour_off or 0 < len(off) == len(self):
            cause = f"has its regions wholly outside the slide '{name}', which is {size[0]} x {size[1]} px"
            raise RegionsError(self.source, cause, "Use that slide's own file, with coordinates at full resolution.")

    def on_slide(
        self,
        name: str,
        fingerprint: str,
        mpp: float | None,
        bounds_xy: tuple[int, int],
        size: tuple[int, int] | None = None,
    ) -> "Regions":
        """Place the regions on a slide of that width and height, unless they were drawn on another or miss it."""
        if self.info.fingerprint not in ("", fingerprint):
            raise RegionsError(self.source, f"was drawn on another slide than '{name}'", "Use that slide's own file.")
        self.require_pixels()
        placed = self
        if self.image_size and size:
            scale = image_scale(self.image_size, size, self.source)
            placed = replace(self.transformed(lambda xy: xy * scale), image_size=None)
        elif self.image_size:
            raise RegionsError(self.source, "needs its slide's size to be placed", "Open its slide first.")
        elif self.from_qupath:
            placed = self.transformed(lambda xy: xy + bounds_xy)
        if size:
            placed._require_on_slide(name, size)
        about = {"slide": name, "fingerprint": fingerprint, "mpp": mpp, "bounds_xy": bounds_xy}
        return replace(placed, info=self.info.model_copy(update=about), from_qupath=False)


def image_scale(image: tuple[int, int], slide: tuple[int, int], source: object) -> tuple[float, float]:
    """Return the slide's pixels per pixel of an image of it, across and down. Refuse an image of another shape."""
    across, down = slide[0] / image[0], slide[1] / image[1]
    rounding = 1 / image[0] + 1 / image[1]
    if abs(across / down - 1) > rounding + _SHAPE_TOLERANCE:
        cause = f"is {image[0]} x {image[1]} px, which is not the shape of its slide, {slide[0]} x {slide[1]} px"
        raise RegionsError(source, cause, "Use a file that covers the whole of this slide, without crop or margin.")
    return across, down


def _moved(
    geometry: shapely.Geometry, move: Callable[[NDArray[np.float64]], NDArray[np.float64]]
) -> shapely.MultiPolygon:
    # Rounding can make edges that nearly touch cross, so they are repaired again.
    return areas_of(shapely.make_valid(shapely.transform(geometry, move)))


def shifted(geometry: shapely.Geometry, xy: ArrayLike) -> shapely.MultiPolygon:
    """Move polygons."""
    return _moved(geometry, lambda points: points + np.asarray(xy))


def areas_of(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Keep the polygons of any geometry: repair and clipping also leave points and lines."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    polygons = parts[shapely.area(parts) > 0]
    return shapely.multipolygons(polygons) if len(polygons) else shapely.MultiPolygon()


def repaired(outline: ArrayLike, holes: Iterable[ArrayLike] = ()) -> shapely.MultiPolygon:
    """Return the area inside an outline of (x, y), which may be unclosed or cross itself, less any holes."""
    xy = np.asarray(outline, dtype=np.float64)
    if len(xy) < 3:
        return shapely.MultiPolygon()
    if xy.ndim != 2 or not (abs(xy) < 1e9).all():
        raise ValueError("a coordinate is not a position on a slide")
    polygon = shapely.Polygon(xy[:, :2])
    if not polygon.is_valid and polygon.length > MAX_TANGLE * np.hypot(*np.ptp(xy[:, :2], axis=0)):
        raise TangleError(f"an outline crosses itself and is over {MAX_TANGLE} times as long as it is wide, the limit")
    area = areas_of(shapely.make_valid(polygon))
    cuts = [repaired(hole) for hole in holes]
    return areas_of(area - shapely.union_all(cuts)) if cuts else area


def inside_line(points: ArrayLike) -> shapely.MultiPolygon:
    """Return the area inside a line that ends near its start. Any other line has none."""
    xy = np.asarray(points, dtype=np.float64)
    if len(xy) < 3 or np.hypot(*(xy[0] - xy[-1])[:2]) > _CLOSED_GAP * shapely.LineString(xy).length:
        return shapely.MultiPolygon()
    return repaired(xy)


def ellipse(centre: ArrayLike, first_axis: ArrayLike, second_axis: ArrayLike) -> shapely.MultiPolygon:
    """Return the ellipse with those two half-axes, as vectors."""
    angle = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    return repaired(np.asarray(centre) + np.c_[np.cos(angle), np.sin(angle)] @ np.array([first_axis, second_axis]))
