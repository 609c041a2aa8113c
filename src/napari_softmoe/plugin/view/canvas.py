"""What a viewer does for our layers: keep them aligned and on their scale, and move the camera over them."""

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_softmoe.geometry import Box, placement, slide_to_world, world_to_slide
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.view.layers import (
    HEATMAP_LAYERS,
    KEY,
    OUTLINE_PX,
    LayerData,
    Tag,
    cutoff_layer,
    find_layers,
    probability_layer,
    slide_layer,
    tag_of,
)
from napari_softmoe.slides.slide import Slide, open_slide

STYLES = ("probability", "rank", "outline")
_HOTSPOT_CELLS = 4
_watched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def watch(viewer: Any) -> Any:
    """Look after our layers in this viewer, however they get there. Returns the viewer without napari's proxy."""
    viewer = getattr(viewer, "__wrapped__", viewer)
    if id(viewer) not in _watched:
        _watched[id(viewer)] = viewer
        weak = weakref.proxy(viewer)
        viewer.layers.events.inserted.connect(lambda event: _dress(weak, event.value))
        viewer.scene.camera.events.zoom.connect(lambda event: _thin_outlines(weak))
        for layer in viewer.layers:
            _dress(viewer, layer)
    return viewer


def _hold_scale(layer: Any, event: object) -> None:
    # Auto-contrast would make a benign heatmap look hot.
    if tuple(layer.contrast_limits) != (0, 1):
        layer.contrast_limits = (0, 1)


def _dress(viewer: Any, layer: Any) -> None:
    if (tag := tag_of(layer)) is None:
        return
    viewer.canvas.overlays.scale_bar.visible = True
    viewer.canvas.overlays.scale_bar.box = True
    layer.editable = tag.role in ("tissue", "drawing", "regions")
    if tag.role == "probability":
        layer.colorbar.visible = layer.colorbar.box = True
        layer.events.contrast_limits.connect(partial(_hold_scale, weakref.proxy(layer)))
    if tag.role in ("slide", "probability"):
        # A heatmap knows the mpp that its slide was scored at, even if the file does not.
        for heatmap_layer in find_layers(viewer, "probability", tag.fingerprint)[-1:]:
            for image in find_layers(viewer, "slide", tag.fingerprint):
                set_mpp(image, heatmap_layer.metadata[KEY].value.info.mpp)
    _thin_outlines(viewer)


def _thin_outlines(viewer: Any) -> None:
    for layer in find_layers(viewer):
        width = OUTLINE_PX / viewer.scene.camera.zoom / layer.scale[-1]
        if hasattr(layer, "vector_style") and not 0.9 < layer.edge_width / width < 1.1:
            layer.edge_width = width
        # Shapes are slow to restyle, so they follow the zoom in coarser steps.
        elif hasattr(layer, "shape_type") and not 0.5 < layer.current_edge_width / width < 2:
            layer.edge_width = layer.current_edge_width = width


def set_mpp(layer: Any, mpp: float | None) -> None:
    """Give a slide's layer another resolution."""
    old = layer.metadata[KEY].value
    if old.mpp != mpp:
        slide = open_slide(old.path, mpp, reader=old.reader)
        layer.metadata[KEY] = Tag("slide", slide.fingerprint, slide)
        for name, value in placement(1, slide.mpp).items():
            setattr(layer, name, value)


def put(viewer: Any, described: LayerData, *, create: bool = True, on_top: bool = False) -> Any:
    """Update the layer with this role and slide, or add it. What the user has set on it stays."""
    data, options, kind = described
    tag = options["metadata"][KEY]
    existing = find_layers(viewer, tag.role, tag.fingerprint)
    if not existing:
        return viewer.add_layer(Layer.create(data, options, kind)) if create else None
    layer = existing[-1]
    if on_top and any(not hasattr(other, "vector_style") for other in viewer.layers[viewer.layers.index(layer) :]):
        viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
    return _update(layer, described)


def _update(layer: Any, described: LayerData) -> Any:
    data, options, _ = described
    old, editable, layer.metadata[KEY] = layer.metadata[KEY], layer.editable, options["metadata"][KEY]
    if old.role == "slide" or not np.array_equal(layer.data, data, equal_nan=True):
        # Hidden vectors keep the indices of their old data, and fail on fewer.
        # Others are left alone: setting `visible`, even to what it is, rebuilds napari's whole scene.
        if unhidden := hasattr(layer, "vector_style") and not layer.visible:
            layer.visible = True
        layer.data = data
        if "features" in options:
            layer.features = options["features"]
        if "edge_color" in options and len(data):
            layer.edge_color = options["edge_color"]
        layer.editable = editable  # assigning data resets it
        if unhidden:
            layer.visible = False
    for name in ("scale", "translate"):
        if tuple(getattr(layer, name)) != options[name]:
            setattr(layer, name, options[name])
    if old.fingerprint != layer.metadata[KEY].fingerprint:
        layer.name, layer.units = options["name"], options["units"]
    return layer


