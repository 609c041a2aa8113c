"""OME-Zarr images, NGFF 0.1 to 0.5, alone or several in one store, as bioformats2raw writes them."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.files import is_heatmap
from napari_softmoe.slides.readers.channels import Channel, interpret, probe_level
from napari_softmoe.slides.readers.ome_xml import OmeImage, ome_images
from napari_softmoe.slides.readers.scenes import Picture, choose_scenes
from napari_softmoe.slides.readers.units import micrometres
from napari_softmoe.slides.source import (
    Header,
    Level,
    Pixels,
    check_tile,
    levels_of,
    not_brightfield,
    pixel_size,
    unsupported,
)


def _metadata(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)  # NGFF 0.5 puts it one level down


class _Image:
    """One multiscale image. Its ``axes`` are letters: Y, X, C for colour, and others."""

    def __init__(self, group: Any, described: OmeImage | None) -> None:
        pyramid = _metadata(group)["multiscales"][0]
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
        self.axes = "".join("C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in axes)
        self._xy = [self.axes.index("X"), self.axes.index("Y")]
        self._datasets = pyramid["datasets"]
        self.arrays = [group[dataset["path"]] for dataset in self._datasets]
        self.sizes = [(array.shape[self._xy[0]], array.shape[self._xy[1]]) for array in self.arrays]
        scale = self._step(self._datasets[0], "scale", 1) * self._step(pyramid, "scale", 1)
        stated = pixel_size(*map(micrometres, scale, [axes[index].get("unit") for index in self._xy]))
        self.pixel_um = stated or (described.pixel_um if described else None)
        self.other_mpps = (described.pixel_um or ())[:1] if described else ()
        self.name = str(pyramid.get("name") or (described.name if described else ""))
        shown = _metadata(group).get("omero", {}).get("channels", ())
        self.channels = [Channel(str(one.get("label", "")), str(one.get("color", "")).lstrip("#")) for one in shown]
        if described and not self.channels:
            self.channels = list(described.channels)

    def _step(self, owner: dict[str, Any], kind: str, default: float) -> NDArray[np.float64]:
        """Return the x and y of a scale or a translation."""
        for step in owner.get("coordinateTransformations", ()):
            if step["type"] == kind and kind in step:
                return np.array(step[kind], float)[self._xy]
        return np.full(2, default, float)

    def levels(self) -> dict[int, Level]:
        """Return the levels that lie on level 0, by their position in the file.

        Writers pad and crop levels, so the stated scale counts, unless it is the same for all.
        """
        scales = [self._step(dataset, "scale", 1) for dataset in self._datasets]
        if np.allclose(scales, scales[0], atol=0):
            return dict(enumerate(levels_of(self.sizes)))
        shifts = [self._step(dataset, "translation", 0) for dataset in self._datasets]
        full = self.sizes[0]
        levels = {0: Level(*full, 1.0)}
        for index, (width, height) in enumerate(self.sizes):
            factors = scales[index] / scales[0]
            downsample = round(float(factors.mean()), 6)
            by_size = np.divide(full, (width, height))
            if by_size.min() > 1.4 * downsample:
                # No crop is that small: bioformats2raw says "half" of a scanner's own level, whatever its scale.
                factors = by_size
                downsample = levels_of([full, (width, height)])[1].downsample
            wanted = [math.ceil(side / downsample) for side in full]
            square = abs(factors[0] / factors[1] - 1) * min(wanted) <= 2
            in_place = bool((abs(shifts[index] - shifts[0]) <= scales[index]).all())
            covers = width >= wanted[0] - 2 and height >= wanted[1] - 2
            if square and in_place and covers and downsample > levels[max(levels)].downsample:
                levels[index] = Level(min(width, wanted[0]), min(height, wanted[1]), downsample)
        return levels


def _images(path: Path) -> list[_Image]:
    root: Any = zarr.open_group(LocalStore(path, read_only=True), mode="r")
    if "multiscales" in _metadata(root):
        return [_Image(root, None)]
    if "plate" in _metadata(root):
        raise unsupported(path, "is a plate of wells")
    xml = path / "OME" / "METADATA.ome.xml"
    described = {str(index): image for index, image in enumerate(ome_images(xml.read_bytes()) if xml.exists() else ())}
    folders = [child.name for child in path.iterdir() if child.is_dir() and not child.name.startswith(".")]
    images = []
    for name in sorted(folders, key=lambda name: (len(name), name)):
        # A numbered folder is an image, and failing to read it must not go unsaid.
        group = root[name] if name.isdigit() else root.get(name)
        if name.isdigit() or (group is not None and "multiscales" in _metadata(group)):
            images.append(_Image(group, described.get(name)))
    if not images:
        raise unsupported(path, "is a Zarr store with no OME image")
    return images


def _scenes(path: Path) -> list[_Image]:
    if is_heatmap(path):
        raise SlideError(path, "is a heatmap, not a slide", "Give the slide that it was made from.")
    images = _images(path)
    pictures = [Picture(image.name, *image.sizes[0], image.pixel_um[0] if image.pixel_um else None) for image in images]
    return [images[index] for index in choose_scenes(pictures)]


class OmeZarrSource:
    """One scene of the store."""

    @staticmethod
    def count_scenes(path: Path) -> int:
        return len(_scenes(path))

    def __init__(self, path: Path, scene: int = 1) -> None:
        image = _scenes(path)[scene - 1]
        self._path = path
        self._axes = image.axes
        lengths = dict(zip(image.axes, image.arrays[0].shape, strict=True))
        if any(length > 1 for axis, length in lengths.items() if axis not in "YXC"):
            raise not_brightfield(path, "a z-stack or another stack of images")
        levels = image.levels()
        self._arrays = [image.arrays[index] for index in levels]
        for array in self._arrays:
            check_tile(path, array.chunks[image.axes.index("X")], array.chunks[image.axes.index("Y")])
        self.header = Header("ome-zarr", tuple(levels.values()), image.pixel_um, other_mpps=image.other_mpps)
        probe = partial(probe_level, self.header.levels[-1], partial(self._read_stored, -1))
        count = lengths.get("C", 1)
        self._samples = interpret(
            path, count, self._arrays[0].dtype, probe, declared_rgb=False, channels=image.channels
        )

    def _read_stored(self, level: int, box: Box) -> NDArray[Any]:
        wanted = dict(zip("YXC", (*box.slices(), slice(None)), strict=True))
        pixels = np.asarray(self._arrays[level][tuple(wanted.get(axis, 0) for axis in self._axes)])
        kept = [axis for axis in self._axes if axis in wanted]
        return pixels.transpose([kept.index(axis) for axis in wanted])

    def read(self, level: int, box: Box) -> Pixels:
        return np.ascontiguousarray(self._samples.to_rgb(self._read_stored(level, box)))

    def gaps(self, level: int) -> list[Box]:
        """Zarr gives its fill value for a chunk whose file is missing, whether it was never written or never copied."""
        array = self._arrays[level]
        file_shape = array.shards or array.chunks
        x, y = self._axes.index("X"), self._axes.index("Y")
        gaps = []
        for place in np.ndindex(*(math.ceil(side / step) for side, step in zip(array.shape, file_shape, strict=True))):
            if not (self._path / array.path / array.metadata.encode_chunk_key(place)).exists():
                gap = Box.of_tile(place[y], place[x], file_shape[x], file_shape[y])
                gaps.append(gap.clip(self.header.levels[level].box))
        return [gap for gap in dict.fromkeys(gaps) if not gap.empty]

    def close(self) -> None:
        """A Zarr store keeps no file open."""
