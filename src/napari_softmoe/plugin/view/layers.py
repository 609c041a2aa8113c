"""Slides and heatmaps as napari layer data, and finding those layers again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from napari_softmoe.geometry import placement, slide_to_world
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap, Status
from napari_softmoe.heatmaps.lesions import cell_polygons, find_lesions
from napari_softmoe.heatmaps.picture import OPACITY, RAMP_RGBA, RAMP_STOPS, STATUS_RGBA
from napari_softmoe.slides.slide import LevelView, Slide
from napari_softmoe.slides.tissue import Tissue

LayerData = tuple[Any, dict[str, Any], str]
KEY = "softmoe"
OUTLINE_PX = 2.5
OUTLINE_COLOUR = "#00e040"
_FLAG_COLOURS = {
    Flag.BLUR: "#3080ff",
    Flag.FOLD: "#ff8000",
    Flag.BUBBLE: "#00d0d0",
    Flag.MARKER: "#202020",
    Flag.STAIN: "#a06020",
}


@dataclass(frozen=True)
class Tag:
    """What one of our layers shows, of which slide. ``value`` is the `Slide` or `Heatmap` behind it."""

    role: str
    fingerprint: str
    value: Any = None

    def __deepcopy__(self, memo: object) -> "Tag":
        return self


def tag_of(layer: Any) -> Tag | None:
    tag = layer.metadata.get(KEY)
    return tag if isinstance(tag, Tag) else None


def find_layers(viewer: Any, role: str | None = None, fingerprint: str | None = None) -> list[Any]:
    """Return our layers, bottom first: all of them, or those with one role or of one slide."""
    return [
        layer
        for layer in viewer.layers
        if (tag := tag_of(layer)) and role in (None, tag.role) and fingerprint in (None, tag.fingerprint)
    ]


def find_value(viewer: Any, role: str, fingerprint: str | None = None) -> Any:
    """Return the value behind the topmost layer with that role, visible ones first; None if there is none."""
    layers = sorted(find_layers(viewer, role, fingerprint), key=lambda layer: layer.visible)
    return layers[-1].metadata[KEY].value if layers else None


def _options(name: str, tag: Tag, *place: Any, **others: Any) -> dict[str, Any]:
    return {"name": name, "metadata": {KEY: tag}, **placement(*place), **others}


def slide_layer(slide: Slide, name: str | None = None) -> LayerData:
    """Describe a slide as a lazy multiscale image."""
    levels = [LevelView(slide, level, tolerant=True) for level in range(len(slide.pyramid))]
    tag = Tag("slide", slide.fingerprint, slide)
    options = _options(
        name or slide.id, tag, 1, slide.mpp, rgb=True, contrast_limits=(0, 255), interpolation2d="linear"
    )
    # napari's cache would outlive the layer, and grow with every slide.
    return levels, options | {"multiscale": True, "cache": False}, "image"


def labels_layer(
    name: str, tag: Tag, values: NDArray[Any], colours: dict[int, Any], *place: Any, **others: Any
) -> LayerData:
    """Describe labels of fixed colours. ``place`` is what `placement` takes."""
    colormap = DirectLabelColormap(color_dict={None: "transparent"} | {int(key): c for key, c in colours.items()})
    return values, _options(name, tag, *place, colormap=colormap, **others), "labels"


def tissue_layer(tissue: Tissue, slide: Slide) -> LayerData:
    """Describe the tissue as labels that the user can paint."""
    colours = dict.fromkeys(range(1, 256), "#1090ff")
    tag, mask = Tag("tissue", slide.fingerprint), tissue.mask.astype(np.uint8)
    return labels_layer("tissue", tag, mask, colours, tissue.pixel_px, slide.mpp, opacity=0.25)


def line_layer(name: str, tag: Tag, xy: NDArray[np.float64], mpp: float | None, colour: str) -> LayerData:
    """Describe a line through slide positions as napari vectors: a start and a step each."""
    points = slide_to_world(xy, None)
    options = _options(name, tag, 1, mpp, edge_color=colour, vector_style="line", opacity=1.0, ndim=2)
    return np.stack([points[:-1], np.diff(points, axis=0)], axis=1), options, "vectors"


def outline_layer(name: str, tag: Tag, geometry: shapely.Geometry, mpp: float | None, colour: str) -> LayerData:
    """Describe outlines. A Labels contour would be a whole cell thick, and Shapes are slow and can be deleted."""
    xy, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(geometry)), return_index=True)
    segments, options, kind = line_layer(name, tag, xy, mpp, colour)
    return segments[ring[:-1] == ring[1:]], options, kind


def probability_layer(heatmap: Heatmap, *, rank: bool = False) -> LayerData:
    """Describe probability, or its rank, on a fixed scale from 0 to 1."""
    info = heatmap.info
    ramp = Colormap(RAMP_RGBA, name="softmoe", controls=RAMP_STOPS)
    options = _options(
        "rank" if rank else "probability", Tag("probability", info.fingerprint, heatmap), info.cell_px, info.mpp
    )
    options |= {
        "colormap": ramp,
        "contrast_limits": (0, 1),
        "opacity": OPACITY,
        "interpolation2d": "nearest",
        "rgb": False,
    }
    return heatmap.rank if rank else heatmap.probability, options, "image"


def cutoff_layer(heatmap: Heatmap) -> LayerData:
    """Describe the outline of the cells at or above the cutoff."""
    outline, tag = cell_polygons(heatmap.positive, heatmap.grid), Tag("outline", heatmap.info.fingerprint, heatmap)
    return outline_layer("outline", tag, outline, heatmap.info.mpp, OUTLINE_COLOUR)


def status_layer(heatmap: Heatmap) -> LayerData:
    """Describe the cells that have no probability and are not glass."""
    info, shown = heatmap.info, {1: Status.PENDING, 2: Status.UNREADABLE}
    values = np.select([heatmap.status == status for status in shown.values()], list(shown)).astype(np.uint8)
    features = {"index": list(shown), "status": [status.name.lower() for status in shown.values()]}
    colours = {label: STATUS_RGBA[status] for label, status in shown.items()}
    tag = Tag("status", info.fingerprint, heatmap)
    return labels_layer(
        "pending or unreadable", tag, values, colours, info.cell_px, info.mpp, features=features, opacity=OPACITY
    )


def lesions_layer(heatmap: Heatmap) -> LayerData:
    """Describe the lesions, with area and peak as features."""
    info, lesions = heatmap.info, find_lesions(heatmap)
    features = {"index": np.arange(len(lesions.peak)) + 1, "area_mm2": lesions.area_mm2, "peak": lesions.peak}
    tag = Tag("lesions", info.fingerprint, heatmap)
    options = _options("lesions", tag, info.cell_px, info.mpp, features=features, opacity=0.45, visible=False)
    return lesions.labels, options, "labels"


def quality_layer(heatmap: Heatmap) -> LayerData:
    """Describe the quality flags. A cell with several has the colour of the first."""
    info, values = heatmap.info, range(1, sum(Flag) + 1)
    colours = {bits: _FLAG_COLOURS[next(iter(Flag(bits)))] for bits in values}
    features = {"index": list(values), "flags": [Flag.words(bits) for bits in values]}
    tag = Tag("quality", info.fingerprint, heatmap)
    return labels_layer(
        "quality", tag, heatmap.quality, colours, info.cell_px, info.mpp, features=features, opacity=0.55, visible=False
    )


HEATMAP_LAYERS = {
    "probability": probability_layer,
    "status": status_layer,
    "lesions": lesions_layer,
    "quality": quality_layer,
}
