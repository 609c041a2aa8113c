"""Slides and heatmaps as napari layer data, and finding those layers again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from napari_softmoe.core.geometry import placement, slide_to_world
from napari_softmoe.core.storage import digest
from napari_softmoe.grading.rounds import ColourScale
from napari_softmoe.heatmaps.classes import TileClasses, class_colour
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap, Status, ranks_of
from napari_softmoe.heatmaps.lesions import Lesions, find_lesions
from napari_softmoe.heatmaps.picture import OPACITY, STATUS_RGBA
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import Tissue

LayerData = tuple[Any, dict[str, Any], str]
KEY = "softmoe"
OUTLINE_PX = 2.0
OUTLINE_COLOUR = "#00752a"
PROBABILITY = ColourScale()
RANK = ColourScale(shows="rank")
STATUS_WORDS = {Status.PENDING: "not scored yet", Status.UNREADABLE: "unreadable"}
_OUTLINE_TOLERANCE = 0.15
"""How far the outline on screen may stray, in pixels of its map. It then has a fraction of the segments."""
FLAG_COLOURS = {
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
    colours: ColourScale = PROBABILITY

    def __deepcopy__(self, memo: object) -> "Tag":
        return self


def tag_of(layer: Any) -> Tag | None:
    tag = layer.metadata.get(KEY)
    return tag if isinstance(tag, Tag) else None


def find_layers(viewer: Any, role: str | None = None, fingerprint: str | None = None) -> list[Any]:
    """Return our layers, bottom first: all of them, or those with one role or of one slide."""
    tagged = ((layer, tag_of(layer)) for layer in viewer.layers)
    return [
        layer for layer, tag in tagged if tag and role in (None, tag.role) and fingerprint in (None, tag.fingerprint)
    ]


def find_value(viewer: Any, role: str, fingerprint: str | None = None) -> Any:
    """Return the value behind the topmost layer with that role, visible ones first; None if there is none."""
    layers = sorted(find_layers(viewer, role, fingerprint), key=lambda layer: layer.visible)
    return layers[-1].metadata[KEY].value if layers else None


def _options(name: str, tag: Tag, *place: Any, **others: Any) -> dict[str, Any]:
    return {"name": name, "metadata": {KEY: tag}, **placement(*place), **others}


def slide_layer(slide: Slide, name: str | None = None, *, icc: bool = False) -> LayerData:
    """Describe a slide as a lazy multiscale image; with ``icc``, through its scanner's colour profile."""
    levels = slide.arrays(for_screen=True, icc=icc)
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
    tag = Tag("tissue", slide.fingerprint)
    mask = tissue.mask.astype(np.uint8)
    return labels_layer(f"{slide.id} tissue", tag, mask, colours, tissue.pixel_px, slide.mpp, opacity=0.25)


def outline_layer(name: str, tag: Tag, geometry: shapely.Geometry, mpp: float | None, colour: str) -> LayerData:
    """Describe outlines as vectors. A Labels contour would be a whole tile thick, and Shapes are slow."""
    xy, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(geometry)), return_index=True)
    points = slide_to_world(xy, None)
    starts_and_steps = np.stack([points[:-1], np.diff(points, axis=0)], axis=1)
    options = _options(name, tag, 1, mpp, edge_color=colour, vector_style="line", opacity=1.0, ndim=2)
    return starts_and_steps[ring[:-1] == ring[1:]], options, "vectors"


def _name(heatmap: Heatmap, what: str) -> str:
    """Name a layer for its slide, with whatever sets the heatmap apart from the model's full answer."""
    info = heatmap.info
    return f"{info.slide} {what}{info.title.removeprefix(info.model)}"


def probability_layer(heatmap: Heatmap, colours: ColourScale = PROBABILITY) -> LayerData:
    """Describe the finest map of probability, or its rank, on a fixed scale from 0 to 1."""
    rank = colours.shows == "rank"
    options = _options(
        _name(heatmap, "rank" if rank else "heatmap"),
        Tag("probability", heatmap.info.fingerprint, heatmap, colours),
        heatmap.finest_px,
        heatmap.info.mpp,
        colormap=Colormap(
            colours.rgba, name=f"softmoe {digest(colours.rgba, colours.stops)[:4]}", controls=colours.stops
        ),
        contrast_limits=(0, 1),
        opacity=colours.opacity,
        interpolation2d="nearest",
        rgb=False,
    )
    return ranks_of(heatmap.place_order()) if rank else heatmap.finest, options, "image"


