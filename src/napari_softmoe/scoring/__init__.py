"""Slide + model -> heatmap. Torch is imported only by the runtimes that need it."""
