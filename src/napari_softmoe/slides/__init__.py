"""Slides as lazy RGB pyramids, one file per format, and what can be told from their pixels without a model."""
