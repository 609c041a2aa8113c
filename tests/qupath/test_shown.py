"""Which scene QuPath shows and from where, and messages for people who are inside a script."""

import json

import pytest
import shapely
import tifffile
from made.labs import build_lab
from made.slides import section, write_tiff

from napari_softmoe import SoftMoEError
from napari_softmoe.interop.qupath import shown
from napari_softmoe.interop.qupath.shown import QuPathImage, locate

PLAIN = "DefaultImageServerBuilder"


def test_a_scene_is_told_by_its_size_and_never_guessed(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "s.ome.tif", ome=True) as tiff:
        for width in (300, 280, 280):
            tiff.write(section(width, 256), photometric="rgb", metadata={"PhysicalSizeX": 2.0, "PhysicalSizeY": 2.0})
    assert locate(path, QuPathImage(PLAIN, (300, 256))).address.scene == 1
    for doubtful in (QuPathImage(PLAIN, (280, 256)), None):
        with pytest.raises(SoftMoEError, match="cannot tell which"):
            locate(path, doubtful)


def test_the_corner_follows_whether_qupath_crops_to_the_scanned_area(tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "s.tif", section(256, 256))
    monkeypatch.setattr(shown, "_scanned_area", lambda _: ((128, 0), (128, 200)))
    assert locate(path, QuPathImage(PLAIN, (128, 200))).corner == (128, 0)
    assert locate(path, QuPathImage(PLAIN, (256, 256), (0, 0))).corner == (0, 0)
    with pytest.raises(SoftMoEError, match="as a cropped image"):
        locate(path, QuPathImage("CroppedImageServerBuilder", (128, 200)))


def test_messages_name_the_slide_and_a_remedy_inside_qupath(run, tmp_path):
    lab = build_lab(tmp_path)
    geometry = shapely.geometry.mapping(shapely.box(0, 0, 9, 9))
    drawn = tmp_path / "scratch.geojson"
    drawn.write_text(json.dumps({"type": "Feature", "geometry": geometry, "properties": {"classification": "Odd"}}))
    given = ("--shown", f"{PLAIN},192,128")
    said = run("qupath", "send", lab.folder, lab.slide("013"), drawn, "--rater", "a", *given, code=1).err
    assert "013.tif" in said and "Class each annotation" in said and "--classes" not in said
    bare = write_tiff(tmp_path / "bare.tif", section(192, 128), mpp=None)
    model = ("--model", lab.folder / "models" / "first")
    said = run("qupath", "score", bare, "--out", tmp_path / "o.geojson", *model, *given, code=1).err
    assert "bare.tif" in said and "Pixel width" in said


def test_the_scripts_go_where_the_newest_qupath_looks(run, tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    for version in ("v0.6", "v0.10"):
        (tmp_path / "QuPath" / version).mkdir(parents=True)
    assert "Set script directory" in run("qupath", "scripts").out
    assert len(list((tmp_path / "QuPath/v0.10/scripts/napari-softmoe").iterdir())) == 4
