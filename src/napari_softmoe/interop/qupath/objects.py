"""A heatmap as QuPath objects: a tile for every scored tile, and a few annotations for lesions and hotspots."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from napari_softmoe.annotation.drawings import refuse_drawings_folder
from napari_softmoe.core.errors import StorageError
from napari_softmoe.core.storage import RESEARCH_USE, reading
from napari_softmoe.heatmaps.classes import NO_CLASS, class_colour
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap
from napari_softmoe.heatmaps.lesions import find_hotspots, find_lesions
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.regions.files import write_geojson
from napari_softmoe.regions.geojson import MODEL_OUTPUT, feature, qupath_geometry

PROBABILITY = "P(malignant)"
MAX_LESIONS = 100
"""QuPath copes with millions of tiles, but only with hundreds of annotations."""
MAX_VERTICES = 2000
"""More points than this in one outline make it slow to edit."""
_HOTSPOTS = 5
_HEAD_BYTES = 200
_START_OF_EXPORT = re.compile(rf'^{{"type": ?"FeatureCollection", ?"metadata": ?{{"{MODEL_OUTPUT}"'.encode())
_LESION = {"name": "Model: lesion", "color": [0, 200, 60]}
_MEASURE = {"name": "Model: measure", "color": [0, 70, 220]}
_HOTSPOT = {"name": "Model: hotspot", "color": [255, 220, 0]}


def _tiles(heatmap: Heatmap) -> list[dict[str, Any]]:
    scored = heatmap.scored
    mark = {MODEL_OUTPUT: "tile"}
    corners = (heatmap.grid.corners(np.argwhere(scored)) - np.tile(heatmap.info.bounds_xy, 2)).round(2).tolist()
    logits = heatmap.logit if heatmap.fine is None else log_odds(heatmap.peaks)
    values = (array[scored].tolist() for array in (heatmap.peaks, logits, heatmap.probability, heatmap.quality))
    names = {int(flag): f"Flag: {Flag.words(flag)}" for flag in Flag}
    tiles = []
    for (left, top, right, bottom), peak, logit, mean, quality in zip(corners, *values, strict=True):
        ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        flags = {name: int(bool(quality & bit)) for bit, name in names.items()}
        measurements = {PROBABILITY: peak, "Logit": round(logit, 4), f"Mean {PROBABILITY}": mean, **flags}
        tiles.append(
            feature({"type": "Polygon", "coordinates": [ring]}, "tile", measurements=measurements, metadata=mark)
        )
    if classes := heatmap.classes:
        each = classes.leading[scored].tolist(), classes.probability[scored].round(5).tolist()
        for tile, leading, probabilities in zip(tiles, *each, strict=True):
            if leading != NO_CLASS:
                properties = tile["properties"]
                properties["classification"] = {
                    "name": f"Model: {classes.names[leading]}",
                    "color": class_colour(leading),
                }
                properties["measurements"] |= {
                    f"Class: {name}": value
                    for name, value in zip(classes.names, probabilities, strict=True)
                    if math.isfinite(value)
                }
    return tiles


def _simplified(area: shapely.Geometry, pixel_px: float) -> shapely.Geometry:
    """Drop the points that the map's resolution does not bear out, and more while there are too many to edit."""
    tolerance = pixel_px / 4
    simple = area.simplify(tolerance)
    while shapely.get_num_coordinates(simple) > MAX_VERTICES:
        tolerance *= 2
        # A ring keeps four points at any tolerance, so the smallest holes and islands have to go too.
        parts = sorted(shapely.get_parts(simple), key=lambda part: -part.area)
        kept = [parts[0], *(part for part in parts[1:] if part.area > tolerance**2)]
        simple = shapely.union_all([_without_holes_under(part, tolerance**2) for part in kept]).simplify(tolerance)
    return simple


def _without_holes_under(polygon: shapely.Polygon, area_px: float) -> shapely.Polygon:
    return shapely.Polygon(
        polygon.exterior, [ring for ring in polygon.interiors if shapely.Polygon(ring).area > area_px]
    )


