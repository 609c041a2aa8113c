"""Drawn regions: their geometry, their classes and their files."""
