"""The napari reader: slides, heatmaps and annotation files."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_softmoe.core.errors import SlideError, SoftMoEError
from napari_softmoe.slides.dicom import is_dicom
from napari_softmoe.slides.files import is_heatmap, is_slide_folder, suffix_of

if TYPE_CHECKING:
    from napari_softmoe.plugin.view.layers import LayerData
    from napari_softmoe.slides.slide import Slide

REGION_SUFFIXES = (".geojson", ".geojson.gz", ".json", ".json.gz", ".xml", ".annotations", ".ndpa")


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(one) for one in (path if isinstance(path, list) else [path])]


def _is_regions(path: Path) -> bool:
    return path.name.lower().endswith(REGION_SUFFIXES)


def _is_known(path: Path) -> bool:
    if path.is_dir():
        return is_slide_folder(path) or is_heatmap(path)
    return bool(suffix_of(path.name)) or _is_regions(path) or is_dicom(path)


def get_reader(path: str | list[str]) -> "Callable[[str | list[str]], list[LayerData]] | None":
    """Return `read` if every path is of a kind that it knows."""
    return read if all(map(_is_known, _paths(path))) else None


def _open_scenes(path: Path) -> "list[Slide]":
    """Open every scene that can be, and name those that cannot."""
    from napari.utils.notifications import show_info, show_warning

    from napari_softmoe.slides.address import find_addresses
    from napari_softmoe.slides.slide import open_slide

    scenes = []
    failures = []
    for address in find_addresses([path]):
        try:
            scenes.append(open_slide(address))
        except SlideError as error:
            failures.append(error)
    if not scenes:
        raise failures[0]
    for problem in (*failures, *(warning for scene in scenes for warning in scene.warnings)):
        show_warning(str(problem))
    if len(scenes) > 1:
        show_info(f"This file has {len(scenes)} scenes, each in a layer of its own. Click a layer's eye to show it.")
    return scenes


def _scene_layers(scenes: "list[Slide]") -> "list[LayerData]":
    """Scenes would cover each other, so the first lies on top and the others are hidden."""
    from napari_softmoe.plugin.view.layers import slide_layer

    layers = []
    for scene in reversed(scenes):
        data, options, kind = slide_layer(scene)
        layers.append((data, options | {"visible": scene is scenes[0]}, kind))
    return layers


def _show_only(fingerprint: str, viewer: Any, coming: "list[LayerData]") -> bool:
    """Show the slide with that fingerprint and hide the others, if it is open or about to be."""
    from napari_softmoe.plugin.view.layers import KEY, find_layers

    present = [(layer, layer.metadata[KEY]) for layer in (find_layers(viewer, "slide") if viewer else ())]
    tagged = [(options, options["metadata"][KEY]) for _, options, _ in coming]
    added = [(options, tag) for options, tag in tagged if tag.role == "slide"]
    if not any(tag.fingerprint == fingerprint for _, tag in (*present, *added)):
        return False
    for layer, tag in present:
        layer.visible = tag.fingerprint == fingerprint
    for options, tag in added:
        options["visible"] = tag.fingerprint == fingerprint
    return True


def read(path: str | list[str]) -> "list[LayerData]":
    """Describe files as layers. A slide's pixels are not decoded until they are on screen."""
    import napari
    from napari.utils.notifications import show_error

    viewer = napari.current_viewer()
    try:
        return _layers(_paths(path), viewer)
    except SoftMoEError as error:
        if viewer:
            show_error(str(error))  # napari's own notice says only that the plugin "gave an error"
        raise


def _layers(paths: list[Path], viewer: Any) -> "list[LayerData]":
    from napari_softmoe.heatmaps.store import open_heatmap
    from napari_softmoe.plugin.view.canvas import watch
    from napari_softmoe.plugin.view.layers import find_value, heatmap_layers
    from napari_softmoe.plugin.view.region_layers import regions_layer
    from napari_softmoe.regions.files import read_regions

    slide = find_value(watch(viewer), "slide") if viewer else None
    layers: list[LayerData] = []
    for one in paths:
        if is_heatmap(one):
            heatmap = open_heatmap(one)
            if slide and not _show_only(heatmap.info.fingerprint, viewer, layers):
                heatmap.check_slide(slide.fingerprint, slide.path)
            layers += heatmap_layers(heatmap)
        elif _is_regions(one):
            regions = read_regions(one, slide=slide.path if slide else None)
            layers.append(regions_layer(regions, slide, one.stem))
        else:
            scenes = _open_scenes(one)
            slide = scenes[0]
            layers += _scene_layers(scenes)
    return layers
