"""Nothing in a file or a folder is dropped, and nothing that is no scene is taken for one."""

import pickle
import sys

import numpy as np
import openslide
import pytest
import tifffile
import zarr
from made.scanners import shrunk, write_czi, write_dicom, write_ome, write_scn, write_zarr
from made.slides import section, write_tiff

from napari_softmoe import open_slide
from napari_softmoe.core.errors import SlideError
from napari_softmoe.slides.address import SlideAddress, find_addresses, list_scenes, refuse_shared_ids

LARGE, SMALL, PHOTO = section(400, 320), section(256, 128, seed=1), section(100, 90, seed=2)


def pixels_of(addresses):
    return [open_slide(address).arrays()[0][:].tobytes() for address in addresses]


def as_stored(*images):
    return [image.tobytes() for image in images]


@pytest.mark.parametrize(
    ("images", "scenes"),
    [
        ([("a", SMALL, 0.5), ("b", LARGE, 0.5), ("c", PHOTO, 0.25)], [LARGE, SMALL, PHOTO]),
        ([("a", LARGE, 0.5), ("b", LARGE[::-1], 0.5)], [LARGE, LARGE[::-1]]),
        ([("a", LARGE, 0.5), ("b", LARGE[:160, :200], 0.5)], [LARGE, LARGE[:160, :200]]),
        ([("label image", LARGE, None), ("macrophages", SMALL, None), ("macro", PHOTO, 0.5)], [SMALL]),
        ([("", LARGE, 8), ("", SMALL, 0.5), ("", PHOTO, None)], [SMALL]),
        ([("", LARGE, 0.5), ("", shrunk(LARGE, 2), 1), ("", shrunk(LARGE, 4), None)], [LARGE]),
        ([("Scene 1", LARGE, 0.5), ("Scene 2", PHOTO, None)], [LARGE, PHOTO]),
    ],
    ids=["largest first", "equal", "half the size", "named", "unnamed", "flattened pyramid", "no mpp"],
)
def test_which_images_of_an_ome_tiff_are_scenes(images, scenes, tmp_path):
    assert pixels_of(list_scenes(write_ome(tmp_path / "a.ome.tif", images))) == as_stored(*scenes)


def test_each_scene_has_its_own_id_and_keys(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", [("", SMALL, 0.5), ("", LARGE, 0.25)])
    first, second = map(open_slide, list_scenes(path))
    assert (first.id, first.mpp, second.id, second.mpp) == ("a", 0.25, "a_scene2", 0.5)
    assert len({first.fingerprint, second.fingerprint, first.content_key, second.content_key}) == 4
    assert pickle.loads(pickle.dumps(second)).address.scene == 2
    assert open_slide(pickle.loads(pickle.dumps(second.address)), 1.0).address == SlideAddress(path, 2, 1.0)
    with pytest.raises(SlideError, match="no scene 3"):
        open_slide(path, scene=3)
    with pytest.raises(SlideError, match="same slide id"):
        refuse_shared_ids((one.id, one) for one in (second.address, SlideAddress(tmp_path / "A_scene2.svs")))


def test_the_main_scene_keeps_the_released_fingerprint(data):
    assert open_slide(data / "awkward/slides/two_scenes.ome.tif").fingerprint == "c97c7d2b0d5ef3c8e2ded330ccaa5c3e"


def test_zarr_scenes_stand_in_their_numbers_order(tmp_path):
    zarr.open_group(tmp_path / "a.zarr", mode="w")
    for number, name, pixels in ((0, "", SMALL), (1, "label image", PHOTO), (2, "", LARGE), (10, "", LARGE[::-1])):
        write_zarr(tmp_path / "a.zarr" / str(number), [(pixels, 0.5)], name=name)
    assert pixels_of(find_addresses([tmp_path])) == as_stored(SMALL, LARGE, LARGE[::-1])


def test_a_plain_tiff_has_scenes_but_its_label_is_none(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for pixels, tile in ((PHOTO, None), (SMALL, (64, 64)), (LARGE, (64, 64))):
            tiff.write(pixels, tile=tile, metadata=None)
    assert pixels_of(list_scenes(tmp_path / "a.tif")) == as_stored(SMALL, LARGE)


def test_leica_scenes_lie_where_openslide_puts_them(tmp_path):
    path = write_scn(tmp_path / "a.scn", [(LARGE, 120, 200), (SMALL, 1000, 40)])
    first, second = map(open_slide, list_scenes(path))
    assert (first.read(120, 200, 400, 320) == LARGE).all() and (first.read(1000, 40, 256, 128) == 255).all()
    with openslide.OpenSlide(path) as reference:
        assert second.header.bounds_xy == tuple(int(reference.properties[f"openslide.bounds-{a}"]) for a in "xy")
        for level, size in enumerate(reference.level_dimensions):
            expected = np.array(reference.read_region((0, 0), level, size))
            expected[expected[..., 3] == 0] = 255
            assert np.array_equal(np.minimum(first.arrays()[level][:], second.arrays()[level][:]), expected[..., :3])
    assert (first.mpp, second.mpp) == (2, 2)


def test_czi_scenes(tmp_path):
    pytest.importorskip("pylibCZIrw")
    addresses = list_scenes(write_czi(tmp_path / "a.czi", [(SMALL, -90, 5), (LARGE, 100, 50)]))
    assert pixels_of(addresses) == as_stored(SMALL, LARGE)
    assert open_slide(addresses[1]).mpp == pytest.approx(2)


def test_czi_without_its_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pylibCZIrw", None)
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    with pytest.raises(SlideError, match=r"which is not supported\. Install the 'czi' extra"):
        open_slide(*find_addresses([tmp_path]))


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_each_dicom_series_is_a_slide(suffix, tmp_path):
    small = write_dicom(tmp_path / "case", "a", SMALL, suffix=suffix)
    write_dicom(tmp_path / "case", "b", LARGE, suffix=suffix)
    write_tiff(tmp_path / "case" / "below" / "c.tif", PHOTO)
    addresses = find_addresses([tmp_path])
    assert [address.id for address in addresses] == ["case", "a1", "c"]
    assert pixels_of(addresses) == as_stored(LARGE, SMALL, PHOTO)
    assert pixels_of(small) == as_stored(SMALL, SMALL)


def test_dicom_beside_other_slides_is_one_slide_and_a_cut_file_is_named(tmp_path):
    write_dicom(tmp_path, "a", SMALL)
    write_tiff(tmp_path / "b.tif", PHOTO)
    (tmp_path / "cut.dcm").write_bytes(bytes(100))
    assert [address.id for address in find_addresses([tmp_path])] == ["a1", "cut", "b"]


@pytest.mark.parametrize("name", ["a.isyntax", "a.VSI", "a.kfb"])
def test_a_format_with_no_reader_is_found_and_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"anything")
    (address,) = find_addresses([tmp_path])
    with pytest.raises(SlideError, match=r"format, which is not supported\. Export"):
        open_slide(address)
    assert address.id == "a"


def test_info_says_that_there_are_more_scenes(tmp_path, run):
    path = write_ome(tmp_path / "a.ome.tif", [("PRIVATE", LARGE, 0.5), ("PRIVATE", SMALL, 0.5)])
    ran = run("info", path, "--scene", 2, "--json")
    assert (ran.json["width"], ran.json["scenes"]) == (256, 2)
    assert "2 scenes" in ran.err and "PRIVATE" not in ran.out + ran.err
