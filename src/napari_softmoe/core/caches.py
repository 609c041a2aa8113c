"""What can be made again: every cache notices damage, rebuilds and keeps to a size limit through `Cache`."""

import hashlib
import io
import os
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from napari_softmoe.core.storage import cache_folder, file_name, locked, replacing_folder

KEEP_FREE_BYTES = 2 * 2**30
"""No array is kept on a disk with less room than this."""
_CHECKSUM_BYTES = 8
_CHECKSUM_FILE = "seal"
_RECOUNTS = 20
"""How often a cache is counted while it fills, which is how one process learns what others have put there."""
_ABANDONED_S = 24 * 3600
_SMALL_BYTES = 2**20
_CLOCK_TICK_S = 2.0
"""The coarsest step of file times, which is FAT's."""


@dataclass(frozen=True, order=True)
class _Entry:
    used_ns: int
    path: Path
    size: int


@dataclass
class _Usage:
    """What a cache's folder held when it was last counted, and what this process has done to it since."""

    folder: Path
    used: int
    newest_first: list[_Entry] = field(repr=False)
    written: int = 0


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _count(folder: Path) -> _Usage:
    entries = []
    for found in os.scandir(folder):
        path = Path(found.path)
        with suppress(OSError):  # another process has just removed it
            stat = found.stat()
            if not found.name.startswith("."):
                size = sum(file.stat().st_size for file in _files(path)) if found.is_dir() else stat.st_size
                entries.append(_Entry(stat.st_mtime_ns, path, size))
            elif path.suffix != ".lock" and time.time() - stat.st_mtime > _ABANDONED_S:
                _remove(path)
    return _Usage(folder, sum(entry.size for entry in entries), sorted(entries, reverse=True))


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    """The key is part of the checksum, so that one entry cannot pass for another."""
    return xxhash.xxh3_64_digest(content, seed=xxhash.xxh3_64_intdigest(key.encode()))


def _folder_checksum(folder: Path) -> bytes:
    files = [file for file in _files(folder) if file != folder / _CHECKSUM_FILE]
    return content_digest(files, [file.relative_to(folder).as_posix() for file in files]).encode()


