import csv
import json

import h5py
import numpy as np
import pytest
import shapely
import tifffile
from made.slides import section, write_tiff
from PIL import Image

from napari_softmoe import open_heatmap, open_slide, open_study
from napari_softmoe.slides.tissue import find_tissue
from napari_softmoe.study.validity import Validity

HOT = shapely.box(237, 151, 437, 251)
# Tiles of 100 px that start off our grid. Those inside HOT score 0.9.
TILES = [
    (x, y, 0.9 if HOT.contains(shapely.Point(x + 50, y + 50)) else 0.1)
    for x in range(37, 600, 100)
    for y in (51, 151, 251)
]
XY, SCORES = np.array(TILES)[:, :2], np.array(TILES)[:, 2]


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_tiff(
        tmp_path_factory.mktemp("slide") / "s.tif", section(700, 400, (30, 40, 650, 360)), downsamples=(1, 2)
    )


@pytest.fixture
def bring(run, slide, tmp_path):
    def bring(file, *options, code=0):
        ran = run("import", file, "--slide", slide, "--out", tmp_path / "out", *options, code=code)
        return ran.err if code else open_heatmap(tmp_path / "out" / "s.ome.zarr")

    return bring


def iou(first, second):
    return first.intersection(second).area / first.union(second).area


def table(path, header, rows, separator=","):
    path.write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]))
    return path


def hdf5(path, name, scores, xy=XY, **about):
    with h5py.File(path, "w") as file:
        file["coords"] = xy
        file["coords"].attrs.update(about)
        file[name] = scores
    return path


@pytest.mark.parametrize("name", ["wsinfer.csv", "wsinfer.geojson"])
def test_wsinfers_tiles_keep_their_scores_and_lie_on_the_tissue(name, data, run, tmp_path):
    path = data / "atlas" / "slides" / "lung-squamous-cell-carcinoma-HE3.tif"
    ran = run("import", data / "peers" / name, "--slide", path, "--out", tmp_path, "--json")
    heatmap = open_heatmap(ran.json["heatmap"])
    assert (heatmap.info.origin, heatmap.cutoff, heatmap.scored.sum(), ran.err) == ("imported", 0.5, 104, "")
    for row in csv.DictReader((data / "peers" / "wsinfer.csv").read_text().splitlines()):
        cell = int(row["miny"]) // 189, int(row["minx"]) // 189
        assert heatmap.probability[cell] == pytest.approx(float(row["prob_Tumor"]), abs=1e-6)
    real = open_slide(path)
    assert find_tissue(real, real.mpp).tiles(heatmap.grid)[heatmap.scored].all()


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        ("x,y,score", TILES, []),
        ("Y;X;P(tumour)", [(y, x, f"{p:.0%}") for x, y, p in TILES], []),
        ("centroid_x,centroid_y,prob_no_tumor,prob_tumor", [(x + 50, y + 50, 1 - p, p) for x, y, p in TILES], []),
        ("xmin,ymin,xmax,ymax,logit", [(x, y, x + 100, y + 100, np.log(p / (1 - p))) for x, y, p in TILES], []),
        (
            "a,b,c",
            [(x / 4, y / 4, p) for x, y, p in TILES],
            ["--x-column=a", "--y-column=b", "--score-column=c", "--scale=4"],
        ),
        ("slide,x,y,p", [("s.tif", *tile) for tile in TILES] + [("t", 37, 51, 1)], []),
    ],
    ids=["plain", "percent", "centres", "corners and logits", "named and scaled", "several slides"],
)
def test_tiles_off_the_grid_land_where_they_were_scored(header, rows, options, bring, tmp_path):
    heatmap = bring(table(tmp_path / "t.csv", header, rows, ";" if ";" in header else ","), *options)
    assert iou(heatmap.outline, HOT) > 0.96
    assert [heatmap.describe(x, 200) for x in (230, 245)] == ["0.100", "0.900"]
    assert np.isnan(heatmap.fine[0, 0]) and heatmap.verdict.score is not None


def test_overlapping_tiles_are_averaged(bring, tmp_path):
    heatmap = bring(table(tmp_path / "t.csv", "x,y,size,score", [(100, 100, 200, 0.2), (200, 100, 200, 1.0)]))
    assert [float(heatmap.describe(x, 150)) for x in (150, 250, 350)] == [0.2, 0.6, 1]
    assert heatmap.outline.bounds == pytest.approx((200, 100, 400, 300), abs=45)


@pytest.mark.parametrize(
    ("about", "scale"),
    [
        ({"patch_size": 256, "patch_size_level0": 100, "level0_width": 700}, 1),
        ({"patch_size": 50, "patch_level": 1}, 1),
        ({"tile_size_um": 200, "unit": "um"}, 2),
    ],
    ids=["trident", "clam", "stamp"],
)
def test_hdf5_states_the_tiles_size_in_three_ways(about, scale, bring, tmp_path):
    heatmap = bring(hdf5(tmp_path / "t.h5", "scores", [0.9], np.array([[237, 151]]) * scale, **about))
    assert iou(heatmap.outline, shapely.box(237, 151, 337, 251)) > 0.94


def test_clams_overlap_is_in_the_files_name(bring, tmp_path):
    heatmap = bring(hdf5(tmp_path / "s_0.5_roi_False.h5", "scores", [0.9, 0.9], [[100, 100], [150, 100]]))
    assert heatmap.info.cell_px == 100


