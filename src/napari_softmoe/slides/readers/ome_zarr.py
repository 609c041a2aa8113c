"""OME-Zarr images, NGFF 0.1 to 0.5, alone or in bioformats2raw's layout."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from napari_softmoe.errors import SlideError
from napari_softmoe.slides.files import is_heatmap
from napari_softmoe.slides.readers.channels import Channels, physical_mpp
from napari_softmoe.slides.source import Header


def _metadata(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)  # NGFF 0.5 puts it one level down


def _scale(owner: dict[str, Any]) -> Any:
    return next((step["scale"] for step in owner.get("coordinateTransformations", ()) if step["type"] == "scale"), 1.0)


class OmeZarrSource:
    """The first image of the store; bioformats2raw puts labels and overviews after it."""

    def __init__(self, path: Path) -> None:
        if is_heatmap(path):
            raise SlideError(path, "is a heatmap, not a slide", "Give the slide that it was made from.")
        group: Any = zarr.open_group(LocalStore(path, read_only=True), mode="r")
        if "multiscales" not in _metadata(group):
            group = group["0"]
        pyramid = _metadata(group)["multiscales"][0]
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
        letters = "".join("C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in axes)
        names = [channel.get("label") for channel in _metadata(group).get("omero", {}).get("channels", ())]
        channels = Channels(path, [group[level["path"]] for level in pyramid["datasets"]], letters, names)
        scale = np.ones(len(axes)) * _scale(pyramid["datasets"][0]) * _scale(pyramid)
        sizes = [(scale[letters.index(axis)], axes[letters.index(axis)].get("unit")) for axis in "XY"]
        self.header = Header("ome-zarr", channels.levels, physical_mpp(*sizes))
        self.read = channels.read

    def close(self) -> None:
        """A Zarr store keeps no file open."""
