"""The napari reader: slides, heatmaps and annotation files."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from napari_softmoe.slides.files import SUFFIXES, is_heatmap, is_slide_folder

if TYPE_CHECKING:
    from napari_softmoe.plugin.view.layers import LayerData

REGION_SUFFIXES = (".geojson", ".geojson.gz", ".json", ".xml")


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(one) for one in (path if isinstance(path, list) else [path])]


def get_reader(path: str | list[str]) -> "Callable[[str | list[str]], list[LayerData]] | None":
    """Return `read` if every path is of a kind that it knows."""
    known = (*SUFFIXES, *REGION_SUFFIXES)
    fits = (is_slide_folder(p) or is_heatmap(p) if p.is_dir() else p.name.lower().endswith(known) for p in _paths(path))
    return read if all(fits) else None


def read(path: str | list[str]) -> "list[LayerData]":
    """Describe files as layers. A slide's pixels are not decoded until they are on screen."""
    import napari

    from napari_softmoe.heatmaps.store import open_heatmap
    from napari_softmoe.plugin.view.canvas import watch
    from napari_softmoe.plugin.view.layers import HEATMAP_LAYERS, find_value, slide_layer
    from napari_softmoe.plugin.view.region_layers import regions_layer
    from napari_softmoe.regions.files import read_regions
    from napari_softmoe.slides.slide import open_slide

    viewer = napari.current_viewer()
    slide = find_value(watch(viewer), "slide") if viewer else None
    layers = []
    for one in _paths(path):
        if is_heatmap(one):
            heatmap = open_heatmap(one)
            if slide and not (viewer and find_value(viewer, "slide", heatmap.info.fingerprint)):
                heatmap.check_slide(slide.fingerprint, slide.path)
            layers += [describe(heatmap) for describe in HEATMAP_LAYERS.values()]
        elif one.name.lower().endswith(REGION_SUFFIXES):
            layers.append(regions_layer(read_regions(one), slide, one.stem))
        else:
            layers.append(slide_layer(slide := open_slide(one)))
    return layers
