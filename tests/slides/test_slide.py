import os
import shutil
import sys

import numpy as np
import pytest
import tifffile
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import SoftMoEError, open_slide
from napari_softmoe.slides.files import find_slides, slide_id

PIXELS = section(300, 200)


def absurd(path):
    with tifffile.TiffFile(write_tiff(path, PIXELS), mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(2**31 - 1)


def cut(path):
    path.write_bytes(write_tiff(path, PIXELS, downsamples=(1, 2)).read_bytes()[:-60_000])


def dyes(path):
    glow = np.zeros((3, 200, 300), np.uint8)
    glow[2, ::2] = 200
    tifffile.imwrite(path, glow, ome=True, photometric="minisblack", metadata={"axes": "CYX"})


BAD = {
    "is empty": lambda path: path.touch(),
    "does not exist": lambda path: None,
    "not a slide": lambda path: path.write_text("hello, world"),
    "truncated": cut,
    "claims": absurd,
    "fluorescence": dyes,
    "float32": lambda path: tifffile.imwrite(path, PIXELS.astype(np.float32), photometric="rgb"),
    "z-stack": lambda path: tifffile.imwrite(path, np.stack([PIXELS] * 4), ome=True, metadata={"axes": "ZYXS"}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_slide_gets_one_message(cause, tmp_path, run):
    BAD[cause](path := tmp_path / "bad.tif")
    (message,) = run("info", path, code=1).err.splitlines()
    assert str(path) in message and cause in message.replace(str(path), "")


@pytest.mark.parametrize("name", ["切片 1.tif", "coupé.TIF", *(["a::b.tif"] if sys.platform != "win32" else [])])
def test_any_name_opens(name, tmp_path):
    slide = open_slide(write_tiff(tmp_path / name, PIXELS, description="Müller".encode("latin-1")))
    assert (slide.id, slide.mpp) == (name[:-4], 2)
    assert (slide.read(0, 0, 300, 200) == PIXELS).all()


@pytest.mark.parametrize(
    ("name", "expected"), [("007.svs", "007"), ("a.1.SVS", "a.1"), ("a.ome.tiff", "a"), ("a.1", "a.1")]
)
def test_a_slide_id_keeps_dots_and_zeros(name, expected):
    assert slide_id(name) == expected


def test_dpi_is_no_mpp_and_the_users_mpp_is_checked(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", dpi=(96, 96))
    assert open_slide(tmp_path / "a.png").mpp is None
    assert open_slide(write_tiff(tmp_path / "a.tif", PIXELS, mpp=264.58)).mpp is None
    assert open_slide(tmp_path / "a.tif", mpp=0.5).mpp == 0.5
    with pytest.raises(SoftMoEError, match="micrometres"):
        open_slide(tmp_path / "a.tif", mpp=40)


def test_magnification_that_contradicts_mpp_warns(tmp_path, run):
    write_tiff(tmp_path / "a.svs", PIXELS, 0.5, description="Aperio Image Library v1\n300x200|AppMag = 40|MPP = 0,5")
    assert "40x usually means about 0.25" in run("info", tmp_path / "a.svs").err
    assert not run("info", tmp_path / "a.svs", "--mpp", 0.25).err


def test_transparent_pixels_are_glass(tmp_path):
    Image.new("RGBA", (20, 20)).save(tmp_path / "a.png")
    assert (open_slide(tmp_path / "a.png").read(0, 0, 20, 20) == 255).all()


def test_three_named_channels_are_put_in_order(tmp_path):
    about = {
        "axes": "CYX",
        "Channel": {"Name": ["Blue", "Green", "Red"]},
        "PhysicalSizeX": 500,
        "PhysicalSizeXUnit": "nm",
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS.transpose(2, 0, 1)[::-1], photometric="minisblack", metadata=about)
    slide = open_slide(tmp_path / "a.ome.tif")
    assert slide.mpp == 0.5 and (slide.read(0, 0, 300, 200) == PIXELS).all()


def test_a_single_level_gets_coarse_levels_that_are_built_once(tmp_path, monkeypatch):
    pixels = section(9000, 2000, (5000, 400, 7000, 1600))
    path = write_tiff(tmp_path / "a.tif", pixels)
    assert open_slide(path).downsamples == [1, 4, 16]
    expected = pixels[:, :8992].reshape(125, 16, 562, 16, 3).mean((1, 3))
    assert abs(open_slide(path).arrays()[2][:, :562] - expected).max() <= 1
    monkeypatch.delattr("napari_softmoe.slides.readers.tiff.TiffSource.read")
    assert abs(open_slide(path).arrays()[2][:, :562] - expected).max() <= 1


def test_the_fingerprint_follows_content_alone(tmp_path):
    first = write_tiff(tmp_path / "a.tif", PIXELS)
    os.utime(moved := shutil.copy(first, tmp_path / "b.tif"), (0, 0))
    other = write_tiff(tmp_path / "c.tif", section(300, 200, seed=1))
    assert open_slide(first).fingerprint == open_slide(moved).fingerprint != open_slide(other).fingerprint


def test_a_dicom_mirax_or_zarr_folder_is_one_slide(tmp_path):
    for name in (
        "d/1.dcm",
        "d/2.dcm",
        "m.mrxs",
        "m/Slidedat.ini",
        "z.ome.zarr/0/x.png",
        "sub/a.SVS",
        "._a.svs",
        "n.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in find_slides([tmp_path])] == ["d", "m.mrxs", "a.SVS", "z.ome.zarr"]