def cutoff_layer(heatmap: Heatmap) -> LayerData:
    """Describe the heatmap's outline."""
    outline = shapely.simplify(heatmap.outline, heatmap.finest_px * _OUTLINE_TOLERANCE, preserve_topology=False)
    tag = Tag("outline", heatmap.info.fingerprint, heatmap)
    return outline_layer(_name(heatmap, "outline"), tag, outline, heatmap.info.mpp, OUTLINE_COLOUR)


def status_layer(heatmap: Heatmap) -> LayerData:
    """Describe the tiles of tissue of which the heatmap shows nothing."""
    info = heatmap.info
    values = np.select([heatmap.unseen, heatmap.status == Status.UNREADABLE], [1, 2]).astype(np.uint8)
    features = {"index": [1, 2], "status": list(STATUS_WORDS.values())}
    colours = {label: STATUS_RGBA[status] for label, status in enumerate(STATUS_WORDS, 1)}
    tag = Tag("status", info.fingerprint, heatmap)
    name = f"{info.slide} not scored"
    return labels_layer(name, tag, values, colours, info.cell_px, info.mpp, features=features, opacity=OPACITY)


def lesions_layer(heatmap: Heatmap) -> LayerData:
    """Describe the outline as ordinary labels, 1 for the largest lesion. They are empty until scoring has ended."""
    blank = Lesions(np.zeros(heatmap.finest.shape, np.int32), np.zeros(0), np.zeros(0, np.float32))
    lesions = find_lesions(heatmap) if heatmap.finished else blank
    features = {"index": np.arange(len(lesions.peak)) + 1, "area_mm2": lesions.area_mm2, "peak": lesions.peak}
    tag = Tag("lesions", heatmap.info.fingerprint, heatmap)
    place = heatmap.finest_px, heatmap.info.mpp
    options = _options(_name(heatmap, "lesions"), tag, *place, features=features, opacity=0.45, visible=False)
    return lesions.labels, options, "labels"


def quality_layer(heatmap: Heatmap) -> LayerData:
    """Describe the quality flags. A tile with several has the colour of the first."""
    info = heatmap.info
    values = range(1, sum(Flag) + 1)
    colours = {bits: FLAG_COLOURS[next(iter(Flag(bits)))] for bits in values}
    features = {"index": list(values), "flags": [Flag.words(bits) for bits in values]}
    tag = Tag("quality", info.fingerprint, heatmap)
    name = f"{info.slide} quality"
    return labels_layer(name, tag, heatmap.quality, colours, info.cell_px, info.mpp, features=features, opacity=0.55)


def classes_layer(heatmap: Heatmap, classes: TileClasses) -> LayerData:
    """Describe each tile's likeliest class, whose name shows under the cursor."""
    info = heatmap.info
    labels = range(1, len(classes.names) + 1)
    colours = {label: np.divide(class_colour(label - 1), 255) for label in labels}
    features = {"index": list(labels), "class": list(classes.names)}
    tag = Tag("classes", info.fingerprint, heatmap)
    values = (classes.leading + 1).astype(np.uint16)
    place = info.cell_px, info.mpp
    return labels_layer(_name(heatmap, "classes"), tag, values, colours, *place, features=features, opacity=0.3)


HEATMAP_ROLES = ("classes", "probability", "outline", "lesions", "status", "quality")


def heatmap_layers(heatmap: Heatmap, colours: ColourScale = PROBABILITY, *, labels: bool = True) -> list[LayerData]:
    """Describe a heatmap: its fill, its outline and, if there is any, the tissue that it does not cover.

    The outline also comes as hidden ``labels``, for other plugins. A window without a layer list has no use for them.
    """
    status = status_layer(heatmap)
    others = [*([lesions_layer(heatmap)] if labels else []), *([status] if status[0].any() else [])]
    # Of two classes, the likelier is what the outline shows.
    if labels and heatmap.classes and len(heatmap.classes.names) > 2:
        others.append(classes_layer(heatmap, heatmap.classes))
    return [probability_layer(heatmap, colours), cutoff_layer(heatmap), *others]


def renamed(described: LayerData, name: str) -> LayerData:
    data, options, kind = described
    return data, options | {"name": name}, kind


def described_tag(described: LayerData) -> Tag:
    tag: Tag = described[1]["metadata"][KEY]
    return tag
