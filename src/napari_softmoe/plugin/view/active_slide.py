"""Which slide a viewer shows. All slides lie at one origin, so only one may be visible, with only its own overlays."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from qtpy.QtCore import QObject, Signal

from napari_softmoe.core.geometry import placement
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.view.layers import KEY, OUTLINE_PX, Tag, find_layers, tag_of
from napari_softmoe.slides.slide import Slide, open_slide

_WANTED = "softmoe_wanted"
"""In the metadata of a layer that is put away: whether it is visible when it comes back."""
_EDITABLE = ("tissue", "drawing", "regions")
_by_viewer: dict[int, "ActiveSlide"] = {}


def active_slide_of(viewer: Any) -> "ActiveSlide":
    """Return the `ActiveSlide` of a viewer, which from now on looks after our layers however they get there."""
    viewer = getattr(viewer, "__wrapped__", viewer)
    if id(viewer) not in _by_viewer:
        _by_viewer[id(viewer)] = ActiveSlide(viewer)
        weakref.finalize(viewer, _by_viewer.pop, id(viewer))
    return _by_viewer[id(viewer)]


def _set_visible(layer: Any, visible: bool) -> None:
    if layer.visible != visible:  # setting it, even to what it is, rebuilds napari's whole scene
        layer.visible = visible


def is_wanted(layer: Any) -> bool:
    """Tell whether a layer is visible, or will be when its slide's overlays are."""
    return bool(layer.metadata.get(_WANTED, layer.visible))


def want(layer: Any, visible: bool) -> None:
    """Show or hide a layer, now or when its slide's overlays come back."""
    if _WANTED in layer.metadata:
        layer.metadata[_WANTED] = visible
    else:
        _set_visible(layer, visible)


def set_mpp(layer: Any, mpp: float | None) -> None:
    """Give a slide's layer another resolution."""
    old = layer.metadata[KEY].value
    if old.mpp != mpp:
        slide = open_slide(replace(old.address, mpp=mpp))
        layer.metadata[KEY] = Tag("slide", slide.fingerprint, slide)
        for name, value in placement(1, slide.mpp).items():
            setattr(layer, name, value)


