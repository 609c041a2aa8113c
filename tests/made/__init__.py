"""Synthetic slides, heatmaps and studies for the tests."""
