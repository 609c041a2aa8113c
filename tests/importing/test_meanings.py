"""A plane, a column or a unit that could change what a file means is read rightly, or asked about."""

import json

import h5py
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from scipy.special import expit

from napari_softmoe import open_heatmap

SQUARE = (256, 256, 512, 512)
LOWER = (256, 512, 512, 768)
CORNERS = [(x, y) for y in range(0, 1024, 256) for x in range(0, 768, 256)]
HOT = np.array([corner == (256, 256) for corner in CORNERS])
TUMOUR = np.where(HOT, 0.9, 0.1)
MAP = np.full((32, 24), 0.1, np.float32)
MAP[8:16, 8:16] = 0.9
IS_HOT = MAP > 0.5
PLANES = np.stack([(1 - MAP) * 0.75, MAP, (1 - MAP) * 0.25])


@pytest.fixture
def others(data):
    return data / "awkward" / "others"


@pytest.fixture
def bring(run, others, tmp_path):
    """Return the heatmap or, with ``asks``, the question."""

    def bring(file, *options, asks=False):
        out = tmp_path / "out"
        ran = run("import", others / file, "--slide", others / "case.tif", "--out", out, *options, code=int(asks))
        return ran.err if asks else open_heatmap(out / "case.ome.zarr")

    return bring


@pytest.fixture
def table(tmp_path):
    def table(columns, x="x", y="y", corners=CORNERS):
        columns = dict(zip((x, y), np.transpose(corners), strict=True)) | columns
        cells = [np.broadcast_to(values, len(corners)) for values in columns.values()]
        lines = [",".join(columns), *(",".join(map(str, row)) for row in zip(*cells, strict=True))]
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "t.csv"

    return table


def outlines(heatmap, box):
    return heatmap.outline.bounds == pytest.approx(box, abs=2) and heatmap.outline.area > 0.97 * shapely.box(*box).area


def test_of_two_planes_the_user_names_the_tumour(bring):
    assert "--tumour-classes" in bring("two_classes.npy", asks=True)
    assert outlines(bring("two_classes.npy", "--tumour-classes", "1"), SQUARE)


def test_two_planes_of_a_benign_slide_are_not_inverted(bring):
    assert "0 (mean 0.97), 1 (mean 0.03)" in bring("two_classes_benign.npy", asks=True)
    heatmap = bring("two_classes_benign.npy", "--tumour-classes", "1")
    assert heatmap.outline.is_empty
    assert heatmap.verdict.score == pytest.approx(0.03, abs=1e-4)


def test_class_numbers_are_not_scores(bring):
    assert "classes, not scores" in bring("class_numbers.npy", asks=True)
    heatmap = bring("class_numbers.npy", "--tumour-classes", "2")
    assert outlines(heatmap, SQUARE)
    assert (heatmap.classes.names, heatmap.classes.tumour) == (("Class 1", "Class 2"), ("Class 2",))


def test_of_three_slides_only_this_ones_rows_count(bring):
    columns = "--x-column", "Centroid X px", "--y-column", "Centroid Y px", "--centres"
    heatmap = bring("three_images.tsv", *columns)
    assert outlines(heatmap, LOWER)
    assert heatmap.verdict.score == pytest.approx(0.9)


@pytest.mark.parametrize("options", [[], ["--x-column", "Centroid X µm", "--y-column", "Centroid Y µm"], ["--scale=2"]])
def test_qupaths_centroids_are_centres_in_micrometres(options, bring):
    assert outlines(bring("centroids_um.tsv", *options), LOWER)


def one_by_one(path):
    for plane in PLANES:
        tifffile.imwrite(path, plane, append=True)


BY_CLASS = {
    "first.npy": lambda path: np.save(path, PLANES),
    "last.npy": lambda path: np.save(path, PLANES.transpose(1, 2, 0)[None]),
    "bytes.npy": lambda path: np.save(path, (PLANES * 255).round().astype(np.uint8)),
    "stack.tif": lambda path: tifffile.imwrite(path, PLANES, photometric="minisblack"),
    "pages.tif": one_by_one,
    "four.tif": lambda path: tifffile.imwrite(path, np.dstack([*PLANES, 0 * MAP]), photometric="rgb"),
}


@pytest.mark.parametrize("name", BY_CLASS)
def test_a_plane_for_each_class_however_it_was_saved(name, bring, tmp_path):
    BY_CLASS[name](tmp_path / name)
    assert "--tumour-classes" in bring(tmp_path / name, asks=True)
    heatmap = bring(tmp_path / name, "--tumour-classes", "1")
    assert outlines(heatmap, SQUARE)
    assert heatmap.classes.probability[-1, -1, :3] == pytest.approx([0.675, 0.1, 0.225], abs=0.003)


def test_planes_of_logits_go_through_a_softmax(bring, tmp_path):
    np.save(tmp_path / "m.npy", np.log(PLANES) + 7)
    heatmap = bring(tmp_path / "m.npy", "--values", "logit", "--tumour-classes", "1")
    assert [heatmap.describe(x, 300) for x in (100, 300)] == ["0.100", "0.900"]


