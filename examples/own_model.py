"""Score a slide with a model of your own: python own_model.py SLIDE

This one calls dark tissue tumour. It gives 8 x 8 values for each tile, and so a fine outline.
"""

import sys

import napari_softmoe as softmoe


class Darkness(softmoe.Predictor):
    name = "darkness"
    key = "version 1"
    tiles = softmoe.TileSpec(mpp=2.0, tile_px=64, input_px=64, patches=8)

    def predict(self, tiles):
        darkness = 1 - tiles.reshape(-1, 8, 8, 8, 8, 3).mean(axis=(2, 4, 5)) / 255
        return softmoe.Prediction(20 * (darkness - 0.42))


heatmap = softmoe.score_slide(sys.argv[1], Darkness())
print(f"{heatmap.positive_mm2:.3f} mm2 outlined")
