"""How the time to measure overlap grows, on speckled heatmaps: the worst case for polygons.

python benchmarks/overlap.py
"""

import sys
import time
from pathlib import Path

import numpy as np
import shapely

from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.reports.statistics.overlap import measure_overlap

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made.heatmaps import fine_heatmap_of, heatmap_of


def seconds(make, side: int, lit: float) -> tuple[float, float]:
    """Return the CPU seconds of the outline, and of the overlap with a disc after that."""
    heatmap = make(np.where(np.random.default_rng(0).random((side, side)) < lit, 0.9, 0.1))
    middle = heatmap.info.width / 2
    disc = Regions((Region(areas_of(shapely.Point(middle, middle).buffer(0.8 * middle, 256))),))
    began = time.process_time()
    heatmap.outline  # noqa: B018
    outlined = time.process_time()
    measure_overlap(heatmap, disc)
    return outlined - began, time.process_time() - outlined


if __name__ == "__main__":
    for name, make in (("tiles", heatmap_of), ("fine map", fine_heatmap_of)):
        for lit in (0.5, 0.7):
            times = {side: seconds(make, side, lit) for side in (100, 200, 400)}
            found = [f"{side}²: {outline:.2f} + {overlap:.2f} s" for side, (outline, overlap) in times.items()]
            print(f"{name}, {lit:.0%} lit.", *found, sep="  ", flush=True)
