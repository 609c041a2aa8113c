"""HistomicsUI, Trident, and what else a file may say of an outline beside its class."""

import json
import math

import pytest
import shapely

from napari_softmoe import SoftMoEError, read_regions
from napari_softmoe.regions.files import write_regions

BOX = shapely.geometry.mapping(shapely.box(0, 0, 100, 100))
RING = [[0, 0, 0], [100, 0, 0], [100, 100, 0], [0, 100, 0]]


@pytest.fixture
def describe(run, data):
    return lambda name, *options: run("regions", data / "awkward/others" / name, "--json", *options)


@pytest.fixture
def read(tmp_path):
    def read(content, classes=None, name="a.json"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_regions(tmp_path / name, classes)

    return read


def boxes(*properties):
    return [{"type": "Feature", "geometry": BOX, "properties": one} for one in properties]


def kinds(regions):
    return [region.kind for region in regions.regions]


def test_histomicsuis_geojson_has_classes(describe):
    facts = describe("histomics.geojson").json
    assert (facts["tumor_area_px"], facts["area_px"]) == (40_000, 200_000)
    assert facts["classes"] == {"Tumor": 1, "stroma": 1}


def test_tridents_tissue_is_not_tumour(describe):
    ran = describe("tissue_contours.geojson")
    assert ran.json["tumor_area_px"] == 0
    assert '--classes "tissue outline=reviewed"' in ran.err
    assert describe("tissue_contours.geojson", "--classes", "tissue outline=reviewed").json["classes"] == {
        "Reviewed": 2
    }


def test_halos_open_line_is_not_filled(describe):
    facts = describe("open_line.annotations").json
    assert (facts["tumor_area_px"], facts["skipped"]) == (40_000, 1)


def test_a_negative_region_cuts_only_its_own_layer(describe):
    facts = describe("two_nameless_layers.xml").json
    assert (facts["area_px"], facts["unmapped"]) == (360_000, ["Layer 1", "Layer 2"])
    answered = describe("two_nameless_layers.xml", "--classes", "Layer 1=reviewed,Layer 2=tumor").json
    assert answered["tumor_area_px"] == 400**2 - 200**2


def test_nameless_layers_are_asked_about_once_the_named_ones_are_answered(data):
    path = data / "regions/TCGA-EJ-5518-01Z-00-DX1.xml"
    assert read_regions(path).unmapped == ["CaP"]
    assert read_regions(path, {"CaP": "other"}).unmapped == ["Layer 3", "Layer 4"]


def test_a_negative_region_does_not_cut_another_layer_of_the_same_name(data, read):
    text = (data / "awkward/others/two_nameless_layers.xml").read_text().replace('Name=""', 'Name="Tumor"')
    assert read(text, name="a.xml").union("tumor").area == 360_000


@pytest.mark.parametrize(
    "wrap",
    [lambda one: one, lambda one: {"_id": "1", "annotation": one}, lambda one: [{"annotation": one}, {"elements": []}]],
    ids=["bare", "record", "list of records"],
)
def test_histomicsuis_own_json(wrap, read):
    hole = [[10, 10, 0], [20, 10, 0], [20, 20, 0], [10, 20, 0]]
    elements = [
        {"type": "polyline", "closed": True, "points": RING, "holes": [hole], "group": "tumor", "lineWidth": 2},
        {"type": "circle", "center": [500, 500, 0], "radius": 10, "label": {"value": "stroma"}},
        {
            "type": "rectangle",
            "center": [50, 50, 0],
            "width": 400,
            "height": 200,
            "rotation": math.pi / 2,
            "group": "roi",
        },
        {"type": "polyline", "points": RING, "group": "tumor"},
        {"type": "point", "center": [1, 1, 0]},
    ]
    regions = read(wrap({"name": "reader A", "elements": elements}), {"roi": "reviewed"})
    assert regions.union("tumor").area == 9900
    assert regions.union("other").area == pytest.approx(math.pi * 100, rel=1e-3)
    assert regions.union("reviewed").bounds == pytest.approx((-50, -150, 150, 250))
    assert regions.skipped == 2


@pytest.mark.parametrize(
    ("name", "kind"), [("Stroma", "other"), ("reader A", "unmapped"), ("Annotation 2024-01-02 10:30", "tumor")]
)
def test_an_element_without_a_class_takes_its_annotations_name(name, kind, read):
    element = {"type": "polyline", "closed": True, "points": RING, "group": "default"}
    assert kinds(read({"name": name, "elements": [element]})) == [kind]
    assert kinds(read(boxes({"annotation": {"name": name}}, {}))) == [kind, kind]


def test_an_exported_ellipse_is_not_its_box(read):
    (drawn,) = read(boxes({"type": "ellipse", "width": 100, "height": 100, "rotation": 0, "group": "tumor"})).regions
    assert drawn.geometry.area == pytest.approx(math.pi * 50**2, rel=1e-3)


def test_a_map_of_classes_among_the_elements_is_not_passed_over(read):
    with pytest.raises(SoftMoEError, match="pixelmap"):
        read({"elements": [{"type": "pixelmap", "girderId": "1"}]})


@pytest.mark.parametrize(
    ("properties", "asked"),
    [
        ({"diagnosis": "adenoma"}, "diagnosis is adenoma"),
        ({"tumor": False}, "tumor is False"),
        ({"near": "tumor"}, "near is tumor"),
        ({"class_id": 0}, "class_id is 0"),
        ({"type": "fold"}, "type is fold"),
        ({"metadata": {"kind": "fat"}}, "kind is fat"),
        ({"class": {"code": 7}}, "{'code': 7}"),
        ({"class": "tumor", "is_hole": True}, "is_hole is True"),
        ({"label": {"value": "tumor"}, "group": "stroma"}, "tumor or stroma"),
        ({"label": {"value": "normal gland"}, "group": "tumor"}, "normal gland"),
    ],
)
def test_a_property_that_is_not_understood_gets_a_question_also_after_saving(properties, asked, read, tmp_path):
    regions = read(boxes(properties))
    assert regions.unmapped == [asked]
    write_regions(regions, tmp_path / "b.geojson")
    assert kinds(read_regions(tmp_path / "b.geojson")) == ["unmapped"]
    write_regions(read(boxes(properties), {asked: "other"}), tmp_path / "b.geojson")
    assert kinds(read_regions(tmp_path / "b.geojson")) == ["other"]


def test_one_answer_covers_every_value_of_a_property(read):
    assert kinds(read(boxes({"focus": 1}, {"focus": 2}), {"focus": "tumor"})) == ["tumor", "tumor"]


@pytest.mark.parametrize(
    "properties",
    [{"id": 3, "area": 1e4, "isLocked": True, "color": [1, 2, 3]}, {"class": "tumor", "grade": 2, "is_hole": False}],
)
def test_what_cannot_change_the_meaning_gets_none(properties, read):
    assert kinds(read(boxes(properties, properties))) == ["tumor", "tumor"]


def test_outlines_that_differ_only_in_colour_get_a_question(read):
    assert read(boxes({"stroke": "red"}, {"stroke": "green"})).unmapped == ["colour green", "colour red"]
    circle = '<ndpviewstate><annotation type="circle" color="{}"><x>0</x><y>0</y><radius>9000</radius></annotation>'
    views = "".join(circle.format(colour) + "</ndpviewstate>" for colour in ("#ff0000", "#00ff00"))
    regions = read(f"<annotations>{views}</annotations>", {"colour #ff0000": "tumor"}, "a.ndpa")
    assert kinds(regions) == ["tumor", "unmapped"]


@pytest.mark.parametrize("stated", [{"units": "um"}, {"properties": {"downsample": 4}}, {"metadata": {"level": 2}}])
def test_a_collection_in_another_unit_is_refused(stated, read):
    with pytest.raises(SoftMoEError, match="full resolution"):
        read({"features": boxes({})} | stated)
