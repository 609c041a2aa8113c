"""A heatmap as QuPath objects: a tile for every scored cell, and a few annotations for lesions and hotspots."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy import ndimage

from napari_softmoe.heatmaps.heatmap import Flag, Heatmap
from napari_softmoe.heatmaps.lesions import cell_polygons, find_hotspots, find_lesions
from napari_softmoe.regions.files import write_geojson
from napari_softmoe.regions.geojson import MODEL_OUTPUT, feature, qupath_geometry
from napari_softmoe.storage import RESEARCH_USE

PROBABILITY = "P(malignant)"
MAX_LESIONS = 100
"""QuPath copes with millions of tiles, but only with hundreds of annotations."""
_HOTSPOTS = 5
_LESION = {"name": "Model: lesion", "color": [0, 200, 60]}
_HOTSPOT = {"name": "Model: hotspot", "color": [255, 220, 0]}


def _tiles(heatmap: Heatmap) -> list[dict[str, Any]]:
    scored, mark = heatmap.scored, {MODEL_OUTPUT: "tile"}
    corners = (heatmap.grid.corners(np.argwhere(scored)) - np.tile(heatmap.info.bounds_xy, 2)).round(2).tolist()
    values = (array[scored].tolist() for array in (heatmap.probability, heatmap.logit, heatmap.quality))
    names = {int(flag): f"Flag: {Flag.words(flag)}" for flag in Flag}
    tiles = []
    for (left, top, right, bottom), probability, logit, quality in zip(corners, *values, strict=True):
        ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        flags = {name: int(bool(quality & bit)) for bit, name in names.items()}
        measurements = {PROBABILITY: probability, "Logit": round(logit, 4), **flags}
        tiles.append(
            feature({"type": "Polygon", "coordinates": [ring]}, "tile", measurements=measurements, metadata=mark)
        )
    return tiles


def _annotations(heatmap: Heatmap, metadata: Mapping[str, str]) -> list[dict[str, Any]]:
    def annotation(area: shapely.Geometry, kind: Mapping[str, Any], name: str, **measurements: float) -> dict[str, Any]:
        about = {"name": name, "classification": kind, "measurements": measurements, "metadata": metadata}
        return feature(qupath_geometry(area, heatmap.info.bounds_xy), "annotation", isLocked=True, **about)

    lesions, found = find_lesions(heatmap), []
    boxes = ndimage.find_objects(lesions.labels)
    for place, index in enumerate(np.argsort(-lesions.area_mm2, kind="stable")[:MAX_LESIONS], 1):
        rows, columns = boxes[index]
        outline = cell_polygons(lesions.labels[rows, columns] == index + 1, heatmap.grid, (rows.start, columns.start))
        measurements = {"Area mm^2": float(lesions.area_mm2[index]), f"Peak {PROBABILITY}": float(lesions.peak[index])}
        found.append(annotation(outline.simplify(heatmap.info.cell_px / 4), _LESION, f"Lesion {place}", **measurements))
    for place, spot in enumerate(find_hotspots(heatmap, _HOTSPOTS), 1):
        name = f"Hotspot {place}" + (f" ({spot.flags})" if spot.flags else "")
        box = shapely.box(*heatmap.grid.corners(spot.cell)[0])
        found.append(annotation(box, _HOTSPOT, name, **{PROBABILITY: spot.probability}))
    return found


def export_heatmap(heatmap: Heatmap, path: Path, grades: Mapping[str, str] | None = None) -> None:
    """Write GeoJSON that QuPath imports. Every annotation carries verdict, model and ``grades`` as metadata."""
    metadata = {
        MODEL_OUTPUT: "annotation",
        "model": heatmap.info.model,
        "verdict": heatmap.verdict.label,
        "summary": str(heatmap.verdict),
        "heatmap": heatmap.content_hash,
        "notice": RESEARCH_USE,
        **(grades or {}),
    }
    features = [*_annotations(heatmap, metadata), *_tiles(heatmap)]
    write_geojson({"type": "FeatureCollection", "metadata": metadata, "features": features}, path)
