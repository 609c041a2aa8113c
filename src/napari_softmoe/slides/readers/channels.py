"""From the samples that a file stores to 8-bit RGB: their order, their depth and what a fourth one means."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.geometry import Box
from napari_softmoe.core.words import counted
from napari_softmoe.slides.brightfield import check_brightfield
from napari_softmoe.slides.source import Level, Pixels, not_brightfield, on_white

Alpha = Literal["straight", "premultiplied"] | None
_DYE = re.compile(r"dapi|hoechst|fitc|tritc|[gry]fp|\bcy\d|alexa|opal|texas|fluor", re.IGNORECASE)
_NAMES = [re.compile(rf"(^|[\W_])({word}|{word[0]})($|[\W_])", re.IGNORECASE) for word in ("red", "green", "blue")]
_COLOURS = ("FF0000", "00FF00", "0000FF")
_CAMERA_BITS = (8, 10, 12, 14, 16)
_PROBE_PX = 64
_DARK = 30


@dataclass(frozen=True)
class Channel:
    """What a file says about one channel. ``colour`` is the one that it is shown in, as RRGGBB."""

    name: str = ""
    colour: str = ""
    excited: bool = False


@dataclass(frozen=True)
class Samples:
    """How to read the last axis of a file's pixels: where red, green and blue are, and the value of full light."""

    order: tuple[int, ...] = (0, 1, 2)
    white: int = 255
    alpha: Alpha = None
    gamma: float = 1.0
    """The power to which the share of full light is raised."""

    @cached_property
    def _curve(self) -> Pixels:
        return np.asarray((np.linspace(0, 1, self.white + 1) ** self.gamma * 255).round(), np.uint8)

    def to_rgb(self, stored: NDArray[Any]) -> Pixels:
        """Convert (rows, columns, samples). What is transparent becomes glass."""
        rgb = stored[..., :3] if self.order == (0, 1, 2) else stored[..., list(self.order)]
        if self.gamma != 1:
            rgb = self._curve.take(rgb, mode="clip")
        elif stored.dtype != np.uint8:
            rgb = _to_bytes(rgb, self.white)
        if self.alpha is None:
            return rgb
        opacity = _to_bytes(stored[..., 3:4], int(np.iinfo(stored.dtype).max))
        if self.alpha == "premultiplied":
            return np.asarray(np.minimum(rgb, opacity) + (255 - opacity))
        return on_white(np.concatenate([rgb, opacity], axis=-1))


def _to_bytes(values: NDArray[Any], white: int) -> Pixels:
    scaled = (values.astype(np.uint32) * 255 + white // 2) // white
    return np.asarray(np.minimum(scaled, 255), np.uint8)


def _order_by_name(channels: Sequence[Channel]) -> tuple[int, ...] | None:
    matches = [[index for index, channel in enumerate(channels) if name.search(channel.name)] for name in _NAMES]
    order = tuple(found[0] for found in matches if len(found) == 1)
    return order if len(set(order)) == 3 else None


def _order_by_colour(channels: Sequence[Channel]) -> tuple[int, ...] | None:
    colours = [channel.colour.upper() for channel in channels]
    return tuple(map(colours.index, _COLOURS)) if sorted(colours) == sorted(_COLOURS) else None


def _white_of(values: NDArray[Any]) -> int:
    """Cameras store 10 to 14 bits in 16, and seldom say so truly. Under a lamp, something is nearly white."""
    brightest = int(values.max(initial=0)) or 2**16 - 1
    return int(next(2**bits - 1 for bits in _CAMERA_BITS if brightest < 2**bits))


def interpret(
    path: Path,
    count: int,
    dtype: Any,
    probe: Callable[[], NDArray[Any]],
    *,
    declared_rgb: bool,
    channels: Sequence[Channel] = (),
    alpha: Alpha = None,
    gamma: float = 1.0,
) -> Samples:
    """Decide how ``count`` samples make RGB, or refuse what is not a brightfield image.

    ``probe`` decodes a few pixels, as (pixels, samples), and is called only where metadata leaves a doubt.
    """
    dtype = np.dtype(dtype)
    named_order = _order_by_name(channels) if len(channels) == count else None
    enough = count >= 3 if declared_rgb else count == 3 or (count == 4 and named_order is not None)
    if not enough or dtype.kind != "u" or dtype.itemsize > 2:
        raise not_brightfield(path, f"made of {counted(count, 'channel')} of {dtype}, probably fluorescence")
    if any(channel.excited or _DYE.search(channel.name) for channel in channels):
        raise not_brightfield(path, "a fluorescence image")
    order = named_order or (None if declared_rgb else _order_by_colour(channels)) or (0, 1, 2)
    if declared_rgb and dtype.itemsize == 1:
        return Samples(order, alpha=alpha, gamma=gamma)
    probed = probe()
    samples = Samples(order, 255 if dtype.itemsize == 1 else _white_of(probed[:, list(order)]), alpha, gamma)
    # Three channels may be red, green and blue, or three dyes: only the pixels tell.
    pixels = samples.to_rgb(probed)
    check_brightfield(path, pixels)
    lit = pixels[probed.any(-1)]
    if dtype.itemsize == 2 and len(lit) and np.quantile(lit.min(-1), 0.75) < _DARK:
        raise not_brightfield(path, f"a dark {dtype} image, probably fluorescence")
    return samples


def probe_level(level: Level, read: Callable[[Box], NDArray[Any]]) -> NDArray[Any]:
    """Return some pixels from the middle of each ninth of a level, as (pixels, samples)."""
    found = []
    for part in level.box.tiles(-(-level.width // 3), -(-level.height // 3)):
        left = part.left + (part.width - _PROBE_PX) // 2
        top = part.top + (part.height - _PROBE_PX) // 2
        pixels = read(Box(left, top, left + _PROBE_PX, top + _PROBE_PX).clip(part))
        found.append(pixels.reshape(-1, pixels.shape[-1]))
    return np.concatenate(found)
