"""The `Heatmap` value, its OME-Zarr store, its lesions and hotspots, and pictures of it."""
