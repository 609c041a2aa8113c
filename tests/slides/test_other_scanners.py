"""Slides that were converted, scanned in several planes, or copied between systems."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import openslide
import pydicom
import pytest
import shapely
import tifffile
from made.heatmaps import heatmap_of
from made.scanners import write_dicom, write_zarr
from made.slides import section, write_tiff
from npe2 import PluginManager, PluginManifest

import napari_softmoe
from napari_softmoe import SoftMoEError, open_slide
from napari_softmoe.core.caches import content_digest
from napari_softmoe.core.geometry import Box
from napari_softmoe.core.storage import data_folder
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.slides.address import SlideAddress, _sampled_digest, stored_under
from napari_softmoe.slides.files import SUFFIXES
from napari_softmoe.slides.tissue import find_tissue, tissue_in
from napari_softmoe.study.cohort import Entry

PIXELS = section(256, 128, (40, 20, 200, 100))


@pytest.fixture
def others(data):
    return data / "awkward" / "others"


def test_a_stale_comment_does_not_beat_the_tags(others, run):
    ran = run("info", others / "halved_by_vips.tif", "--json")
    assert (ran.json["mpp"], ran.json["format"]) == (None, "tiff")
    assert "0.5 and 1 µm" in ran.err
    assert open_slide(others / "halved_by_vips.tif", 1.0).warnings == []


@pytest.mark.parametrize(
    ("sizes", "tag_mpp", "mpp"),
    [
        ("256x128", 0.875, None),
        ("512x256", None, None),
        ("512x256", 0.5, None),
        ("256x128", 0.501, 0.5),
        ("256x128", 264.58, 0.5),
        ("4096x2048 [9,9 256x128]", None, 0.5),
        ("900x700", None, 0.5),
    ],
    ids=["tags differ", "shrunk", "shrunk with stale tags", "agree", "screen dpi", "exported area", "cropped"],
)
def test_two_resolutions_that_disagree_are_a_question(sizes, tag_mpp, mpp, tmp_path):
    comment = f"Aperio Image Library v12\n{sizes} (128x128) RAW|AppMag = 20|MPP = 0.5"
    slide = open_slide(write_tiff(tmp_path / "a.svs", PIXELS, tag_mpp, description=comment))
    assert slide.mpp == mpp
    if mpp is None:
        with pytest.raises(SoftMoEError, match="two resolutions"):
            slide.require_mpp()


def test_so_are_omes_and_the_tags(tmp_path):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=sizes, resolution=(1e4, 1e4), resolutionunit="CENTIMETER")
    assert open_slide(tmp_path / "a.ome.tif").mpp is None


def test_versas_macro_image_is_no_scene(others, run):
    facts = run("info", others / "versa.scn", "--json").json
    assert [facts[key] for key in ("scenes", "width", "height", "mpp")] == [1, 1024, 1024, 0.5]


def test_of_three_focal_planes_the_sharp_one_is_read(others):
    slide = open_slide(others / "three_planes.ndpi")
    theirs = np.asarray(openslide.OpenSlide(slide.path).read_region((0, 0), 0, (1024, 512)))[..., :3]
    assert (slide.width, slide.height, slide.mpp, slide.downsamples) == (1024, 512, 0.5, [1, 2])
    assert abs(slide.read(0, 0, 1024, 512).astype(int) - theirs).mean() < 0.5


def test_a_small_level_reads_though_its_jpeg_is_narrower_than_its_tags(others):
    slide = open_slide(others / "odd_small_level.ndpi")
    theirs = np.asarray(openslide.OpenSlide(slide.path).read_region((0, 0), 3, (255, 128)))[..., :3]
    assert abs(slide.read_level(1, Box(0, 0, 256, 128))[:, :255].astype(int) - theirs).mean() < 0.5


@pytest.mark.parametrize(
    ("name", "cause"), [("dicom/no_image_type.dcm", "ImageType missing"), ("dicom_fluorescence", "not a brightfield")]
)
def test_whole_dicom_is_not_called_damaged(name, cause, others, run):
    said = run("info", others / name, code=1).err
    assert cause in said
    assert "damaged" not in said


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"TotalPixelMatrixFocalPlanes": 3}, "z-stack"),
        ({"PlanarConfiguration": 1}, "variant of the DICOM"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]}, "variant of the DICOM"),
    ],
)
def test_nor_is_any_other_variant(change, cause, tmp_path):
    full, small = write_dicom(tmp_path, "a", PIXELS)
    small.unlink()
    file = pydicom.dcmread(full)
    file.update(change)
    file.save_as(full)
    with pytest.raises(SoftMoEError, match=cause):
        open_slide(full)


@pytest.mark.parametrize("name", ["dicom/no_image_type.dcm", "dicom_fluorescence/a1.dcm"])
def test_a_cut_one_still_is(name, others, tmp_path):
    (tmp_path / "a.dcm").write_bytes((others / name).read_bytes()[:-5000])
    with pytest.raises(SoftMoEError, match="damaged"):
        open_slide(tmp_path / "a.dcm")


@pytest.mark.parametrize(("kind", "white"), [(np.uint8, 255), (np.uint16, 4095)])
def test_czi_is_read_through_its_display_gamma(kind, white, tmp_path):
    czi = pytest.importorskip("pylibCZIrw.czi")
    linear = ((PIXELS / 255) ** (1 / 0.45) * white).round().astype(kind)
    shown = czi.ChannelDisplaySettingsDataClass(True, czi.TintingMode.Color, czi.Rgb8Color(1, 2, 3), 0, 1)
    path = tmp_path / "a.czi"
    with czi.create_czi(str(path)) as document:
        document.write(np.ascontiguousarray(linear[..., ::-1]))
        document.write_metadata(display_settings={0: shown})
    # The library writes no gamma, so one takes the place of another setting.
    selected = b"<IsSelected>true</IsSelected>"
    path.write_bytes(path.read_bytes().replace(selected, b"<Gamma>0.45</Gamma>".ljust(len(selected))))
    assert abs(open_slide(path).read(0, 0, 256, 128).astype(int) - PIXELS).max() <= 1


@pytest.fixture
def folder(tmp_path):
    return write_zarr(tmp_path / "a.ome.zarr", [(PIXELS, 0.5)])


@pytest.mark.parametrize("stray", ["desktop.ini", "0/Thumbs.db", "Desktop.ini"])
def test_a_desktops_file_does_not_change_a_fingerprint(stray, folder):
    before = SlideAddress(folder).fingerprint(), SlideAddress(folder).content_key()
    (folder / stray).write_text("[.ShellClassInfo]")
    assert (str(SlideAddress(folder).fingerprint()), SlideAddress(folder).content_key()) == before


@pytest.mark.parametrize("order", [lambda file: file.parts, lambda file: str(file).lower()], ids=["posix", "windows"])
def test_work_stored_under_a_fingerprint_that_counted_it_is_still_found(order, folder, tmp_path):
    (folder / "desktop.ini").write_text("[.ShellClassInfo]")
    (folder / "Notes").write_text("sorts before desktop.ini, but not on Windows")
    stored = _sampled_digest(sorted(filter(Path.is_file, folder.rglob("*")), key=order))
    (tmp_path / f"{stored}.geojson").touch()
    fingerprint = pickle.loads(pickle.dumps(open_slide(folder).fingerprint))
    assert str(fingerprint) != stored
    heatmap_of([[0.5]], fingerprint=stored).check_slide(fingerprint, folder)
    assert stored_under(tmp_path, fingerprint, ".geojson").exists()
    (kept := data_folder("scored") / stored).mkdir(parents=True)
    write_regions(Regions((Region(areas_of(shapely.box(0, 0, 4, 4))),)), kept / "margin.geojson")
    assert autosave_of(fingerprint).margin().area == 16
    entry = Entry(slide="a")
    assert entry.identities(stored) <= entry.identities(fingerprint)
    with pytest.raises(SoftMoEError, match="is not the slide"):
        heatmap_of([[0.5]], fingerprint="another").check_slide(fingerprint, folder)


@pytest.mark.parametrize("stray", ["Desktop.ini", "ehthumbs.db"])
def test_a_content_key_that_counted_it_still_matches(stray, folder):
    (folder / stray).write_text("[.ShellClassInfo]")
    files = list(filter(Path.is_file, folder.rglob("*")))
    stored = content_digest(files, [file.relative_to(folder).as_posix() for file in files])
    assert SlideAddress(folder).content_key() == stored
    max(files, key=lambda file: file.stat().st_size).write_bytes(b"changed")
    assert SlideAddress(folder).content_key() != stored


@pytest.mark.parametrize("suffix", [".vsi", ".isyntax", ".kfb", *sorted(set(SUFFIXES) - {".bmp"})])
def test_napari_offers_the_file_to_our_reader(suffix):
    plugins = PluginManager()
    plugins.register(PluginManifest.from_file(Path(napari_softmoe.__file__).with_name("napari.yaml")))
    assert list(plugins.iter_compatible_readers([f"slide{suffix}"]))


@pytest.mark.parametrize("command", [["info"], ["regions"], ["export", "qupath", "--out", "a.geojson"]])
def test_a_url_is_named_as_one_without_its_secrets(command, run):
    said = run(*command, "s3://name:secret@bucket.invalid/a.svs?token=secret", code=1).err
    assert "s3://bucket.invalid/a.svs: is a URL, which is not supported" in said
    assert "secret" not in said


def test_the_tan_band_at_a_coverslips_edge_is_no_tissue(others):
    tissue = find_tissue(open_slide(others / "tan_edge.tif"), 8)
    assert tissue.mask.sum() * 0.008**2 == pytest.approx(0.70, abs=0.02)
    assert not tissue.mask[:100].any()


@pytest.mark.parametrize(("length_px", "grime"), [(900, 9), (150, 0)], ids=["long and grimy", "short and clean"])
def test_nor_is_a_browner_one(length_px, grime, others):
    pixels = tifffile.imread(others / "tan_edge.tif").astype(float)
    pixels[15:55] = pixels[15:55] * (0.97, 0.85, 0.7) + np.random.default_rng(0).normal(0, grime, (40, 900, 1))
    pixels[:100, length_px:] = pixels[100:200, length_px:]
    mask, warning = tissue_in(pixels.clip(0, 255).astype(np.uint8), 8)
    assert not mask[:100].any()
    assert warning is None


@pytest.mark.parametrize("colour", [None, (255, 0, 0), (0, 0, 255)], ids=["green", "red", "blue"])
def test_coloured_padding_is_glass(colour, others, tmp_path):
    path = shutil.copy(others / "green_padding.tif", tmp_path)
    if colour:
        pixels = tifffile.imread(path)
        pixels[(pixels == (0, 135, 0)).all(-1)] = colour
        path = write_tiff(tmp_path / "a.tif", pixels)
    assert find_tissue(open_slide(path), 8).mask.sum() * 0.008**2 == pytest.approx(0.70, abs=0.02)
