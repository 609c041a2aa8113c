"""From tiles to the frozen encoder's tokens. Each tile passes through the encoder once, and is then cached."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import digest
from napari_softmoe.interop.feature_files import read_features
from napari_softmoe.models.engine import Engine, LazyRuntime, choose_engine
from napari_softmoe.models.network import Network
from napari_softmoe.models.predictor import LookName
from napari_softmoe.models.runnable import Runnable
from napari_softmoe.models.spec import TOKENS
from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.training.data.tiles import PLAIN, Tile, read_tile
from napari_softmoe.training.recipe import Recipe

_CPU_CHUNK = 4
_GPU_CHUNK = 64
_LARGEST_HALF = 65504
_OPEN_SLIDES = 32
_IN_MEMORY_BYTES = 2**29
_opening = threading.Lock()


@dataclass(frozen=True)
class Fetched:
    """A tile's tokens, or its pixels if those are still to be made, with an axis in front. Or a file's features."""

    key: str
    values: NDArray[Any]


def _converted_encoder(network: Network, key: str) -> LazyRuntime | None:
    """Return the encoder on the engine that scores, if that is faster than torch."""
    size = sum(weight.nbytes for weight in network.parameters())
    encoder = Runnable(
        "The encoder", key, network.preprocessing.input_px, tuple(TOKENS.values()), lambda: network, size
    )
    runtime = LazyRuntime(encoder, choose_engine("cpu"))
    return runtime if runtime.engine.library == "openvino" else None


class TokenCache:
    """`fetch` only reads, and works in a loader's process too. `tensor` runs the encoder where it must.

    ``streams`` threads may call them at once.
    """

    def __init__(self, network: Network, recipe: Recipe, encoder_key: str) -> None:
        # A new network is in training mode, in which a ResNet's tokens would depend on their batch.
        self.network = network.eval()
        self._device = next(network.parameters()).device
        precision = recipe.hardware.precision
        native = self._device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.mixed_precision = precision == "bfloat16" or (precision == "auto" and native)
        self._tiles = network.architecture.tiles(network.preprocessing)
        self._augment = recipe.augment
        self._disk = Cache("trunk-output", recipe.hardware.cache_gb, hold=True) if network.has_encoder else None
        encoder = digest(encoder_key, network.encoder_settings, network.preprocessing)
        self.engine = Engine("torch", str(self._device), "bfloat16" if self.mixed_precision else "float32")
        self._converted = None
        if recipe.has_fine_map and precision == "auto" and self._device.type == "cpu":
            self._converted = _converted_encoder(network, encoder)
            self.engine = self._converted.engine if self._converted else self.engine
        self._key = digest(encoder, str(self.engine))
        self._varied_key = digest(recipe.augment.model_dump(exclude={"views", "keep_tokens"}))
        self._memory: dict[str, NDArray[Any]] = {}
        self._memory_bytes = 0
        self._readers: dict[tuple[SlideAddress, LookName], TileReader] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"network": None, "_converted": None, "_memory": {}, "_memory_bytes": 0, "_readers": {}}

    @property
    def streams(self) -> int:
        return self._converted().streams if self._converted else 1

    def autocast(self) -> torch.autocast:
        """Return a block of mixed precision, where the recipe and the device have that."""
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self.mixed_precision)

    def _remembered(self, key: str, values: NDArray[Any]) -> Fetched:
        if key not in self._memory and self._memory_bytes + values.nbytes <= _IN_MEMORY_BYTES:
            self._memory[key] = values
            self._memory_bytes += values.nbytes
        return Fetched(key, values)

    def _reader(self, address: SlideAddress, look: LookName) -> TileReader:
        with _opening:
            reader = self._readers.pop((address, look), None)
            if len(self._readers) >= _OPEN_SLIDES:
                del self._readers[next(iter(self._readers))]
            tiles = self._tiles.wide if look == "wide" else self._tiles
            return self._readers.setdefault((address, look), reader or TileReader(open_slide(address), tiles))

    def fetch(self, tile: Tile) -> Fetched:
        section = tile.section
        varied = "" if tile.view == PLAIN else self._varied_key
        key = digest(self._key, section.content_key, tile.look, tile.index, tile.view, varied)[:32]
        if key in self._memory:
            return Fetched(key, self._memory[key])
        if section.features:
            return self._remembered(key, read_features(section.features.path))
        tokens = self._disk.get(key) if self._disk else None
        if tokens is None:
            return Fetched(key, read_tile(tile, self._reader(section.address, tile.look), self._augment)[None])
        return self._remembered(key, tokens)

    def _on_device(self, values: Sequence[NDArray[Any]]) -> Tensor:
        return torch.from_numpy(np.concatenate(values)).to(self._device)

    def _encoded(self, pixels: Sequence[NDArray[np.uint8]], look: LookName) -> NDArray[np.float16]:
        """Tokens are rounded as they are cached, even if the cache is full, so that it never changes a result."""
        if self._converted:
            made = torch.from_numpy(self._converted().outputs(np.concatenate(pixels), TOKENS[look])[0])
        else:
            with self.autocast():
                made = self.network.encode(self.network.normalise(self._on_device(pixels)), look)
        return made.float().clamp(-_LARGEST_HALF, _LARGEST_HALF).half().cpu().numpy()

    @torch.no_grad()
    def tensor(self, bag: Sequence[Fetched], look: LookName) -> Tensor:
        """Return what the head takes."""
        if self._disk is None:
            return self.network.normalise(self._on_device([one.values for one in bag]))
        values = {one.key: self._memory.get(one.key, one.values) for one in bag}
        unseen = [key for key, own in values.items() if own.dtype == np.uint8]
        chunk = _CPU_CHUNK if self._device.type == "cpu" else _GPU_CHUNK
        for keys in (unseen[start : start + chunk] for start in range(0, len(unseen), chunk)):
            for key, tokens in zip(keys, self._encoded([values[key] for key in keys], look)[:, None], strict=True):
                self._disk.put(key, tokens)
                values[key] = self._remembered(key, tokens).values
        return self._on_device([values[one.key] for one in bag]).float()

    def tokens(self, tiles: Sequence[Tile]) -> Tensor:
        return self.tensor([self.fetch(tile) for tile in tiles], tiles[0].look)

    def fill(self, bags: Sequence[Sequence[Tile]], progress: Progress) -> None:
        """Pass tiles through the encoder ahead of training, on all its streams. Each bag is of one look."""
        pool = ThreadPoolExecutor(self.streams, "encode")
        try:
            parts = [bag[start : start + _GPU_CHUNK] for bag in bags for start in range(0, len(bag), _GPU_CHUNK)]
            for done, _ in enumerate(pool.map(lambda part: len(self.tokens(part)), parts), 1):
                progress("Reading the tiles to learn from", done, len(parts))
        finally:
            pool.shutdown(cancel_futures=True)
