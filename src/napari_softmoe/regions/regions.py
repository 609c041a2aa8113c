"""Areas that someone drew on a slide, in slide coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pydantic import PositiveFloat

from napari_softmoe.errors import RegionsError
from napari_softmoe.storage import FORMAT_VERSION, RESEARCH_USE, Record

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


class TangleError(ValueError):
    """An outline is a scribble, not a boundary."""


class RegionsInfo(Record):
    """What our own files say beside their regions."""

    format_version: int = FORMAT_VERSION
    notice: str = RESEARCH_USE
    slide: str = ""
    fingerprint: str = ""
    mpp: PositiveFloat | None = None
    bounds_xy: tuple[int, int] = (0, 0)
    """What was taken off the file's coordinates to make them QuPath's."""
    status: DrawingStatus = "draft"
    heatmap_seen: bool = False


@dataclass(frozen=True)
class Region:
    """One area. ``name`` is its class as its file spelt it."""

    geometry: shapely.MultiPolygon
    kind: Kind = "tumor"
    name: str = ""

    @property
    def class_name(self) -> str:
        return CLASS_NAMES.get(self.kind, self.name)


@dataclass(frozen=True)
class Regions:
    """The regions of one slide.

    Attributes
    ----------
    regions
        Each has a shapely ``geometry`` in level-0 pixels, and a ``kind``: ``tumor``, ``ignore``, ``reviewed``,
        ``other``, or ``unmapped`` for a class whose meaning has not been given.
    skipped
        How many points, lines and other objects without an area the file held.
    """

    regions: tuple[Region, ...] = ()
    info: RegionsInfo = field(default_factory=RegionsInfo)
    skipped: int = 0
    from_qupath: bool = False
    """Whether the coordinates still count from the corner of the scanned area, as QuPath's do."""
    source: str = field(default="The regions", compare=False)

    def __len__(self) -> int:
        return len(self.regions)

    def union(self, *kinds: Kind) -> shapely.MultiPolygon:
        """Return the area that the regions of those kinds cover; by default, of all."""
        return areas_of(shapely.union_all([r.geometry for r in self.regions if not kinds or r.kind in kinds]))

    @property
    def area_px(self) -> float:
        return float(self.union().area)

    @property
    def unmapped(self) -> list[str]:
        return sorted({region.name for region in self.regions if region.kind == "unmapped"})

    def require_mapped(self) -> None:
        """Refuse to guess whether a class is tumour."""
        if names := self.unmapped:
            raise RegionsError(
                self.source,
                f"has classes that may or may not be tumour: {', '.join(names[:8])}",
                f'Say what they are, as in --classes "{names[0]}=tumor" (or =other, =ignore, =reviewed, =cut_out).',
            )

    def after_seeing_heatmap(self) -> "Regions":
        return replace(self, info=self.info.model_copy(update={"heatmap_seen": True}))

    def on_slide(self, name: str, fingerprint: str, mpp: float | None, bounds_xy: tuple[int, int]) -> "Regions":
        """Place the regions on a slide, unless they were drawn on another."""
        if self.info.fingerprint not in ("", fingerprint):
            raise RegionsError(self.source, f"was drawn on another slide than '{name}'", "Use that slide's own file.")
        shift = bounds_xy if self.from_qupath else (0, 0)
        about = {"slide": name, "fingerprint": fingerprint, "mpp": mpp, "bounds_xy": bounds_xy}
        moved = tuple(replace(region, geometry=shifted(region.geometry, shift)) for region in self.regions)
        return replace(self, regions=moved, info=self.info.model_copy(update=about), from_qupath=False)


def shifted(geometry: shapely.Geometry, xy: ArrayLike) -> shapely.MultiPolygon:
    """Move polygons. Rounding can make edges that nearly touch cross, so they are repaired again."""
    return areas_of(shapely.make_valid(shapely.transform(geometry, lambda points: points + np.asarray(xy))))


def areas_of(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Keep the polygons of any geometry: repair and clipping also leave points and lines."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))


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


def ellipse(centre: ArrayLike, first_axis: ArrayLike, second_axis: ArrayLike) -> shapely.MultiPolygon:
    """Return the ellipse with those two half-axes, as vectors."""
    angle = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    return repaired(np.asarray(centre) + np.c_[np.cos(angle), np.sin(angle)] @ np.array([first_axis, second_axis]))
