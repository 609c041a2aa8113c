"""The napari writers: a heatmap as OME-Zarr or for QuPath, and Shapes as regions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_softmoe.errors import UsageError

if TYPE_CHECKING:
    from napari_softmoe.heatmaps.heatmap import Heatmap


def write_heatmap_file(heatmap: "Heatmap", path: Path) -> None:
    """Write a heatmap in the format that the name asks for."""
    from napari_softmoe.heatmaps.store import save_heatmap
    from napari_softmoe.qupath.objects import export_heatmap

    (export_heatmap if path.suffix.lower() == ".geojson" else save_heatmap)(heatmap, path)


def write_heatmap(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Write the whole heatmap behind a probability layer, whichever way the layer shows it."""
    from napari_softmoe.plugin.layers import KEY

    if getattr(tag := attributes["metadata"].get(KEY), "role", None) != "probability":
        raise UsageError(f"Layer '{attributes['name']}'", "is not a heatmap", "Select the probability layer.")
    write_heatmap_file(tag.value, Path(path))
    return [path]


def write_shapes(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Write a Shapes layer as QuPath's GeoJSON."""
    import napari
    from napari.layers import Shapes

    from napari_softmoe.plugin.canvas import watch
    from napari_softmoe.plugin.layers import find_value
    from napari_softmoe.plugin.region_layers import layer_regions
    from napari_softmoe.regions.files import write_regions

    kept = ("name", "metadata", "features", "shape_type", "ndim", "scale", "translate", "rotate", "shear", "affine")
    layer, viewer = Shapes(data, **{name: attributes[name] for name in kept}), napari.current_viewer()
    write_regions(layer_regions(layer, find_value(watch(viewer), "slide") if viewer else None), Path(path))
    return [path]
