"""Where tiffslide is right, and where our own code has to stay. If one of these fails, some of ours can go."""

import numpy as np
import pytest

from napari_softmoe import SoftMoEError, open_slide


def both(path):
    return open_slide(path), open_slide(path, reader="tiffslide")


@pytest.mark.parametrize("name", ["slides/CMU-1-Small-Region.svs", "awkward/slides/akoya.qptiff"])
def test_asked_for_by_name_it_gives_the_same_slide(name, data):
    ours, theirs = both(data / name)
    assert type(theirs._source()).__name__ == "TiffSlideSource"
    assert (ours.header.levels, ours.mpp) == (theirs.header.levels, pytest.approx(theirs.mpp))
    np.testing.assert_array_equal(ours.read(100, 90, 64, 48), theirs.read(100, 90, 64, 48))


@pytest.mark.parametrize("name", ["svs_33003_444.svs", "vips_jp2k.tif", "ycbcr_lzw.tif", "bgr_channels.ome.tif"])
def test_it_gives_wrong_colours(name, data):
    ours, theirs = (slide.read(100, 100, 64, 64).astype(int) for slide in both(data / "awkward/slides" / name))
    assert abs(ours - theirs).mean() > 10


@pytest.mark.parametrize("name", ["svs_motic.svs", "imagej_um.tif", "ome_overview.ome.tif", "thumb_first.tif"])
def test_it_misses_the_resolution(name, data):
    assert [slide.mpp for slide in both(data / "awkward/slides" / name)] == [pytest.approx(0.499, rel=1e-3), None]


def test_it_takes_the_padding_of_philips_for_tissue(data):
    ours, theirs = both(data / "awkward/slides/philips_extra_pad.tiff")
    assert (ours.header.levels[-1].downsample, theirs.header.levels[-1].downsample < 13) == (16, True)


@pytest.mark.parametrize("name", ["slides/shift_jis.svs", "slides/bfconvert_jpeg.ome.tif", "others/versa.scn"])
def test_it_cannot_read_some_at_all(name, data):
    with pytest.raises(SoftMoEError):
        open_slide(data / "awkward" / name, reader="tiffslide").read(0, 0, 64, 64)