def _lines(findings: Findings) -> Iterator[tuple[str, shapely.Polygon, float]]:
    """Yield the measures of the largest lesion, and of the nearest to the edge. Each is an area one pixel wide."""
    nearest = findings.nearest
    for place, lesion in enumerate(findings.lesions if nearest else (), 1):
        lines = {"Diameter": (lesion.diameter, lesion.diameter_mm), "To edge": (lesion.to_edge, lesion.to_edge_mm)}
        for name, (line, length_mm) in lines.items():
            if line and length_mm and (place == 1 or lesion is nearest):
                yield f"{name}, lesion {place}", shapely.LineString(line).buffer(0.5, cap_style="flat"), length_mm


def _annotations(heatmap: Heatmap, findings: Findings, metadata: Mapping[str, str]) -> list[dict[str, Any]]:
    def annotation(area: shapely.Geometry, kind: Mapping[str, Any], name: str, **measurements: float) -> dict[str, Any]:
        about = {"name": name, "classification": kind, "measurements": measurements, "metadata": metadata}
        return feature(qupath_geometry(area, heatmap.info.bounds_xy), "annotation", isLocked=True, **about)

    found = []
    described = zip(findings.lesions[:MAX_LESIONS], heatmap.measures.outlines, find_lesions(heatmap).peak, strict=False)
    for place, (lesion, outline, peak) in enumerate(described, 1):
        measurements = {"Area mm^2": lesion.area_mm2, f"Peak {PROBABILITY}": float(peak)}
        measurements["Diameter mm"] = lesion.diameter_mm
        if lesion.to_edge_mm is not None:
            measurements["To edge mm"] = lesion.to_edge_mm
        found.append(annotation(_simplified(outline, heatmap.finest_px), _LESION, f"Lesion {place}", **measurements))
    found += [annotation(line, _MEASURE, name, **{"Length mm": mm}) for name, line, mm in _lines(findings)]
    for place, spot in enumerate(find_hotspots(heatmap, _HOTSPOTS), 1):
        name = f"Hotspot {place}" + (f" ({spot.flags})" if spot.flags else "")
        box = shapely.box(*heatmap.grid.corners(spot.tile)[0])
        found.append(annotation(box, _HOTSPOT, name, **{PROBABILITY: spot.probability}))
    return found


def _is_export(path: Path) -> bool:
    """Tell a file that this module wrote, and that nothing has saved since, by the metadata that it starts with."""
    with reading(path), path.open("rb") as stream:
        try:
            head = (gzip.GzipFile(fileobj=stream) if path.suffix.lower() == ".gz" else stream).read(_HEAD_BYTES)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False
    return not head or bool(_START_OF_EXPORT.search(head))


def check_export_target(path: Path) -> None:
    """Refuse to write a model's output over, or among, what people have drawn."""
    refuse_drawings_folder(path)
    if path.is_file() and not _is_export(path):
        cause = "already exists, and is not an earlier export: it may hold someone's drawing"
        raise StorageError(path, cause, "Choose another name, or delete that file.")


def export_heatmap(heatmap: Heatmap, path: Path, grades: Mapping[str, str] | None = None) -> None:
    """Write GeoJSON that QuPath imports. Each annotation's metadata has verdict, measures, model and ``grades``."""
    check_export_target(path)
    findings = Findings.of(heatmap)
    metadata = {
        MODEL_OUTPUT: "annotation",
        "model": heatmap.info.title,
        "verdict": heatmap.verdict.label,
        "summary": str(heatmap.verdict),
        "measures": " ".join([findings.paragraph(), *findings.cautions]),
        "heatmap": heatmap.content_hash,
        "notice": RESEARCH_USE,
        **(grades or {}),
    }
    features = [*_annotations(heatmap, findings, metadata), *_tiles(heatmap)]
    write_geojson({"type": "FeatureCollection", "metadata": metadata, "features": features}, path)
