"""Nothing is read as tumour unless a file, or the user, says that it is."""

import json

import pytest
import shapely

from napari_softmoe import SoftMoEError, read_regions
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of

BOX = shapely.box(0, 0, 100, 100)
INNER = shapely.box(10, 10, 20, 20)
TRIANGLE = shapely.Polygon([(200, 0), (300, 0), (200, 100)])


def feature(area=TRIANGLE, kind=None, **properties):
    classified = {"classification": {"name": kind}} if kind else {}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(area), "properties": properties | classified}


@pytest.fixture
def read(tmp_path):
    def read(*features, classes=None):
        (tmp_path / "a.geojson").write_text(json.dumps(features))
        return read_regions(tmp_path / "a.geojson", classes)

    return read


def kinds(regions):
    return [region.kind for region in regions.regions]


@pytest.mark.parametrize("name", ["imagescope_text.xml", "imagescope_attr.xml", "named.geojson"])
def test_a_class_in_a_regions_text_attribute_or_name(name, data, run, tmp_path):
    facts = run("regions", data / "awkward/regions" / name, "--json", "--out", tmp_path / "a.geojson").json
    saved = read_regions(tmp_path / "a.geojson")
    assert facts["tumor_area_px"] == saved.union("tumor").area == 40_000
    assert saved.union("other").area == 160_000


@pytest.mark.parametrize("name", ["roi_cells.geojson", "tiles.geojson"])
def test_where_no_tumour_was_drawn_the_user_is_asked_also_after_saving(name, data, run, tmp_path):
    ran = run("regions", data / "awkward/regions" / name, "--json", "--out", tmp_path / "a.geojson")
    assert ran.json["tumor_area_px"] == 0 and "--classes" in ran.err
    with pytest.raises(SoftMoEError, match="nothing that is marked as tumour"):
        read_regions(tmp_path / "a.geojson").require_mapped()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Tumor: Positive", "tumor"),
        ("Tumor: Negative", "tumor"),
        ("Tumour: 2+", "tumor"),
        ("tumor_3", "tumor"),
        ("Stroma: Positive", "other"),
        ("Non-tumour", "other"),
        ("not tumor", "other"),
        ("Tumor free", "other"),
        ("Ignore*", "ignore"),
        ("Tumor: Necrosis", "unmapped"),
        ("Tumor?", "unmapped"),
        ("Region*", "unmapped"),
        ("Positive", "unmapped"),
        ("Negative", "unmapped"),
    ],
)
def test_a_name_means_the_same_as_a_class_and_as_an_objects_name(name, kind, read):
    for one in (feature(kind=name), feature(name=name), feature(label=name)):
        assert kinds(read(one)) == [kind]


@pytest.mark.parametrize(("name", "meaning"), [("Negative", "other"), ("no DCIS", "other"), ("Region*", "reviewed")])
def test_a_question_never_suggests_the_opposite(name, meaning, read):
    with pytest.raises(SoftMoEError) as asked:
        read(feature(kind=name)).require_mapped()
    assert f'"{name}={meaning}"' in str(asked.value)


@pytest.mark.parametrize(
    "features",
    [
        [feature(objectType="cell")],
        [feature(objectType="detection")],
        [feature() | {"id": "PathCellObject"}],
        [feature(objectType="tmaCore", name="A-1")],
        [feature(objectType="tmaCore", kind="Tumor")],
        [feature(objectType="tile", kind="Tumor")],
        [feature(BOX), feature(INNER, "Stroma")],
        [feature(BOX), feature(shapely.Point(5, 5))],
        [feature(BOX), feature(INNER, metadata={"napari-softmoe": "tile"})],
        [feature(BOX, childObjects=[feature(INNER, "Stroma", objectType="cell")])],
    ],
)
def test_cells_cores_tiles_and_bare_boxes_get_a_question(features, read):
    regions = read(*features)
    assert regions.unmapped and "tumor" not in kinds(regions)


def test_the_users_answer_is_taken(read):
    features = feature(BOX), feature(INNER, objectType="tile"), feature(kind="DCIS: Positive")
    classes = {"unclassified": "reviewed", "tile": "skip", "dcis": "tumor"}
    assert kinds(read(*features, classes=classes)) == ["reviewed", "tumor"]


def test_plain_outlines_are_still_the_tumour(read):
    assert kinds(read(feature(BOX), feature(name="Annotation 3"), feature(INNER, "Ignore*"))) == [
        "tumor",
        "tumor",
        "ignore",
    ]


@pytest.mark.parametrize("name", ["", "unclassified", "Stroma", "DCIS", "Tumor", "Tumor: Positive", "2", "Ignore*"])
def test_a_not_tumour_region_survives_saving_under_any_name(name, tmp_path):
    regions = Regions((Region(areas_of(BOX), "other", name),))
    for _ in range(2):
        write_regions(regions, str(tmp_path / "a.geojson"))
        regions = read_regions(tmp_path / "a.geojson")
        assert kinds(regions) == ["other"]
    assert regions.regions[0].name.count("Other") <= 1


@pytest.mark.parametrize(
    ("layer", "text", "kind"),
    [
        ("Tumor", "Benign", "other"),
        ("Tumor", "largest focus", "tumor"),
        ("Tumor", "normal gland", "unmapped"),
        ("Layer 1", "Carcinoma", "tumor"),
        ("", "UDH", "unmapped"),
    ],
)
def test_imagescopes_text_counts_before_its_layer(layer, text, kind, tmp_path):
    vertices = '<Vertices><Vertex X="0" Y="0"/><Vertex X="9" Y="9"/></Vertices>'
    region = f'<Regions><Region Type="1" Text="{text}">{vertices}</Region></Regions>'
    (tmp_path / "a.xml").write_text(f'<Annotations><Annotation Name="{layer}">{region}</Annotation></Annotations>')
    assert kinds(read_regions(tmp_path / "a.xml")) == [kind]
