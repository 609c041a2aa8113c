"""The frozen trunk's output on disk, so that each view of a bag passes through it once."""

import shutil
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.errors import StorageError
from napari_softmoe.storage import cache_folder, replacing_file

_KEEP_FREE_BYTES = 2 * 2**30


class TrunkCache:
    """Arrays for one trunk, within a size limit that covers all trunks.

    Other trunks' files make way, oldest first. After that the cache takes no more: bags are drawn at random, so one
    that is there is worth as much as one that would replace it.
    """

    def __init__(self, trunk_key: str, limit_gb: float) -> None:
        self._folder = cache_folder("trunk-output") / trunk_key
        self._limit = limit_gb * 1e9
        files = {path: path.stat() for path in self._folder.parent.glob("*/[!.]*.npy")}
        self._used = sum(stat.st_size for stat in files.values())
        others = sorted((path for path in files if path.parent != self._folder), key=lambda p: -files[p].st_mtime)
        self._others = [(path, files[path].st_size) for path in others]

    def get(self, key: str) -> NDArray[np.float16] | None:
        try:
            return np.load(self._folder / f"{key}.npy", mmap_mode="r")  # type: ignore[no-any-return]
        except (OSError, ValueError, EOFError):
            return None

    def put(self, key: str, values: NDArray[np.float16]) -> None:
        """Keep an array if there is room. A cache that cannot be written only makes training slower."""
        size = values.nbytes + 128
        with suppress(StorageError, OSError):
            while size <= self._limit < self._used + size and self._others:
                path, freed = self._others.pop()
                path.unlink(missing_ok=True)
                self._used -= freed
            self._folder.mkdir(parents=True, exist_ok=True)
            if self._used + size <= self._limit and shutil.disk_usage(self._folder).free > _KEEP_FREE_BYTES:
                with replacing_file(self._folder / f"{key}.npy") as scratch:
                    np.save(scratch, values)
                self._used += size