class ActiveSlide(QObject):  # type: ignore[misc]
    """The slide that was last added or shown, by whatever means: a widget, a dropped file, an eye icon."""

    changed = Signal()
    """Our layers, their content or their visibility have changed. Whoever hears it must not change layers at once."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = weakref.proxy(viewer)
        self.fingerprint = ""
        self.overlays_shown = True
        self.has_legend = False
        self._arranging = False
        viewer.layers.events.inserted.connect(self._inserted)
        viewer.layers.events.removed.connect(self._removed)
        viewer.scene.camera.events.zoom.connect(self.thin_outlines)
        for layer in find_layers(viewer):
            self._adopt(layer)

    def layers(self, role: str) -> list[Any]:
        """Return the layers of one role that belong to the active slide."""
        return find_layers(self.viewer, role, self.fingerprint)

    def top(self, role: str) -> Any:
        """Return the one of those layers that lies on top of what can be seen, or None."""
        layers = sorted(self.layers(role), key=is_wanted)
        return layers[-1] if layers else None

    @property
    def slide(self) -> Slide | None:
        layer = self.top("slide")
        return layer.metadata[KEY].value if layer is not None else None

    @property
    def slide_in_view(self) -> bool:
        return any(layer.visible for layer in self.layers("slide"))

    @property
    def heatmap(self) -> Heatmap | None:
        layer = self.top("probability")
        return layer.metadata[KEY].value if layer is not None else None

    def layers_of(self, heatmap: Heatmap, role: str) -> list[Any]:
        """A slide can have the layers of several models' heatmaps."""
        return [layer for layer in self.layers(role) if layer.metadata[KEY].value is heatmap]

    @property
    def heatmap_in_view(self) -> bool:
        return any(layer.visible for layer in (*self.layers("probability"), *self.layers("outline")))

    @contextmanager
    def arranging(self) -> Iterator[None]:
        """Change layers without each step being taken for the user's, and say so once at the end."""
        already = self._arranging
        self._arranging = True
        try:
            yield
        finally:
            self._arranging = already
        if not already:
            self.thin_outlines()
            self.changed.emit()

    def bring(self, fingerprint: str) -> None:
        """Show a slide with its overlays, and put all others away."""
        with self.arranging():
            self.fingerprint = fingerprint
            self.overlays_shown = True
            for layer in find_layers(self.viewer, "slide"):
                _set_visible(layer, layer.metadata[KEY].fingerprint == fingerprint)
            self._arrange_overlays()

    def show_overlays(self, shown: bool) -> None:
        with self.arranging():
            self.overlays_shown = shown
            self._arrange_overlays()

    def _arrange_overlays(self) -> None:
        shown = self.overlays_shown and (self.slide_in_view or not self.layers("slide"))
        for layer in find_layers(self.viewer):
            tag = layer.metadata[KEY]
            if tag.role == "slide" or not tag.fingerprint:
                continue
            if shown and tag.fingerprint == self.fingerprint:
                _set_visible(layer, layer.metadata.pop(_WANTED, layer.visible))
            else:
                layer.metadata.setdefault(_WANTED, layer.visible)
                _set_visible(layer, False)

    def _inserted(self, event: Any) -> None:
        if tag_of(event.value):
            self._adopt(event.value)

    def _adopt(self, layer: Any) -> None:
        tag = layer.metadata[KEY]
        with self.arranging():
            scale_bar = self.viewer.canvas.overlays.scale_bar
            scale_bar.visible = True
            scale_bar.box = True
            layer.editable = tag.role in _EDITABLE
            layer.events.visible.connect(self._eye_clicked)
            if tag.role == "probability":
                layer.colorbar.box = True
                layer.colorbar.visible = not self.has_legend
                layer.events.contrast_limits.connect(self._hold_scale)
                layer.events.opacity.connect(self._announce)
            if tag.role in ("slide", "probability"):
                self._share_mpp(tag.fingerprint)
            if tag.fingerprint and layer.visible:
                self.bring(tag.fingerprint)
            else:
                self._arrange_overlays()

    def _share_mpp(self, fingerprint: str) -> None:
        """A heatmap knows the resolution that its slide was scored at, even if the file does not."""
        for heatmap_layer in find_layers(self.viewer, "probability", fingerprint)[-1:]:
            for image in find_layers(self.viewer, "slide", fingerprint):
                set_mpp(image, heatmap_layer.metadata[KEY].value.info.mpp)

    def _removed(self, event: Any) -> None:
        if tag := tag_of(event.value):
            with self.arranging():
                slides = find_layers(self.viewer, "slide")
                if slides and tag.role == "slide" and not self.layers("slide"):
                    self.bring(slides[-1].metadata[KEY].fingerprint)

    def _eye_clicked(self, event: Any) -> None:
        layer = event.source
        tag = layer.metadata[KEY]
        if self._arranging or not tag.fingerprint:
            return
        with self.arranging():
            layer.metadata.pop(_WANTED, None)
            if layer.visible and (tag.role == "slide" or tag.fingerprint != self.fingerprint):
                self.bring(tag.fingerprint)
            elif tag.role == "slide" or (layer.visible and not self.overlays_shown):
                self.show_overlays(True)

    def _announce(self) -> None:
        if not self._arranging:
            self.changed.emit()

    def _hold_scale(self, event: Any) -> None:
        # Auto-contrast would make a benign heatmap look hot.
        if tuple(event.source.contrast_limits) != (0, 1):
            event.source.contrast_limits = (0, 1)

    def thin_outlines(self) -> None:
        """Keep lines about as thick on screen at any zoom. Restyling is slow, so they follow it in steps."""
        for layer in find_layers(self.viewer):
            width = OUTLINE_PX / self.viewer.scene.camera.zoom / layer.scale[-1]
            if hasattr(layer, "vector_style") and layer.visible and not 0.7 < layer.edge_width / width < 1.4:
                layer.edge_width = width
            elif hasattr(layer, "shape_type") and not 0.5 < layer.current_edge_width / width < 2:
                layer.edge_width = width
                layer.current_edge_width = width
