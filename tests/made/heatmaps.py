from dataclasses import replace

import numpy as np
from scipy.special import logit

from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.heatmaps.verdict import OperatingPoint

POINT = OperatingPoint(cutoff=0.5, threshold=0.6, max_area_mm2=1e6)


def heatmap_of(values, cell_px=100.0, slide=None, **info):
    """A heatmap with these probabilities; NaN is glass."""
    probability = np.array(values, np.float32)
    rows, columns = probability.shape
    about = {"slide": "s", "width": int(columns * cell_px), "height": int(rows * cell_px), "mpp": 1, "fingerprint": "f"}
    if slide:
        about = {name: getattr(slide, name) for name in ("width", "height", "mpp", "fingerprint")} | {"slide": slide.id}
    return Heatmap(
        HeatmapInfo(**about | {"cell_px": cell_px, "model": "made", "operating_point": POINT} | info),
        probability,
        logit(probability.clip(1e-6, 1 - 1e-6)),
        np.where(np.isnan(probability), 1, 2).astype(np.uint8),
        np.zeros((rows, columns), np.uint8),
    )


def fine_heatmap_of(values, patches=4, cell_px=100.0, slide=None, **info):
    """A heatmap with this fine map, whose sides are multiples of ``patches``. A cell has its pixels' mean."""
    fine = np.array(values, np.float32)
    cells = fine.reshape(len(fine) // patches, patches, -1, patches).mean((1, 3))
    return replace(heatmap_of(cells, cell_px, slide, fine_px=cell_px / patches, **info), fine=fine)
