"""Measure a folder of heatmaps against a lesion benchmark that 'export benchmark' wrote.

python examples/benchmark_overlap.py HEATMAPS BENCHMARK
"""

import json
import subprocess
import sys

command = [sys.executable, "-m", "napari_softmoe", "overlap", *sys.argv[1:3], "--json"]
figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
print(figures.pop("notice"))
for annotator, own in figures.items():
    print(f"{annotator}: pooled IoU {own['pooled']['iou']} on {own['slides']} slides")
