"""Pictures of the slides that a model got wrong."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.heatmaps.picture import overlay
from napari_softmoe.slides.slide import Slide

_OVERVIEW_PX = 360
_INSTANCE_PX = 176
_INSTANCES = 4


def _data_url(image: Image.Image) -> str:
    image.save(stream := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def pictures(slide: Slide, heatmap: Heatmap) -> dict[str, Any]:
    """Return the heatmap on its slide, and the highest-scoring instances with their quality flags."""
    heatmap.check_slide(slide.fingerprint, slide.path)
    overview = slide.overview(max(slide.width, slide.height) / _OVERVIEW_PX)
    level, instances = slide.level_for(heatmap.info.cell_px / _INSTANCE_PX, stored=True), []
    for spot in find_hotspots(heatmap, _INSTANCES, gap_cells=0):
        pixels = slide.read_what_can_be(level, heatmap.grid.box(spot.cell, slide.downsamples[level]))
        image = Image.fromarray(np.ascontiguousarray(pixels)).resize((_INSTANCE_PX,) * 2, Image.Resampling.LANCZOS)
        instances.append({"image": _data_url(image), "probability": spot.probability, "flags": spot.flags})
    return {"overview": _data_url(overlay(heatmap, *overview, _OVERVIEW_PX)), "instances": instances}
