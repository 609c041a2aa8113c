"""From tiles to the frozen trunk's tokens. Each tile passes through the trunk once, and is then cached."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_softmoe.models.fine_network import FineNetwork
from napari_softmoe.storage import digest
from napari_softmoe.training.feed import CPU_CHUNK, Autocast, halved, trunk_cache
from napari_softmoe.training.recipe import Recipe
from napari_softmoe.training.tiles import PLAIN, Tile, TileReader

_GPU_CHUNK = 64


@dataclass(frozen=True)
class FetchedTiles:
    """Tiles of one look, each with its cached tokens or else its pixels."""

    tiles: Sequence[Tile]
    values: list[np.ndarray]


class TileFeed:
    """`fetch` reads and decodes, and may run ahead in another thread. `tensor` runs the trunk where it must."""

    def __init__(self, network: FineNetwork, recipe: Recipe, trunk_sha256: str, device: torch.device) -> None:
        self._network = network
        self._device = device
        self.autocast = Autocast(recipe.hardware.precision, device)
        self._reader = TileReader(network.preprocessing, recipe.augment)
        self._cache = trunk_cache(recipe)
        self._trunk_key = digest(trunk_sha256, network.trunk_settings, self.autocast.enabled)
        self._varied_key = digest(recipe.augment.model_dump(exclude={"views"}))

    def key(self, tile: Tile) -> str:
        varied = "" if tile.view == PLAIN else self._varied_key
        return digest(self._trunk_key, tile.section.pixels_key, tile.look, tile.cell, tile.view, varied)[:32]

    def fetch(self, tiles: Sequence[Tile]) -> FetchedTiles:
        values = []
        for tile in tiles:
            tokens = self._cache.get(self.key(tile))
            values.append(self._reader.read(tile) if tokens is None else tokens)
        return FetchedTiles(tiles, values)

    @torch.no_grad()
    def _run_trunk(self, tiles: Sequence[Tile], pixels: Sequence[np.ndarray]) -> np.ndarray:
        images = self._network.normalise(torch.from_numpy(np.stack(pixels)).to(self._device))
        with self.autocast():
            tokens = halved(self._network.trunk(images, tiles[0].look))
        for tile, own in zip(tiles, tokens, strict=True):
            self._cache.put(self.key(tile), own)
        return tokens

    def tensor(self, fetched: FetchedTiles) -> Tensor:
        """Return the tokens as (tiles, rows, columns, channels)."""
        pairs = zip(fetched.tiles, fetched.values, strict=True)
        values = dict(pairs)
        unseen = [tile for tile, value in values.items() if value.dtype == np.uint8]
        chunk = CPU_CHUNK if self._device.type == "cpu" else _GPU_CHUNK
        for start in range(0, len(unseen), chunk):
            tiles = unseen[start : start + chunk]
            values.update(zip(tiles, self._run_trunk(tiles, [values[tile] for tile in tiles]), strict=True))
        return torch.from_numpy(np.stack([values[tile] for tile in fetched.tiles])).to(self._device).float()

    def tokens(self, tiles: Sequence[Tile]) -> Tensor:
        return self.tensor(self.fetch(tiles))
