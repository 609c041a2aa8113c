"""Putting our layers on a viewer, and taking them off."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_softmoe.grading.rounds import ColourScale
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.view.active_slide import active_slide_of
from napari_softmoe.plugin.view.camera import fit_slide, visible_box
from napari_softmoe.plugin.view.layers import (
    HEATMAP_ROLES,
    KEY,
    PROBABILITY,
    LayerData,
    described_tag,
    find_layers,
    heatmap_layers,
    slide_layer,
)
from napari_softmoe.slides.address import list_scenes
from napari_softmoe.slides.slide import Slide, open_slide


def watch(viewer: Any) -> Any:
    """Look after our layers in this viewer, however they get there. Returns the viewer without napari's proxy."""
    active_slide_of(viewer)
    return getattr(viewer, "__wrapped__", viewer)


def put(viewer: Any, described: LayerData, *, create: bool = True) -> Any:
    """Update the layer with this role and slide, or add it. What the user has set on it stays."""
    tag = described_tag(described)
    existing = find_layers(viewer, tag.role, tag.fingerprint)
    with active_slide_of(viewer).arranging():
        if existing:
            return _update(existing[-1], described)
        return viewer.add_layer(Layer.create(*described)) if create else None


def _update(layer: Any, described: LayerData) -> Any:
    data, options, _ = described
    old = layer.metadata[KEY]
    layer.metadata[KEY] = described_tag(described)
    if old.role == "slide" or not np.array_equal(layer.data, data, equal_nan=True):
        _fill(layer, data, options)
    for name in ("scale", "translate"):
        if tuple(getattr(layer, name)) != options[name]:
            setattr(layer, name, options[name])
    if old.fingerprint != layer.metadata[KEY].fingerprint or old.role == "slide":
        layer.units = options["units"]
    layer.name = options["name"]
    return layer


def _fill(layer: Any, data: Any, options: dict[str, Any]) -> None:
    editable = layer.editable
    # Hidden vectors keep the indices of their old data, and fail on fewer.
    hidden_vectors = hasattr(layer, "vector_style") and not layer.visible
    if hidden_vectors:
        layer.visible = True
    layer.data = data
    if "features" in options:
        layer.features = options["features"]
    if "edge_color" in options and len(data):
        layer.edge_color = options["edge_color"]
    layer.editable = editable  # assigning data resets it
    if hidden_vectors:
        layer.visible = False


def remove(viewer: Any, fingerprint: str | None = None, roles: Sequence[str] | None = None) -> None:
    """Remove our layers: all, or those of one slide, or only those with some roles."""
    with active_slide_of(viewer).arranging():
        for layer in reversed(find_layers(viewer, fingerprint=fingerprint)):
            if roles is None or layer.metadata[KEY].role in roles:
                viewer.layers.remove(layer)


def add_slide(viewer: Any, slide: Slide) -> None:
    """Show a slide beside those that are open, and add its file's other scenes out of sight."""
    active = active_slide_of(viewer)
    addresses = list_scenes(slide.path, slide.address.mpp, reader=slide.reader)
    scenes = [slide if address.scene == slide.scene else open_slide(address) for address in addresses]
    with active.arranging():
        for scene in scenes:
            if not find_layers(viewer, "slide", scene.fingerprint):
                put(viewer, slide_layer(scene))
        active.bring(slide.fingerprint)
    fit_slide(viewer)


def show_slide(viewer: Any, slide: Slide) -> None:
    """Show one slide in place of all our layers."""
    remove(viewer)
    add_slide(viewer, slide)


def swap(viewer: Any, described: list[LayerData]) -> None:
    """Show these layers, a slide's first, in place of all of ours."""
    active = active_slide_of(viewer)
    roles = [described_tag(one).role for one in described]
    with active.arranging():
        # Filling a layer anew takes a fraction of the time that removing it and adding another does.
        reused: dict[str, Any] = {}
        for layer in find_layers(viewer):
            role = layer.metadata[KEY].role
            if role in roles and role not in reused:
                reused[role] = _update(layer, described[roles.index(role)])
            else:
                viewer.layers.remove(layer)
        for role, one in zip(roles, described, strict=True):
            if role not in reused:
                put(viewer, one)
        active.bring(described_tag(described[0]).fingerprint)
    fit_slide(viewer)  # only now has the bar over the canvas taken its room


def show_heatmap(viewer: Any, heatmap: Heatmap, colours: ColourScale = PROBABILITY) -> None:
    """Show a heatmap on its slide."""
    put_heatmap(viewer, heatmap_layers(heatmap, colours))


def put_heatmap(viewer: Any, described: list[LayerData], *, create: bool = True) -> None:
    """Take all the `heatmap_steps` at once."""
    with active_slide_of(viewer).arranging():
        for _ in heatmap_steps(viewer, described, create=create):
            pass


def heatmap_steps(viewer: Any, described: list[LayerData], *, create: bool = True) -> Iterator[None]:
    """Make these a slide's heatmap layers, yielding after each: a new one takes napari a tenth of a second.

    Without ``create``, layers are only updated, so that those which the user deleted stay away.
    """
    fingerprint = described_tag(described[0]).fingerprint
    roles = [described_tag(one).role for one in described]
    remove(viewer, fingerprint, [role for role in HEATMAP_ROLES if role not in roles])
    for one in described:
        put(viewer, one, create=create)
        yield
    if create:
        # napari's layer controls then belong to the heatmap.
        for layer in find_layers(viewer, "probability", fingerprint):
            viewer.layers.selection.active = layer


def display_settings(viewer: Any, heatmap: Heatmap) -> dict[str, object]:
    """Describe how a heatmap is shown at this moment."""
    active = active_slide_of(viewer)
    fills = active.layers_of(heatmap, "probability")
    return {
        "colours": fills[-1].metadata[KEY].colours.shows if fills else None,
        "fill": any(layer.visible for layer in fills),
        "outline": any(layer.visible for layer in active.layers_of(heatmap, "outline")),
        "opacity": fills[-1].opacity if fills else None,
        "view_px": visible_box(viewer, heatmap.info.mpp),
    }
