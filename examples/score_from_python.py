"""Score one slide, and print its verdict and its highest tile.

python examples/score_from_python.py SLIDE [MODEL]
"""

import sys

import numpy as np

import napari_softmoe as softmoe

slide = softmoe.open_slide(sys.argv[1])
heatmap = softmoe.score_slide(slide, softmoe.load_model(*sys.argv[2:]))
print(heatmap.verdict)

row, column = np.unravel_index(np.nanargmax(heatmap.logit), heatmap.logit.shape)
side = heatmap.info.cell_px
pixels = slide.read(column * side, row * side, side, side)
print(f"Highest tile: x {column * side:.0f}, y {row * side:.0f}, mean colour {pixels.mean((0, 1)).round()}")