def remove(viewer: Any, fingerprint: str | None = None, *, keep: tuple[str, ...] = ()) -> None:
    """Remove our layers, or those of one slide, but for some roles."""
    for layer in reversed(find_layers(viewer, fingerprint=fingerprint)):
        if layer.metadata[KEY].role not in keep:
            viewer.layers.remove(layer)


def show_only(viewer: Any, fingerprint: str) -> None:
    """Hide the layers of other slides, which all lie at the same origin, and bring back those of this one."""
    for layer in find_layers(viewer):
        if layer.metadata[KEY].fingerprint not in (fingerprint, ""):
            layer.metadata.setdefault("softmoe_was_visible", layer.visible)
            layer.visible = False
        else:
            layer.visible = layer.metadata.pop("softmoe_was_visible", layer.visible)


def show_slide(viewer: Any, slide: Slide) -> None:
    """Show one slide in place of all our layers."""
    remove(viewer := watch(viewer))
    swap(viewer, [slide_layer(slide)])


def swap(viewer: Any, described: list[LayerData]) -> None:
    """Show these layers, a slide's first, in place of all of ours."""
    # Filling a layer anew takes a fraction of the time that removing it and adding another does.
    old, roles = find_layers(viewer), [options["metadata"][KEY].role for _, options, _ in described]
    kept = [layer for layer in old if layer.metadata[KEY].role in roles]
    if [layer.metadata[KEY].role for layer in kept] != roles:
        kept = []
    for layer in old:
        if layer not in kept:
            viewer.layers.remove(layer)
    layers = list(map(_update, kept, described)) or [put(viewer, one) for one in described]
    viewer.fit_to_view(layers=layers[:1])


def display_settings(viewer: Any, heatmap: Heatmap) -> dict[str, object]:
    """Describe how a heatmap is shown at this moment."""
    fill, outline = (find_layers(viewer, role, heatmap.info.fingerprint) for role in ("probability", "outline"))
    return {
        "colours": fill[-1].name if fill else None,
        "fill": any(layer.visible for layer in fill),
        "outline": any(layer.visible for layer in outline),
        "opacity": fill[-1].opacity if fill else None,
        "view_px": visible_box(viewer, heatmap.info.mpp),
    }


def show_heatmap(viewer: Any, heatmap: Heatmap, style: str = "probability", *, create: bool = True) -> None:
    """Show a heatmap's layers, in one of `STYLES`. Without ``create``, those that the user deleted stay away."""
    for _ in heatmap_steps(viewer, heatmap, style, create=create):
        pass


def select_heatmap(viewer: Any, fingerprint: str) -> None:
    """Give napari's layer controls to the heatmap, whose opacity is what people reach for."""
    for layer in find_layers(viewer, "probability", fingerprint):
        viewer.layers.selection.active = layer


def heatmap_steps(viewer: Any, heatmap: Heatmap, style: str, *, create: bool = True) -> Iterator[None]:
    """Do what `show_heatmap` does, yielding after each layer: a new one takes napari a tenth of a second."""
    fingerprint = heatmap.info.fingerprint
    for role, describe in HEATMAP_LAYERS.items():
        described = probability_layer(heatmap, rank=style == "rank") if role == "probability" else describe(heatmap)
        layer = put(watch(viewer), described, create=create)
        if role == "probability" and create:
            layer.name = described[1]["name"]
            if layer.visible == (style == "outline"):
                layer.visible = not layer.visible
        yield
    if style == "outline":
        put(viewer, cutoff_layer(heatmap), create=create)
    else:
        for layer in find_layers(viewer, "outline", fingerprint):
            viewer.layers.remove(layer)
    if create:
        select_heatmap(viewer, fingerprint)


def visible_box(viewer: Any, mpp: float | None) -> Box:
    """Return the level-0 pixels that are on screen."""
    camera = viewer.scene.camera
    half = np.array(viewer.canvas.size) / 2 / camera.zoom
    corners = world_to_slide([camera.center[-2:] - half, camera.center[-2:] + half], mpp)
    return Box(*corners.round().astype(int).ravel().tolist())


def fly_to(viewer: Any, xy: tuple[float, float], mpp: float | None, cell_px: float | None = None) -> None:
    """Centre the camera on a slide position; given a cell's size, zoom until a few cells fill the canvas."""
    camera = viewer.scene.camera
    camera.center = (0, *slide_to_world(xy, mpp))
    if cell_px:
        camera.zoom = min(viewer.canvas.size) / (_HOTSPOT_CELLS * cell_px * (mpp or 1))
