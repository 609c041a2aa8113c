import gzip
import json
import math

import pytest

from napari_softmoe import read_regions

SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]]}


def feature(name, geometry=SQUARE):
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}


@pytest.mark.parametrize(
    ("name", "count", "area_px"),
    [
        ("wsidicom_brush.json", 1, 10_072),
        ("wsidicom_ellipse.json", 1, 45_350),
        ("wsidicom_point.json", 0, 0),
        ("wsidicom_cell-classified.json", 4, 443),
        ("dlup_qupath05.geojson", 3, 168_998),
        ("histoqc_holed.geojson", 1, 7_827_735),
        ("wsidicom_polygon.xml", 1, 28_617),
        ("camelyon17_patient_004_node_4.xml", 3, 252_947),
        ("TCGA-EJ-5518-01Z-00-DX1.xml", 4, 670_146_294),
    ],
)
def test_real_files_and_their_conversion(name, count, area_px, data, run, tmp_path):
    facts = run("regions", data / "regions" / name, "--json", "--out", tmp_path / "a.geojson").json
    assert (facts["count"], round(facts["area_px"])) == (count, area_px)
    assert read_regions(tmp_path / "a.geojson").area_px == pytest.approx(area_px, rel=1e-3)


@pytest.mark.parametrize("document", [SQUARE, feature("TUMOUR"), [feature("Tumor")], {"features": [feature("tumor")]}])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_of_geojson(document, encoding, tmp_path):
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(json.dumps(document).encode(encoding)))
    assert read_regions(tmp_path / "a.geojson.gz").union("tumor").area == 100


def test_points_and_lines_are_counted_and_classes_mapped(tmp_path, run):
    others = [{"type": "Point", "coordinates": [1, 1]}, {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}]
    (path := tmp_path / "a.json").write_text(json.dumps([feature("DCIS"), *(feature("Tumor", one) for one in others)]))
    facts = run("regions", path, "--json").json
    assert (facts["count"], facts["skipped"], facts["unmapped"]) == (1, 2, ["DCIS"])
    assert run("regions", path, "--json", "--classes", "dcis=tumor").json["classes"] == {"Tumor": 1}


def test_imagescope_ellipses_and_exclusions(tmp_path):
    def region(kind, negative, *corners):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in corners)
        return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    regions = region(2, 0, (0, 0), (200, 100)) + region(1, 1, (90, 40), (110, 60))
    (tmp_path / "a.xml").write_text(f"<Annotations><Annotation><Regions>{regions}</Regions></Annotation></Annotations>")
    assert read_regions(tmp_path / "a.xml").union("tumor").area == pytest.approx(math.pi * 5000 - 400, rel=1e-3)


BAD = {
    "cut.json": ('{"features": [', "not a readable"),
    "other.json": ('{"a": 1}', "neither"),
    "nan.json": ('{"type": "Polygon", "coordinates": [[[0, 0], [NaN, 1], [1, 1]]]}', "not a position"),
    "deep.json": ("[" * 10**5 + "]" * 10**5, "nested"),
    "deep.xml": ("<a>" * 10**5, "nested"),
    "entity.xml": ('<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "not a readable"),
    "other.xml": ("<html/>", "neither"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_broken_file_gets_one_message(name, tmp_path, run):
    (tmp_path / name).write_text(BAD[name][0])
    (message,) = run("regions", tmp_path / name, code=1).err.splitlines()
    assert name in message and BAD[name][1] in message


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, run):
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(b" " * 65 * 2**20, 1))
    assert "64 MB" in run("regions", tmp_path / "a.geojson.gz", code=1).err
