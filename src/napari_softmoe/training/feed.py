"""From a bag to the tensor that the trained part of the network takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_softmoe.model_spec import Vit
from napari_softmoe.models.network import Network
from napari_softmoe.slides.source import Pixels
from napari_softmoe.storage import digest
from napari_softmoe.training.augment import augment
from napari_softmoe.training.bags import Bag
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.trunk_cache import TrunkCache

_CPU_CHUNK = 4


@dataclass(frozen=True)
class Fetched:
    """A view of a bag: the trunk's cached output, or else pixels."""

    key: str
    values: np.ndarray


class Feed:
    """`fetch` reads and decodes, and may run ahead in another thread. `tensor` runs the trunk where it must."""

    def __init__(
        self, network: Network, recipe: Recipe, trunk_sha256: str, read: Callable[[Bag], Pixels], device: torch.device
    ) -> None:
        self._network, self._settings, self._read, self._device = network, recipe.augment, read, device
        precision, cuda = recipe.hardware.precision, device.type == "cuda"
        mixed = precision == "bfloat16" or (precision == "auto" and cuda and torch.cuda.is_bf16_supported())
        self.autocast = partial(torch.autocast, device.type, torch.bfloat16, enabled=mixed)
        frozen = sorted(name for name in network.state_dict() if network.in_trunk(name))
        tail = network.architecture.tail
        pool = tail.trained == "head" and tail.pool
        key = digest(trunk_sha256, frozen, network.preprocessing.model_dump(), pool, tail.look_back)
        key = key[:32] + "-bfloat16" * mixed
        self._cache = TrunkCache(key, recipe.hardware.cache_gb) if network.has_trunk else None

    def fetch(self, bag: Bag, rng: np.random.Generator | None = None) -> Fetched:
        """Return the plain bag, or with ``rng`` one of its training views."""
        view = 0 if rng is None else int(rng.integers(self._settings.views if self._cache else 2**62))
        varied = self._settings.model_dump(include={"flips", "stain", "zoom"})
        key = digest(bag.key, view, view and varied)[:32]
        if self._cache and (cached := self._cache.get(key)) is not None:
            return Fetched(key, cached)
        pixels = self._read(bag)
        return Fetched(key, augment(pixels, self._settings, np.random.default_rng(int(key, 16))) if view else pixels)

    @torch.no_grad()
    def tensor(self, fetched: Fetched, rng: np.random.Generator | None = None) -> Tensor:
        """Return the trunk's output for a bag, with ``rng`` less the tokens that a training step drops."""
        values, network, device = fetched.values, self._network, self._device
        if values.dtype == np.uint8:
            images = network.normalise(torch.from_numpy(values).to(device))
            if not self._cache:
                return images
            if (cached := self._cache.get(fetched.key)) is None:
                parts = images.split(_CPU_CHUNK if device.type == "cpu" else len(images))
                with self.autocast():
                    output = torch.cat([network.trunk(part) for part in parts]).float()
                # Rounded even when it is not stored, so that the cache's size never changes the result.
                cached = output.clamp(-65504, 65504).half().cpu().numpy()
                self._cache.put(fetched.key, cached)
            values = cached
        shape = network.architecture.backbone
        if rng is not None and isinstance(shape, Vit) and values.ndim == 3 and self._settings.keep_tokens < 1:
            first, end = 1 + shape.registers, values.shape[1] - network.summary_rows
            kept = first + rng.permutation(end - first)[: max(1, round((end - first) * self._settings.keep_tokens))]
            values = values[:, np.r_[:first, kept, end : values.shape[1]]]
        return torch.from_numpy(np.array(values, order="C")).to(device).float()
