"""Correcting a heatmap with a few strokes, and making a model of a lab's strokes."""
