"""The right pixels in the right place, at the right scale, however they were stored."""

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
import tiffslide
from made.scanners import shrunk, write_czi, write_ndpi, write_zarr
from made.slides import section, write_tiff
from PIL import Image, ImageCms

from napari_softmoe import open_slide
from napari_softmoe.core.errors import SlideError

PIXELS = section(256, 192, (30, 20, 200, 150), (60, 60, 120, 100))
YCBCR = np.asarray(Image.fromarray(PIXELS).convert("YCbCr"))
APERIO = "Aperio Image Library v12\n256x192|AppMag = 20|MPP = 0.5"


def error_of(path):
    return abs(open_slide(path).read(0, 0, 256, 192) - PIXELS.astype(float)).max()


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


def write_encoded(path, pieces, **tags):
    """Store pieces of 64 px that are encoded already, under tags that tifffile would not write."""
    rational = [(532, 5, 6, tags.pop("range"))] if "range" in tags else []
    about = {"shape": PIXELS.shape, "dtype": "uint8", "tile": (64, 64), "metadata": None, "compression": "zlib"}
    extra = [(530, 3, 2, tags.pop("subsampling", (1, 1))), *rational]
    tifffile.imwrite(path, iter(pieces), photometric="rgb", description=tags.pop("about", ""), extratags=extra, **about)
    retag(path, **tags)
    return path


def tiles(pixels):
    return [np.ascontiguousarray(pixels[y : y + 64, x : x + 64]) for y in (0, 64, 128) for x in (0, 64, 128, 192)]


@pytest.mark.parametrize(
    ("stored", "container", "tags"),
    [
        (YCBCR, "j2k", {"Compression": 33003, "about": APERIO}),
        (PIXELS, "j2k", {"Compression": 33005, "about": APERIO}),
        (YCBCR, "j2k", {"Compression": 34712, "PhotometricInterpretation": 6}),
        (YCBCR, "j2k", {"Compression": 33004}),
        (PIXELS, "j2k", {"Compression": 33004}),
        (PIXELS, "jp2", {"Compression": 33003}),
    ],
    ids=["aperio ycbcr", "aperio rgb", "declared", "vips", "lossy rgb", "bio-formats"],
)
def test_jpeg_2000_in_either_colour_space(stored, container, tags, tmp_path):
    pieces = [imagecodecs.jpeg2k_encode(tile, codecformat=container, mct=False) for tile in tiles(stored)]
    assert error_of(write_encoded(tmp_path / "a.tif", pieces, **tags)) <= 3


@pytest.mark.parametrize(("across", "down"), [(2, 2), (2, 1)])
def test_subsampled_lossless_ycbcr_reads_as_in_libtiff(across, down, tmp_path):
    def packed(tile):
        luma = tile[..., 0].reshape(64 // down, down, -1, across).swapaxes(1, 2).reshape(64 // down, -1, across * down)
        return imagecodecs.zlib_encode(np.dstack([luma, tile[::down, ::across, 1:]]).tobytes())

    pieces = map(packed, tiles(YCBCR))
    path = write_encoded(tmp_path / "a.tif", pieces, PhotometricInterpretation=6, subsampling=(across, down))
    with openslide.OpenSlide(path) as reference:
        expected = np.asarray(reference.read_region((0, 0), 0, (256, 192)), float)[..., :3]
    assert abs(open_slide(path).read(0, 0, 256, 192) - expected).max() <= 2
    assert error_of(path) <= 4


def test_ycbcr_with_headroom(tmp_path):
    video = (np.array([16, 128, 128]) + (YCBCR - np.array([0, 128, 128])) * [219 / 255, 112 / 127, 112 / 127]).round()
    pieces = [imagecodecs.zlib_encode(tile.astype(np.uint8)) for tile in tiles(video)]
    limits = (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1)
    assert error_of(write_encoded(tmp_path / "a.tif", pieces, PhotometricInterpretation=6, range=limits)) <= 4


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("layout", ["contig", "separate", "channels", "zarr"])
def test_deep_pixels_fill_the_range(bits, layout, tmp_path):
    deep = (PIXELS / 255 * (2**bits - 1)).round().astype(np.uint16)
    path = tmp_path / "a.tif"
    if layout == "zarr":
        path = write_zarr(tmp_path / "a.zarr", [(deep, 1)])
    elif layout == "channels":
        tifffile.imwrite(path, deep.transpose(2, 0, 1), ome=True, photometric="minisblack", metadata={"axes": "CYX"})
    else:
        stored = deep if layout == "contig" else deep.transpose(2, 0, 1)
        tifffile.imwrite(path, stored, photometric="rgb", planarconfig=layout, rowsperstrip=50, byteorder=">")
    assert error_of(path) == 0


def test_deep_fluorescence_is_still_refused(tmp_path):
    glow = np.random.default_rng(0).integers(90, 130, (3, 192, 256), np.uint16)
    glow[2, ::9] = 3000
    tifffile.imwrite(tmp_path / "a.tif", glow, ome=True, photometric="minisblack", metadata={"axes": "CYX"})
    with pytest.raises(SlideError, match="fluorescence"):
        open_slide(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("meaning", "stored", "seen"),
    [("unspecified", (200, 100, 50, 0), (200, 100, 50)), ("unassalpha", (55, 5, 155, 51), (215, 205, 235)),
     ("assocalpha", (11, 1, 31, 51), (215, 205, 235))],
)  # fmt: skip
def test_a_fourth_sample_means_what_the_file_says(meaning, stored, seen, tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.full((9, 9, 4), stored, np.uint8), photometric="rgb", extrasamples=[meaning]
    )
    assert (open_slide(tmp_path / "a.tif").read(0, 0, 9, 9) == seen).all()


@pytest.mark.parametrize(
    "channels", [{"Name": ["TL Blue", "TL Green", "TL Red"]}, {"Color": [65535, 16711935, -16776961]}], ids=list
)
def test_ome_channels_are_put_in_order(channels, tmp_path):
    about = {"axes": "CYX", "Channel": channels}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS.transpose(2, 0, 1)[::-1], photometric="minisblack", metadata=about)
    assert error_of(tmp_path / "a.ome.tif") == 0


