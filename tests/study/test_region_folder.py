import json
import uuid

import numpy as np
import pytest
from made.labs import draw, write_csv
from made.studies import lesion_of
from PIL import Image

from napari_softmoe import read_regions

CLASSES = ("--classes", "2=tumor,1=other")


def write_mask(path, number):
    """At a quarter of the slide's scale, with a corner that is not tumour."""
    values = np.zeros((128, 192), np.uint8)
    values[:4, :4] = 1
    if lesion_of(number):
        left, top, right, bottom = np.array(lesion_of(number)) // 4
        values[top:bottom, left:right] = 2
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(values).save(path)


@pytest.fixture
def bring(study, run, tmp_path):
    def bring(*options, rater="Ann", code=0):
        return run("regions", tmp_path / "in", "--study", study.folder, "--rater", rater, "--json", *options, code=code)

    return bring


def test_a_folder_of_masks_and_outlines_reaches_the_report(study, bring, run, tmp_path):
    for name, number in (("s12.png", 12), ("S13_mask.png", 13), ("s15.tif.png", 15)):
        write_mask(tmp_path / "in" / name, number)
    left, top, right, bottom = map(int, lesion_of(17))
    ring = [(left, top), (right, top), (right, bottom), (left, bottom)]
    (tmp_path / "in/s17.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    assert bring(*CLASSES).json == {"annotator": "Ann", "done": 3, "no_tumor": 1, "draft": 0, "failed": 0}
    saved = read_regions(study.folder / "regions/Ann/s13.geojson")
    assert (saved.union("tumor").bounds, saved.union("other").area) == (lesion_of(13), 256)
    run("report", study.folder)
    pooled = json.loads((study.folder / "reports/report.json").read_text(encoding="utf-8"))["overlap"][1]
    assert (pooled["annotator"], pooled["slides"], pooled["lesions_found"]) == ("Ann", 3, 3)


def test_each_bad_file_is_named_and_the_rest_come_in(study, bring, tmp_path):
    for name in ("s13.png", "stranger.png", "s15.png", "s15_mask.png"):
        write_mask(tmp_path / "in" / name, 13)
    write_mask(tmp_path / "in/s17.png", 0)
    far = {"type": "Polygon", "coordinates": [[(900, 0), (990, 0), (990, 90)]]}
    (tmp_path / "in/s11.geojson").write_text(json.dumps(far))
    ran = bring(*CLASSES, code=1)
    assert [ran.json[name] for name in ("done", "draft", "failed")] == [1, 1, 3]
    for words in ("stranger.png: is named after no slide", "same slide as", "wholly outside", "s17 is malignant"):
        assert words in ran.err


def test_nothing_is_guessed_or_replaced_unasked(study, bring, tmp_path):
    write_mask(tmp_path / "in/s13.png", 13)
    assert "--classes" in bring(code=1).err
    bring(*CLASSES)
    write_mask(tmp_path / "in/s13.png", 15)
    drawing = study.folder / "regions/Ann/s13.geojson"
    assert "--replace" in bring(*CLASSES, rater="ann").err
    assert read_regions(drawing).union("tumor").bounds == lesion_of(13)
    bring(*CLASSES, "--replace", rater="ann")
    (earlier,) = drawing.parent.glob("replaced/*")
    assert [read_regions(path).union("tumor").bounds for path in (earlier, drawing)] == [lesion_of(13), lesion_of(15)]


@pytest.mark.parametrize(("scans", "code"), [(1, 0), (2, 1)])
def test_a_barcode_finds_its_slide_unless_two_have_it(run, tmp_path, scans, code):
    barcode = "TCGA-AB-1234-01Z-00-DX1"
    slides = [f"{barcode}.{uuid.UUID(int=scan)}" for scan in range(scans)]
    for scan, slide in enumerate(slides):
        draw(tmp_path / "slides" / f"{slide}.tif", malignant=True, seed=scan)
    table = write_csv(tmp_path / "labels.csv", [{"slide": one, "patient": "p", "label": "tumor"} for one in slides])
    run("init", tmp_path / "study", "--table", table, "--slides", tmp_path / "slides")
    regions = tmp_path / f"{barcode}.geojson"
    regions.write_text(json.dumps({"type": "Polygon", "coordinates": [[(64, 32), (160, 32), (160, 96)]]}))
    run("regions", regions, "--study", tmp_path / "study", "--rater", "Ann", code=code)
    assert [path.stem for path in tmp_path.glob("study/regions/Ann/*.geojson")] == ([] if code else slides)