@pytest.mark.parametrize(
    ("pixels", "answer"),
    [
        (IS_HOT.astype(np.uint8) + 1, "--tumour-classes=2"),
        (IS_HOT.astype(np.uint16) * 3, "--tumour-classes=3"),
        (IS_HOT.astype(np.float32) + 1, "--tumour-classes=2"),
        (IS_HOT, "--tumour-classes=1"),
        (np.where(IS_HOT, 2, np.arange(24) % 2 * 254 + 1).astype(np.uint8), "--tumour-classes=2"),
        ((MAP * 100).round().astype(np.uint8), "--values=percent"),
    ],
    ids=["bytes", "16 bits", "floats", "bits", "with 255 for unknown", "percent"],
)
def test_small_whole_numbers_get_a_question(pixels, answer, bring, tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", pixels)
    assert answer.partition("=")[0] in bring(tmp_path / "m.tif", asks=True)
    assert outlines(bring(tmp_path / "m.tif", answer), SQUARE)


def test_low_scores_out_of_255_are_read_when_the_user_says_so(bring, tmp_path):
    Image.fromarray(np.full((32, 24), 51, np.uint8)).save(tmp_path / "m.png")
    assert bring(tmp_path / "m.png", "--values=probability").describe(9, 9) == "0.200"


def test_a_black_and_white_picture_is_0_and_1(bring, tmp_path):
    Image.fromarray(IS_HOT * np.uint8(255)).save(tmp_path / "m.png")
    assert outlines(bring(tmp_path / "m.png"), SQUARE)


def test_three_planes_of_0_and_1_are_not_a_grey_picture(bring, tmp_path):
    np.save(tmp_path / "m.npy", np.eye(3, dtype=np.uint8)[IS_HOT * 2])
    assert outlines(bring(tmp_path / "m.npy", "--tumour-classes=2"), SQUARE)


def test_a_pictures_transparency_is_no_class(bring, tmp_path):
    grey = (MAP * 255).round().astype(np.uint8)
    Image.fromarray(np.dstack([grey, IS_HOT * np.uint8(255)])).save(tmp_path / "m.png")
    heatmap = bring(tmp_path / "m.png")
    assert heatmap.describe(300, 300) == "0.902"
    assert np.isnan(heatmap.fine[0, 0])


def test_named_classes_are_kept(bring, table):
    heatmap = bring(table({"prob_Stroma": 0.95 - TUMOUR, "prob_Tumor": TUMOUR, "prob_Necrosis": 0.05}))
    assert (heatmap.classes.names, heatmap.classes.tumour) == (("Stroma", "Tumor", "Necrosis"), ("Tumor",))
    assert heatmap.classes.leading.ravel().tolist() == HOT.astype(int).tolist()


def test_an_unknown_class_beside_tumour_may_be_tumour_too(bring, table):
    path = table({"prob_Normal": 1 - TUMOUR, "prob_Tumor": TUMOUR / 2, "prob_DCIS": TUMOUR / 2})
    assert "DCIS" in bring(path, asks=True)
    assert bring(path, "--tumour-classes", "tumour,dcis").describe(300, 300) == "0.900"
    assert bring(path, "--score-column", "prob_Tumor").describe(300, 300) == "0.450"
    assert "no one 'LCIS'" in bring(path, "--tumour-classes", "LCIS", asks=True)


def test_also_where_the_classes_do_not_add_up_or_a_cell_is_spoilt(bring, table):
    assert "'prob_DCIS' beside" in bring(table({"prob_Tumor": TUMOUR, "prob_DCIS": 0.7}), asks=True)
    assert "line 2" in bring(table({"logit_normal": ["#DIV/0!", *[5] * 11], "logit_tumor": 3}), asks=True)


def test_two_logits_are_weighed_against_each_other(bring, table):
    heatmap = bring(table({"logit_normal": 5, "logit_tumor": np.where(HOT, 7, 3)}))
    assert heatmap.probability.ravel() == pytest.approx(expit(np.where(HOT, 2, -2)))


def test_the_probability_of_whichever_class_won_is_not_that_of_tumour(bring, table):
    path = table({"class": np.where(HOT, "TUM", "STR"), "probability": 0.97})
    assert "how sure that class is" in bring(path, asks=True)
    assert outlines(bring(path, "--tumour-classes", "TUM"), SQUARE)


def test_a_class_that_only_repeats_the_score_gets_no_question(bring, table):
    assert bring(table({"probability": TUMOUR, "label": HOT.astype(int)})).describe(300, 300) == "0.900"


def test_a_misspelt_class_does_not_make_a_slide_benign(bring, table):
    path = table({"class": np.where(HOT, "Tumor", "Fat")})
    assert "Fat, Tumor" in bring(path, "--tumour-classes", "Tumr", asks=True)


def test_percentages_are_told_by_their_header(bring, table):
    assert bring(table({"Tumor %": TUMOUR * 100})).describe(300, 300) == "0.900"
    assert "--values percent" in bring(table({"Tumor %": TUMOUR}), asks=True)


@pytest.mark.parametrize("header", ["Image", "filename"])
@pytest.mark.parametrize("name", ["case", "C:\\scans\\CASE.svs", "case.ome.tif - Image0"])
def test_other_slides_rows_are_left_out(header, name, bring, table):
    corners = [*CORNERS, *((x + 8, y) for x, y in CORNERS)]
    path = table({header: [name] * 12 + ["case2"] * 12, "score": [*TUMOUR, *[1] * 12]}, corners=corners)
    assert outlines(bring(path), SQUARE)


def test_an_unknown_column_that_seems_to_name_slides_gets_a_question(bring, table):
    corners = [*CORNERS, *((x + 8, y) for x, y in CORNERS)]
    path = table({"specimen": ["case"] * 12 + ["control"] * 12, "score": [*TUMOUR, *[1] * 12]}, corners=corners)
    assert '--only "specimen=case"' in bring(path, asks=True)


def test_another_slides_table_gets_a_question(bring, table):
    path = table({"slide": "other.svs", "score": TUMOUR})
    assert "other.svs" in bring(path, asks=True)
    assert outlines(bring(path, "--only", "slide=other.svs"), SQUARE)


def test_a_file_name_for_each_tile_names_no_slide(bring, table):
    assert outlines(bring(table({"filename": [f"case_{x}_{y}.png" for x, y in CORNERS], "score": TUMOUR})), SQUARE)


def test_two_scores_for_one_tile_are_not_averaged(bring, table):
    path = table({"fold": [0] * 12 + [1] * 12, "score": [*TUMOUR, *(1 - TUMOUR)]}, corners=CORNERS * 2)
    assert "differ in: fold" in bring(path, asks=True)
    assert outlines(bring(path, "--only", "fold=0"), SQUARE)


@pytest.mark.parametrize(
    ("x", "y", "shift_px", "unit_px"),
    [("x_um", "y_um", 0, 2), ("X (mm)", "Y (mm)", 0, 2000), ("center_x_microns", "center_y_microns", 128, 2)],
)
def test_a_header_gives_the_unit(x, y, shift_px, unit_px, bring, table):
    corners = np.add(CORNERS, shift_px) / unit_px
    assert outlines(bring(table({"size_px": 256, "score": TUMOUR}, x, y, corners)), SQUARE)


@pytest.mark.parametrize("column", [{"level": 1}, {"downsample": 2}, {"mpp": 1.0}, {"unit": "um"}])
def test_a_column_that_speaks_of_another_scale_gets_a_question(column, bring, table):
    path = table(column | {"score": TUMOUR}, corners=np.divide(CORNERS, 2))
    assert "--scale" in bring(path, asks=True)
    assert outlines(bring(path, "--scale", 2), SQUARE)


def test_columns_that_say_level_0_get_none(bring, table):
    assert outlines(bring(table({"level": 0, "mpp": 0.5, "unit": "px", "score": TUMOUR})), SQUARE)


def test_a_size_of_another_level_gets_a_question(bring, table):
    corners = [(x, y) for y in range(0, 1024, 128) for x in range(0, 768, 128)]
    assert "--tile-px" in bring(table({"patch_size": 32, "score": 0.2}, corners=corners), asks=True)


def test_qupaths_annotations_and_cells_are_no_tiles(bring, table):
    rows = {"Object type": ["Tile"] * 12 + ["Annotation"], "Tumor": [*TUMOUR, 1]}
    assert outlines(bring(table(rows, corners=[*CORNERS, (600, 900)])), SQUARE)
    assert "lists no tiles" in bring(table({"Object type": "Cell", "Tumor": TUMOUR}), asks=True)


def test_qupaths_classified_tiles_need_no_measurement(bring, tmp_path):
    tiles = [
        {
            "geometry": shapely.geometry.mapping(shapely.box(x, y, x + 256, y + 256)),
            "properties": {"objectType": "tile", "classification": {"name": "Tumor" if hot else "Stroma"}},
        }
        for (x, y), hot in zip(CORNERS, HOT, strict=True)
    ]
    (tmp_path / "t.geojson").write_text(json.dumps(tiles))
    assert outlines(bring(tmp_path / "t.geojson"), SQUARE)


def test_hdf5_with_a_column_for_each_class(bring, tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update(coords=CORNERS, probs=np.c_[1 - TUMOUR, TUMOUR])
    assert "--tumour-classes" in bring(tmp_path / "t.h5", asks=True)
    assert outlines(bring(tmp_path / "t.h5", "--tumour-classes", "1"), SQUARE)


def test_hdf5_in_an_unknown_unit_is_refused(bring, tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update(coords=CORNERS, scores=TUMOUR)
        file.attrs["unit"] = "tiles"
    assert "'tiles'" in bring(tmp_path / "t.h5", asks=True)
