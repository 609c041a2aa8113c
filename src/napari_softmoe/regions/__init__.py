"""Drawn regions: their geometry, their editing history and their files."""