def test_zarr_channels_are_put_in_order(tmp_path):
    colours = ["0000FF", "00FF00", "FF0000"]
    assert error_of(write_zarr(tmp_path / "a.zarr", [(PIXELS[..., ::-1], 1)], colours=colours)) == 0


@pytest.mark.parametrize(
    ("second", "scale", "downsamples"),
    [
        (np.pad(shrunk(PIXELS, 2), ((0, 32), (0, 60), (0, 0))), 1.0, [1, 2]),
        (shrunk(PIXELS, 2)[:80, :110], 1.0, [1]),
        (shrunk(PIXELS, 4), 1.0, [1, 4]),
        (shrunk(PIXELS, 2), 0.5, [1, 2]),
    ],
    ids=["padded", "cropped", "misstated", "unstated"],
)
def test_zarr_levels_lie_on_level_0(second, scale, downsamples, tmp_path):
    slide = open_slide(write_zarr(tmp_path / "a.zarr", [(PIXELS, 0.5), (second, scale)]))
    assert slide.downsamples == downsamples
    assert np.array_equal(slide.arrays()[-1][:], shrunk(PIXELS, downsamples[-1]))


@pytest.mark.parametrize(
    ("size", "unit"),
    [(0.254, "µm"), (254, "nm"), (2540, "Å"), (254e3, "pm"), (2.54e-5, "cm"), (2.54e-7, "m"), (2.54e-13, "Mm"),
     (1e-5, "in"), (0.01, "thou"), (1.2e-4, "li"), (7.2e-4, "pt")],
)  # fmt: skip
def test_every_ome_unit(size, unit, tmp_path):
    about = {f"PhysicalSize{axis}": size for axis in "XY"} | {f"PhysicalSize{axis}Unit": unit for axis in "XY"}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS[:8, :8], metadata=about)
    assert open_slide(tmp_path / "a.ome.tif").mpp == pytest.approx(0.254)


@pytest.mark.parametrize(
    ("size", "unit", "mpp"), [(2540, "angstrom", 0.254), (1e-5, "inch", 0.254), (0.254, "pixel", None)]
)
def test_zarr_units(size, unit, mpp, tmp_path):
    assert open_slide(write_zarr(tmp_path / "a.zarr", [(PIXELS, size)], unit)).mpp == mpp


@pytest.mark.parametrize(("per_unit", "unit", "mpp"), [(2, "\\u00B5m", 0.5), (2000, "mm", 0.5), (2, "pixel", None)])
def test_imagej_units(per_unit, unit, mpp, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, resolution=(per_unit, per_unit), metadata={"unit": unit})
    assert open_slide(tmp_path / "a.tif").mpp == mpp


def test_ndpi_reads_as_in_openslide_and_tiffslide(tmp_path):
    path = write_ndpi(tmp_path / "a.ndpi", section(512, 384, (30, 20, 400, 300)))
    slide = open_slide(path)
    assert (slide.mpp, slide.header.magnification, slide.downsamples) == (0.5, 20, [1, 4])
    for reader in (openslide.OpenSlide, tiffslide.TiffSlide):
        with reader(path) as reference:
            for level, step in enumerate((1, 4)):
                own = reference.level_downsamples.index(step)
                expected = np.asarray(reference.read_region((12 * step, 4 * step), own, (90, 70)), float)[..., :3]
                assert abs(slide.arrays()[level][4:74, 12:102] - expected).max() <= 1


def test_czi(tmp_path):
    pytest.importorskip("pylibCZIrw")
    assert error_of(write_czi(tmp_path / "a.czi", [(PIXELS, -500, 70)])) == 0
    assert error_of(write_czi(tmp_path / "b.czi", [(PIXELS.astype(np.uint16) * 257, 0, 0)])) == 0


def test_an_icc_profile_changes_only_views_that_ask_for_it(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"xXYZ").replace(b"bXYZ", b"rXYZ").replace(b"xXYZ", b"bXYZ")
    slide = open_slide(write_tiff(tmp_path / "a.tif", PIXELS, iccprofile=swapped))
    assert slide.has_icc and error_of(slide.path) == 0
    assert abs(slide.arrays(icc=True)[0][10:90, 5:] - PIXELS[10:90, 5:, ::-1].astype(int)).max() <= 1
    assert not open_slide(write_tiff(tmp_path / "b.tif", PIXELS, iccprofile=b"not a profile")).has_icc
