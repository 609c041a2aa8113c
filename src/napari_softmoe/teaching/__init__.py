"""Correcting a heatmap with a few strokes, from the embeddings that scoring kept. Nothing here loads torch."""
