"""The napari writers: a heatmap as OME-Zarr or for QuPath, and Shapes as regions."""

from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import UsageError


def write_heatmap(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Write the whole heatmap behind a probability layer, whichever way the layer shows it."""
    from napari_softmoe.plugin.score.results import write_heatmap_file
    from napari_softmoe.plugin.view.layers import KEY

    tag = attributes["metadata"].get(KEY)
    if getattr(tag, "role", None) != "probability":
        raise UsageError(f"Layer '{attributes['name']}'", "is not a heatmap", "Select the heatmap's layer.")
    write_heatmap_file(tag.value, Path(path))
    return [path]


def write_shapes(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Write a Shapes layer as QuPath's GeoJSON."""
    import napari
    from napari.layers import Shapes

    from napari_softmoe.annotation.drawings import export_regions
    from napari_softmoe.plugin.view.canvas import watch
    from napari_softmoe.plugin.view.layers import find_value
    from napari_softmoe.plugin.view.region_layers import layer_regions

    kept = ("name", "metadata", "features", "shape_type", "ndim", "scale", "translate", "rotate", "shear", "affine")
    layer = Shapes(data, **{name: attributes[name] for name in kept})
    viewer = napari.current_viewer()
    regions = layer_regions(layer, find_value(watch(viewer), "slide") if viewer else None)
    export_regions(regions, Path(path), replace=True)  # napari's dialog has asked
    return [path]
