"""Grading heatmaps, in a blinded round or on the open slide."""
