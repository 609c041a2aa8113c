"""Regions as napari layers, and a Shapes layer as regions again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from napari_softmoe.annotation.drawings import placed_on
from napari_softmoe.core.geometry import placement, slide_to_world
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.view.areas import Area
from napari_softmoe.plugin.view.layers import KEY, LayerData, Tag, labels_layer
from napari_softmoe.plugin.view.shapes import drawn_polygons, one_path
from napari_softmoe.regions.classes import Shape, classify
from napari_softmoe.regions.regions import CLASS_NAMES, COLOURS, Kind, Regions
from napari_softmoe.slides.slide import Slide

OUTCOMES = {"true positive": "#00c060", "false positive": "#ffb000", "false negative": "#2060ff"}
_TUMOUR_COLOUR = "#00e0e8"
_MAX_OUTCOME_PX = 2048


def hex_colour(kind: Kind) -> str:
    """Return a class's colour on screen. The red that tumour has in a file, as in QuPath, is lost on eosin."""
    return _TUMOUR_COLOUR if kind == "tumor" else "#" + bytes(COLOURS[kind]).hex()


def regions_layer(regions: Regions, slide: Slide | None, name: str) -> LayerData:
    """Describe regions as Shapes, on a slide if one is open. The feature ``class`` has each shape's class."""
    regions = placed_on(regions, slide) if slide else regions
    parts = [(region, polygon) for region in regions.regions for polygon in region.geometry.geoms]
    options = {
        "name": name,
        "metadata": {KEY: Tag("regions", regions.info.fingerprint, regions)},
        "features": {"class": np.array([region.class_name for region, _ in parts], object)},
        "feature_defaults": {"class": CLASS_NAMES["tumor"]},
        "shape_type": "polygon",
        "edge_color": [hex_colour(region.kind) for region, _ in parts] or hex_colour("tumor"),
        "face_color": [hex_colour(region.kind) + "20" for region, _ in parts] or "transparent",
        "opacity": 1.0,
        "ndim": 2,
        **placement(1, regions.info.mpp),
    }
    return [slide_to_world(one_path(polygon), None) for _, polygon in parts], options, "shapes"


def layer_regions(layer: Any, slide: Slide | None) -> Regions:
    """Return what a Shapes layer holds now. Shapes without a ``class`` feature are tumour."""
    tag = layer.metadata.get(KEY)
    read = tag.value if isinstance(tag, Tag) and isinstance(tag.value, Regions) else None
    blank = placed_on(Regions(), slide) if slide else Regions()
    base = blank if read is None else read
    names = layer.features.get("class", [CLASS_NAMES["tumor"]] * len(layer.data))
    shapes = [Shape(area, str(name)) for area, name in zip(drawn_polygons(layer, base.info.mpp), names, strict=True)]
    return Regions(classify(shapes, {}), base.info, from_qupath=base.from_qupath, source=f"Layer '{layer.name}'")


def region_areas(regions: Regions) -> list[Area]:
    """Describe regions for the overlay. A reviewed area is only a line, or it would tint all that lies in it."""
    return [Area(one.geometry, hex_colour(one.kind), filled=one.kind != "reviewed") for one in regions.regions]


def _painted(areas: Sequence[shapely.MultiPolygon], size: tuple[int, int], pixel_px: float) -> NDArray[np.uint8]:
    image = Image.new("L", size)
    pen = ImageDraw.Draw(image)
    polygons = [(label, polygon) for label, area in enumerate(areas, 1) for polygon in area.geoms]
    # Largest first, so that what lies in a hole is painted after the hole.
    for label, polygon in sorted(polygons, key=lambda found: -shapely.Polygon(found[1].exterior).area):
        for ring, value in ((polygon.exterior, label), *((hole, 0) for hole in polygon.interiors)):
            pen.polygon((shapely.get_coordinates(ring) / pixel_px).ravel().tolist(), value)
    return np.array(image)


def outcome_layer(heatmap: Heatmap, areas: Sequence[shapely.MultiPolygon]) -> LayerData:
    """Describe the `OUTCOMES` as labels of a bounded size. The figures come from the exact polygons, not from these."""
    info = heatmap.info
    pixel_px = info.cell_px / min(64, max(1, _MAX_OUTCOME_PX // max(heatmap.grid.shape)))
    values = _painted(areas, (int(info.width / pixel_px) + 1, int(info.height / pixel_px) + 1), pixel_px)
    features = {"index": [1, 2, 3], "outcome": list(OUTCOMES)}
    tag = Tag("outcome", info.fingerprint)
    colours = dict(enumerate(OUTCOMES.values(), 1))
    return labels_layer(
        f"{info.slide} true and false", tag, values, colours, pixel_px, info.mpp, features=features, opacity=0.45
    )