class Cache:
    """Arrays and folders by key. Threads and processes may share one, and it can be pickled.

    A key must name everything that its entry was made from. An entry that has changed on disk counts as absent.

    Parameters
    ----------
    kind
        The name of the cache's folder.
    limit_gb
        The entries that were used longest ago make way when a new one would pass this size.
    hold
        Keep whatever was used since this object was made, and take no more once that fills the cache. This suits
        entries that are drawn at random, where one that is there is worth as much as one that would replace it.
    """

    def __init__(self, kind: str, limit_gb: float, *, hold: bool = False) -> None:
        self.kind = kind
        self.limit_bytes = limit_gb * 1e9
        self._held_since_ns = time.time_ns() if hold else None
        self._usage: _Usage | None = None

    def get(self, key: str) -> NDArray[Any] | None:
        """Return the array, or None if it is absent or damaged."""
        path = self._path(f"{key}.array")
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        if _checksum(key, memoryview(stored)[:-_CHECKSUM_BYTES]) != stored[-_CHECKSUM_BYTES:]:
            with suppress(OSError):
                path.unlink()
                self._usage = None
            return None
        self._mark_used(path)
        return np.lib.format.read_array(io.BytesIO(stored))

    def put(self, key: str, values: NDArray[Any]) -> bool:
        """Keep an array, and tell whether that worked. A full or read-only disk only makes the work slower."""
        stream = io.BytesIO()
        np.save(stream, values, allow_pickle=False)
        stream.write(_checksum(key, stream.getvalue()))
        path = self._path(f"{key}.array")
        scratch = path.with_name(f".{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if stream.tell() > self.limit_bytes or not self._make_room(stream.tell()):
                return False
            if shutil.disk_usage(path.parent).free < KEEP_FREE_BYTES:
                return False
            # No fsync: what a power cut leaves half written fails its check.
            scratch.write_bytes(stream.getbuffer())
            scratch.replace(path)
        except OSError:
            with suppress(OSError):
                scratch.unlink()
            return False
        self._mark_used(path)
        return True

    def array(self, key: str, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the array, from ``make`` if it is absent or damaged."""
        values = self.get(key)
        if values is None:
            values = make()
            self.put(key, values)
        return values

    def folder(self, key: str, build: Callable[[Path], object]) -> Path:
        """Return a whole folder. If it is absent or damaged, ``build`` fills an empty one while other callers wait.

        Read it at once, since it may make way for others later. It is kept even if it alone is over the limit.
        """
        path = self._path(key)
        with locked(path, wait_s=-1):
            if not self._is_whole(path):
                _remove(path)
                with replacing_folder(path) as scratch:
                    build(scratch)
                    (scratch / _CHECKSUM_FILE).write_bytes(_folder_checksum(scratch))
                    self._usage = None
                    self._make_room(sum(file.stat().st_size for file in _files(scratch)))
            self._mark_used(path)
        return path

    def _path(self, name: str) -> Path:
        return cache_folder(self.kind) / file_name(name)

    @staticmethod
    def _is_whole(folder: Path) -> bool:
        try:
            return (folder / _CHECKSUM_FILE).read_bytes() == _folder_checksum(folder)
        except OSError:
            return False

    @staticmethod
    def _mark_used(path: Path) -> None:
        # The system's own file times lag its clock by some milliseconds.
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(),) * 2)

    def _make_room(self, size: int) -> bool:
        """Book ``size`` bytes, removing old entries for them if need be."""
        folder = cache_folder(self.kind)
        usage = self._usage
        if usage is None or usage.folder != folder or usage.written > self.limit_bytes / _RECOUNTS:
            usage = self._usage = _count(folder)
        while usage.used + size > self.limit_bytes:
            try:
                oldest = usage.newest_first.pop()
            except IndexError:
                if self._held_since_ns is not None or not usage.written:
                    return False
                usage = self._usage = _count(folder)
                continue
            if self._evict(oldest):
                usage.used -= oldest.size
        usage.used += size
        usage.written += size
        return True

    def _evict(self, entry: _Entry) -> bool:
        with suppress(FileNotFoundError):
            used_ns = entry.path.stat().st_mtime_ns
            held = self._held_since_ns is not None and used_ns >= self._held_since_ns
            if held or used_ns > entry.used_ns:
                return False
            _remove(entry.path)
        return True


_DIGESTS = Cache("digests", limit_gb=0.01)


def _hash_file(path: Path) -> bytes:
    algorithm: Any = xxhash.xxh3_128
    with path.open("rb") as stream:
        return bytes(hashlib.file_digest(stream, algorithm).digest())


def content_digest(files: Sequence[Path], names: Sequence[str] | None = None) -> str:
    """Hash every byte of the files, each with its entry in ``names`` if there are any, in no particular order.

    They are read once. After that the answer is recalled for as long as their sizes, times and inodes stay the same.
    """
    labels = [os.fsencode(name) for name in names or [""] * len(files)]

    def read_all() -> NDArray[np.uint8]:
        parts = sorted(label + _hash_file(file) for label, file in zip(labels, files, strict=True))
        return np.frombuffer(xxhash.xxh3_128_digest(b"".join(parts)), np.uint8)

    stats = [file.stat() for file in files]
    small = sum(stat.st_size for stat in stats) < _SMALL_BYTES
    # A file that has only just changed could change again and keep its times.
    fresh = any(abs(time.time() - max(stat.st_mtime, stat.st_ctime)) < _CLOCK_TICK_S for stat in stats)
    if small or fresh:
        return read_all().tobytes().hex()
    stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats]
    key = xxhash.xxh3_128_hexdigest(ascii((list(map(os.path.abspath, files)), labels, stamps)).encode())
    return _DIGESTS.array(key, read_all).tobytes().hex()
