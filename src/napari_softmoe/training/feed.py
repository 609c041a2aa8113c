"""From a bag to the tensor that the trained part of the network takes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_softmoe.caches import Cache
from napari_softmoe.model_spec import Vit
from napari_softmoe.models.network import Network
from napari_softmoe.storage import digest
from napari_softmoe.training.augment import augment
from napari_softmoe.training.bags import Bag
from napari_softmoe.training.reading import SectionReader
from napari_softmoe.training.recipe import Recipe

CPU_CHUNK = 4
_LARGEST_HALF = 65504


class Autocast:
    """Call it for a block of mixed precision, where the recipe and the device have that."""

    def __init__(self, precision: str, device: torch.device) -> None:
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.enabled = precision == "bfloat16" or (precision == "auto" and native)
        self._device_type = device.type

    def __call__(self) -> torch.autocast:
        return torch.autocast(self._device_type, torch.bfloat16, enabled=self.enabled)


def trunk_cache(recipe: Recipe) -> Cache:
    return Cache("trunk-output", recipe.hardware.cache_gb, hold=True)


def halved(output: Tensor) -> np.ndarray:
    """Round the trunk's output as it is cached, even when it is not, so that the cache never changes a result."""
    return output.float().clamp(-_LARGEST_HALF, _LARGEST_HALF).half().cpu().numpy()


@dataclass(frozen=True)
class Fetched:
    """A view of a bag: the trunk's cached output, or else pixels."""

    key: str
    values: np.ndarray


class Feed:
    """`fetch` reads and decodes, and may run ahead in another thread. `tensor` runs the trunk where it must."""

    def __init__(self, network: Network, recipe: Recipe, trunk_sha256: str, device: torch.device) -> None:
        self._network = network
        self._settings = recipe.augment
        self._device = device
        self._reader = SectionReader(network.preprocessing)
        self.autocast = Autocast(recipe.hardware.precision, device)
        frozen = sorted(name for name in network.state_dict() if network.in_trunk(name))
        tail = network.architecture.tail
        pool = tail.trained == "head" and tail.pool
        trunk = (
            trunk_sha256,
            network.architecture.backbone.model_dump(),
            frozen,
            pool,
            tail.look_back,
            self.autocast.enabled,
        )
        self._trunk_key = digest(*trunk, network.preprocessing.model_dump())
        self._cache = trunk_cache(recipe) if network.has_trunk else None

    def fetch(self, bag: Bag, rng: np.random.Generator | None = None) -> Fetched:
        """Return the plain bag, or with ``rng`` one of its training views."""
        view = 0 if rng is None else int(rng.integers(self._settings.views if self._cache else 2**62))
        varied = self._settings.model_dump(include={"flips", "stain", "zoom"})
        view_key = digest(bag.key, view, view and varied)[:32]
        key = digest(self._trunk_key, bag.section.pixels_key, view_key)[:32]
        cached = self._cache.get(key) if self._cache else None
        if cached is not None:
            return Fetched(key, cached)
        pixels = self._reader.cells(bag.section, bag.cells)
        if view:
            pixels = augment(pixels, self._settings, np.random.default_rng(int(view_key, 16)))
        return Fetched(key, pixels)

    def _images(self, pixels: np.ndarray) -> Tensor:
        return self._network.normalise(torch.from_numpy(pixels).to(self._device))

    def _run_trunk(self, pixels: np.ndarray) -> np.ndarray:
        parts = self._images(pixels).split(CPU_CHUNK if self._device.type == "cpu" else len(pixels))
        with self.autocast():
            return halved(torch.cat([self._network.trunk(part) for part in parts]))

    def _with_fewer_tokens(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = self._network.architecture.backbone
        if not isinstance(shape, Vit) or values.ndim != 3 or self._settings.keep_tokens == 1:
            return values
        first = 1 + shape.registers
        end = values.shape[1] - self._network.summary_rows
        count = max(1, round((end - first) * self._settings.keep_tokens))
        kept = first + rng.permutation(end - first)[:count]
        return values[:, np.r_[:first, kept, end : values.shape[1]]]

    @torch.no_grad()
    def tensor(self, fetched: Fetched, rng: np.random.Generator | None = None) -> Tensor:
        """Return the trunk's output for a bag, with ``rng`` less the tokens that a training step drops."""
        values = fetched.values
        if self._cache is None:
            return self._images(values)
        if values.dtype == np.uint8:
            values = self._cache.array(fetched.key, lambda: self._run_trunk(fetched.values))
        if rng is not None:
            values = self._with_fewer_tokens(values, rng)
        return torch.from_numpy(np.array(values, order="C")).to(self._device).float()
