"""Tile features as HDF5 files, out and in, and the models that score from them. Nothing here loads torch."""
