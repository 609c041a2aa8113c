import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made.slides import write_sdpc

from napari_softmoe import SoftMoEError, open_slide

PIXELS = np.stack([*np.mgrid[:100, :130], np.full((100, 130), 200)], axis=-1).astype(np.uint8)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_sdpc(tmp_path_factory.mktemp("sdpc") / "a.sdpc", PIXELS)


@pytest.mark.parametrize(
    "gap", [0, pytest.param(5 * 2**30, marks=pytest.mark.skipif(sys.platform == "win32", reason="no sparse files"))]
)
def test_tiles_are_joined_even_past_4_gib(gap, tmp_path):
    slide = open_slide(write_sdpc(tmp_path / "a.sdpc", PIXELS, gap=gap))
    assert (slide.mpp, slide.downsamples, slide.arrays()[1].shape) == (0.25, [1, 2], (50, 65, 3))
    assert abs(slide.read(0, 0, 130, 100) - PIXELS.astype(float)).mean() < 1.5
    slide.close()
    slide.path.unlink()


def reads_or_refuses(data, path):
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with open_slide(path) as slide:
            slide.read(0, 0, 130, 100)
            slide.overview(4)
    except SoftMoEError as error:
        assert path.name in str(error) and "SENTINEL" not in str(error)
        return False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100e6
    return True


@settings(max_examples=300)
@given(st.data())
def test_a_mutated_file_gives_only_our_errors(sample, data):
    content = bytearray(sample.read_bytes())
    blocks = [at for at in range(7000, len(content)) if content[at : at + 6] in (b"IF\0\0\0\0", b"MI\0\0\0\0")]
    structure = [
        *range(108),
        *range(6692, 6700),
        *(at + step for at in blocks for step in (*range(58), *range(122, 140))),
    ]
    places = st.one_of(st.sampled_from(structure), st.integers(0, len(content) - 1))
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), min_size=1, max_size=4)):
        content[place] = value
    reads_or_refuses(content, sample.with_name("mutated.sdpc"))


@given(st.floats(0, 0.9999))
def test_a_cut_file_is_refused(sample, share):
    content = sample.read_bytes()
    assert not reads_or_refuses(content[: int(share * len(content))], sample.with_name("cut.sdpc"))


def test_hevc_without_its_decoder_names_the_extra(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SoftMoEError, match="'hevc' extra"):
        open_slide(data / "slides" / "CMU-1-hevc.sdpc")
