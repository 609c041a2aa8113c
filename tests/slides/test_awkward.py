"""Files like those that people have reported against other tools. The answers are those of their README."""

import numpy as np
import openslide
import pytest

from napari_softmoe import open_slide
from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import Grid
from napari_softmoe.slides.address import find_addresses, list_scenes
from napari_softmoe.slides.tissue import find_tissue


@pytest.fixture(scope="module")
def awkward(data):
    return data / "awkward" / "slides"


def whole(slide):
    return slide.read(0, 0, slide.width, slide.height)


@pytest.mark.parametrize("name", ["two_scenes.ome.tif", "two_scenes_zarr.ome.zarr"])
def test_the_tissue_is_in_the_second_of_two_scenes(name, awkward):
    scenes = map(open_slide, list_scenes(awkward / name))
    assert [find_tissue(scene, scene.mpp).mask.any() for scene in scenes] == [False, True]


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("ome_overview.ome.tif", (256, 256)),
        ("thumb_first.tif", (800, 600)),
        ("bfconvert_jpeg.ome.tif", (384, 384)),
        ("shift_jis.svs", (256, 256)),
        ("imagej_um.tif", (256, 256)),
        ("ome_tags_only.ome.tif", (800, 600)),
        ("svs_motic.svs", (800, 600)),
        ("akoya.qptiff", (256, 256)),
    ],
)
def test_the_one_scene_opens_with_its_mpp(name, size, awkward):
    (slide,) = map(open_slide, list_scenes(awkward / name))
    assert (slide.width, slide.height, slide.mpp) == (*size, pytest.approx(0.499))


@pytest.mark.parametrize(
    ("name", "rgb", "tolerance"),
    [
        ("vips_jp2k.tif", (184, 152, 176), 1),
        ("svs_33003_444.svs", (184, 152, 176), 2.5),
        ("ycbcr_lzw.tif", (181, 128, 162), 1.5),
        ("rgbx.tif", (181, 128, 162), 0.5),
        ("bgr_channels.ome.tif", (181, 128, 162), 0.5),
        ("rgb16.ome.tif", (181, 128, 162), 0.5),
        ("bfconvert_lzw.ome.btf", (181, 128, 162), 0.5),
        ("bfconvert_jpeg.ome.tif", (160, 109, 147), 0.5),
    ],
)
def test_every_level_has_the_right_colours(name, rgb, tolerance, awkward):
    for view in open_slide(awkward / name).arrays():
        assert view[:].mean((0, 1)) == pytest.approx(rgb, abs=tolerance)


def test_aperios_ycbcr_reads_as_in_openslide(awkward):
    with openslide.OpenSlide(awkward / "svs_33003_444.svs") as reference:
        expected = np.asarray(reference.read_region((0, 0), 0, (800, 600)), float)[..., :3]
    assert abs(whole(open_slide(awkward / "svs_33003_444.svs")) - expected).max() <= 1


def test_padded_philips_levels_keep_the_tissue_in_place(awkward):
    slide = open_slide(awkward / "philips_extra_pad.tiff")
    assert (slide.downsamples, slide.mpp) == ([1, 2, 4, 8, 16], pytest.approx(0.499))
    for view, step in list(zip(slide.arrays(), slide.downsamples, strict=True))[1:]:
        xy = np.argwhere(view[:, :, 1] < 200)[:, ::-1] * step
        for centre, half in (((428, 428), xy[:, 0] < 2000), ((4028, 3028), xy[:, 0] > 2000)):
            assert (xy[half].min(0) + xy[half].max(0) + step) / 2 == pytest.approx(centre, abs=16)


def test_a_description_in_shift_jis_reaches_no_log(awkward, caplog):
    assert open_slide(awkward / "shift_jis.svs").header.magnification == 20
    assert not caplog.records


def test_pixels_that_are_not_square_get_a_message(awkward, run):
    assert "0.499 x 0.52" in run("info", awkward / "nonsquare.tif").err
    with pytest.raises(SlideError, match=r"0\.499 x 0\.52.*square pixels"):
        open_slide(awkward / "nonsquare.tif").require_mpp()


def test_a_folder_passes_over_nothing_and_calls_nothing_damaged(awkward):
    addresses = find_addresses([awkward])
    assert {address.path for address in addresses} == set(awkward.iterdir())
    for address in addresses:
        try:
            open_slide(address).close()
        except SlideError as error:
            assert address.path.name in ("ventana_left.bif", "zeiss.czi")
            assert "not supported" in str(error) and "damaged" not in str(error)


def test_an_immunostain_is_all_tissue_and_gets_a_warning(awkward):
    tissue = find_tissue(open_slide(awkward / "ihc.jpg"), 1)
    inside = slice(int(256 / tissue.pixel_px), int(768 / tissue.pixel_px))
    assert tissue.mask[inside, inside].mean() > 0.97  # the rest is gaps at its edge
    assert tissue.tiles(Grid(1024, 1024, 64))[4:12, 4:12].all()
    assert tissue.mask.mean() == pytest.approx(0.25, abs=0.02)
    assert "immunostain" in tissue.warning


def test_a_yellow_lamp_changes_no_mask(awkward, data):
    yellow = find_tissue(open_slide(awkward / "halogen_yellow.jpg"), 0.998)
    white = find_tissue(open_slide(data / "slides" / "CMU-1-Small-Region.svs"), 0.499)
    assert (yellow.mask & white.mask).sum() / (yellow.mask | white.mask).sum() > 0.98
    assert yellow.warning is None
