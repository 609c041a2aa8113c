import os
import pickle

import numpy as np
import pytest
import tifffile
from made.slides import section, write_tiff

from napari_softmoe import open_slide
from napari_softmoe.core import caches
from napari_softmoe.core.caches import Cache, content_digest
from napari_softmoe.slides import coarse

VALUES = np.arange(500, dtype=np.float16).reshape(5, 100)
ROOM_FOR_THREE = 3.5 * (VALUES.nbytes + 136) / 1e9


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip_a_bit,
}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_SOFTMOE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(caches, "KEEP_FREE_BYTES", 0)
    return tmp_path / "cache"


def kept(cache, keys):
    return "".join(key for key in keys if cache.get(key) is not None)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_array_is_made_again(damage, root):
    cache = Cache("kind", 1)
    cache.put("a", VALUES)
    assert np.array_equal(pickle.loads(pickle.dumps(cache)).array("a", pytest.fail), VALUES)
    DAMAGES[damage](*(root / "kind").iterdir())
    assert np.array_equal(cache.array("a", lambda: -VALUES), -VALUES)
    assert np.array_equal(cache.get("a"), -VALUES)


def test_one_entry_cannot_pass_for_another(root):
    cache = Cache("kind", 1)
    cache.put("a", VALUES)
    (root / "kind" / "a.array").rename(root / "kind" / "b.array")
    assert cache.get("b") is None


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_folder_is_built_again(damage):
    def build(folder):
        (folder / "weights").write_bytes(VALUES.tobytes())

    cache = Cache("kind", 1)
    folder = cache.folder("a", build)
    assert cache.folder("a", pytest.fail) == folder
    DAMAGES[damage](folder / "weights")
    assert (cache.folder("a", build) / "weights").read_bytes() == VALUES.tobytes()


def test_what_was_used_longest_ago_makes_way():
    cache = Cache("kind", ROOM_FOR_THREE)
    for key in "abc":
        cache.put(key, VALUES)
    cache.get("a")
    cache.put("d", VALUES)
    assert kept(cache, "abcd") == "acd"
    assert not cache.put("huge", np.tile(VALUES, 9))
    cache.folder("e", lambda folder: (folder / "file").write_bytes(VALUES.tobytes()))
    assert kept(cache, "abcd") == "cd"


def test_a_holding_cache_evicts_only_what_it_has_not_used():
    for key in "abc":
        Cache("kind", ROOM_FOR_THREE).put(key, VALUES)
    cache = Cache("kind", ROOM_FOR_THREE, hold=True)
    cache.get("a")
    assert [cache.put(key, VALUES) for key in "def"] == [True, True, False]
    assert kept(cache, "abcdef") == "ade"


def test_the_folder_is_not_counted_for_each_entry(monkeypatch):
    counts = []
    count = caches._count
    monkeypatch.setattr(caches, "_count", lambda folder: counts.append(folder) or count(folder))
    cache = Cache("kind", 100 * ROOM_FOR_THREE, hold=True)
    for number in range(500):
        cache.put(str(number), VALUES)
    assert len(counts) <= 21


def test_a_cache_that_cannot_be_written_only_forgets(root):
    root.write_text("a file is in the way")
    assert np.array_equal(Cache("kind", 1).array("a", lambda: VALUES), VALUES)


def test_a_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "_CLOCK_TICK_S", 0)
    path = tmp_path / "large"
    path.write_bytes(bytes(2**21))
    os.utime(path, (1e9, 1e9))
    before = content_digest([path])
    with monkeypatch.context() as unreadable:
        unreadable.delattr(caches, "_hash_file")
        assert content_digest([path]) == before
    flip_a_bit(path)
    assert content_digest([path]) != before


@pytest.fixture
def single_level(tmp_path, monkeypatch):
    monkeypatch.setattr(coarse, "_IN_MEMORY_PX", 0)
    return write_tiff(tmp_path / "a.tif", section(2560, 1280))


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_coarse_level_shows_the_same_tissue(damage, single_level, root):
    expected = open_slide(single_level).arrays()[1][:]
    DAMAGES[damage](min((root / "levels").iterdir()))
    assert np.array_equal(open_slide(single_level).arrays()[1][:], expected)


def test_zeroed_tiles_that_the_fingerprint_misses_leave_nothing_behind(single_level):
    whole = single_level.read_bytes()
    with tifffile.TiffFile(single_level) as tiff:
        start, end = tiff.pages[0].dataoffsets[2:6:3]
    single_level.write_bytes(whole[:start] + bytes(end - start) + whole[end:])
    damaged = open_slide(single_level)
    fingerprint, content_key = damaged.fingerprint, damaged.content_key
    assert not damaged.arrays()[1][:].all()
    single_level.write_bytes(whole)
    restored = open_slide(single_level)
    assert restored.fingerprint == fingerprint and restored.content_key != content_key
    assert restored.arrays()[1][:].all()