def test_attention_asks_for_a_cutoff_and_is_shown_as_ranks(bring, tmp_path):
    path = hdf5(tmp_path / "t.h5", "attention_scores", (SCORES / 50 + np.arange(18) / 1e5)[:, None])
    assert "--cutoff" in bring(path, code=2)
    heatmap = bring(path, "--cutoff", 0.9)
    assert iou(heatmap.outline, HOT) > 0.9
    assert (np.nanmin(heatmap.fine), np.nanmax(heatmap.fine)) == pytest.approx((0, 1))
    assert heatmap.verdict.label == "none" and "ranks" in heatmap.verdict.reason


@pytest.mark.parametrize("name", ["8.png", "16.png", "float.tif", "map.npy"])
def test_a_probability_image_covers_the_slide(name, bring, tmp_path):
    values = np.full((50, 88), 0.2, np.float32)  # an eighth of the slide, rounded up
    values[10:30, 40:80] = 0.8
    if name.endswith("png"):
        kind = np.dtype(f"uint{name[:-4]}")
        Image.fromarray((values * np.iinfo(kind).max).round().astype(kind)).save(tmp_path / name)
    else:
        (np.save if name.endswith("npy") else tifffile.imwrite)(tmp_path / name, values)
    heatmap = bring(tmp_path / name)
    assert iou(heatmap.outline, shapely.box(320, 80, 640, 240)) > 0.99
    assert heatmap.describe(400, 100) == "0.800"


def picture(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


def triangle(path):
    shape = {"type": "Polygon", "coordinates": [[[0, 0], [90, 0], [0, 90], [0, 0]]]}
    path.write_text(json.dumps({"geometry": shape, "properties": {"score": 1}}))
    return path


BAD = {
    "which of its values": lambda at: table(at / "t.csv", "x,y,prob_0,prob_1", [(*tile, 0) for tile in TILES]),
    "line 3": lambda at: table(at / "t.csv", "x,y,score", [(0, 0, 0.5), (100, 0, "high")]),
    "thousands": lambda at: table(at / "t.csv", "x;y;score", [(0, 0, 0.5), ("1.100", 0, 0.5)], ";"),
    "--x-column": lambda at: table(at / "t.csv", "a,b,score", TILES),
    "--scale": lambda at: table(at / "t.csv", "x,y,score", [(x // 100, y // 100, p) for x, y, p in TILES]),
    "outside": lambda at: table(at / "t.csv", "x,y,score", [(x * 4, y * 4, p) for x, y, p in TILES]),
    "not that of features": lambda at: hdf5(at / "t.h5", "features", np.zeros((18, 8))),
    "slide of 900": lambda at: hdf5(at / "t.h5", "scores", SCORES, level0_width=900),
    "not readable HDF5": lambda at: table(at / "t.h5", "x", []),
    "in colour": lambda at: picture(at / "t.png", section(70, 40)),
    "do not cover": lambda at: picture(at / "t.png", np.zeros((70, 40), np.uint8)),
    "rectangles": lambda at: triangle(at / "t.geojson"),
    "not a file": lambda at: at / "absent.csv",
}


@pytest.mark.parametrize("cause", BAD)
def test_a_doubtful_file_gets_a_message_and_no_heatmap(cause, bring, tmp_path):
    assert cause in bring(BAD[cause](tmp_path), code=1)
    assert not (tmp_path / "out" / "s.ome.zarr").exists()


def test_in_a_study_the_name_stands_for_a_model(run, tmp_path):
    for seed, name in enumerate(("a1", "a1_2", "b", "c")):
        write_tiff(tmp_path / "slides" / f"{name}.tif", section(700, 400, seed=seed))
    rows = [("a1", "malignant", "test"), ("a1_2", "benign", "test"), ("b", "benign", "test"), ("c", "benign", "test")]
    run(
        "init",
        tmp_path / "study",
        "--table",
        table(tmp_path / "t.csv", "slide,label,split", rows),
        "--slides",
        tmp_path / "slides",
    )
    theirs = tmp_path / "theirs"
    (theirs / "patches").mkdir(parents=True)
    table(theirs / "a1.csv", "x,y,score", TILES)
    hdf5(theirs / "patches" / "a1.h5", "features", np.zeros((18, 8)))
    hdf5(theirs / "A1_2_blockmap.h5", "scores", SCORES / 2)
    table(theirs / "b.csv", "x,y", [])
    table(theirs / "z.csv", "x,y,score", TILES)
    assert "belongs to a model" in run("import", theirs, "--study", tmp_path / "study", "--name", "starter", code=2).err
    said = run("import", theirs, "--study", tmp_path / "study", "--name", "theirs", "--json", code=1).json
    lists = [said[key] for key in ("imported", "failed", "slides_without_file", "files_without_slide")]
    assert lists == [["a1", "a1_2"], ["b"], ["c"], ["z.csv"]]
    study = open_study(tmp_path / "study")
    standings = [checked.standing for checked in study.heatmaps("theirs").each()]
    assert standings == [Validity.IMPORTED, Validity.IMPORTED, Validity.STALE, Validity.MISSING]
    assert "not checked for leaks" in study.heatmap("theirs", study.entry("a1")).sentence


def test_another_slides_heatmap_is_not_replaced_unasked(bring, run, tmp_path):
    path = table(tmp_path / "t.csv", "x,y,score", TILES)
    run("import", path, "--slide", write_tiff(tmp_path / "s.tif", section(700, 400)), "--out", tmp_path / "out")
    assert "--overwrite" in bring(path, code=1)
    assert bring(path, "--overwrite").scored.any()
