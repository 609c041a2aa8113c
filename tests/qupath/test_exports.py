import gzip
import json
import math
import uuid

import numpy as np
import pytest
import shapely
import torch
from made.heatmaps import fine_heatmap_of, heatmap_of
from made.slides import section
from made.studies import add_grades_and_regions
from scipy.special import expit

from napari_softmoe import read_regions, save_heatmap
from napari_softmoe.models.weights import load_network
from napari_softmoe.regions.files import write_regions
from napari_softmoe.regions.regions import Region, Regions, repaired


def importable(path):
    """Return a file's features, after checking every rule that makes QuPath's importer refuse a whole file."""
    features = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())["features"]
    assert len({uuid.UUID(feature["id"]) for feature in features}) == len(features)
    for feature in features:
        about, geometry = feature["properties"], feature["geometry"]
        assert about["objectType"] in ("tile", "annotation") and about.get("name", "") is not None
        assert "classification" not in about or len(about["classification"]["color"]) == 3
        assert all(math.isfinite(value) for value in about.get("measurements", {}).values())
        assert all(isinstance(value, str) for value in about.get("metadata", {}).values())
        polygons = {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}[geometry["type"]]
        assert polygons and all(ring[0] == ring[-1] for polygon in polygons for ring in polygon)
    shapes = shapely.from_geojson([json.dumps(feature["geometry"]) for feature in features])
    assert shapely.is_valid(shapes).all()
    return [feature["properties"] | {"shape": shape} for feature, shape in zip(features, shapes, strict=True)]


@pytest.fixture
def export(run, tmp_path):
    def export(heatmap, name="h.geojson"):
        save_heatmap(heatmap, tmp_path / "h.ome.zarr")
        run("export", "qupath", tmp_path / "h.ome.zarr", "--out", tmp_path / name)
        return importable(tmp_path / name)

    return export


def test_a_holed_lesion_that_touches_itself(export):
    cells = np.array([[1, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 1]])
    lesion, *others = export(heatmap_of(cells * 0.8 + 0.1, 398.37, bounds_xy=(1000, 70)))
    assert lesion["shape"].area == pytest.approx(10 * 398.37**2, rel=1e-3) and lesion["shape"].bounds[:2] == (
        -1000,
        -70,
    )
    assert (lesion["metadata"]["verdict"], lesion["metadata"]["model"]) == ("malignant", "made")
    tiles = [one for one in others if one["objectType"] == "tile"]
    assert tiles[5]["shape"].bounds == pytest.approx((-601.63, 328.37, -203.26, 726.74))
    assert [tile["measurements"]["P(malignant)"] for tile in tiles] == pytest.approx(cells.ravel() * 0.8 + 0.1)


def lesions(found):
    return [one for one in found if one.get("name", "").startswith("Lesion")]


def test_the_fine_outline_arrives_as_annotations(export):
    y, x = np.mgrid[:64, :64] + 0.5
    discs = np.maximum(expit(20 - np.hypot(x - 24, y - 24)), 0.8 * expit(3 * (4 - np.hypot(x - 55, y - 55))))
    large, small = lesions(export(fine_heatmap_of(discs, patches=8, cell_px=80.0)))
    true = shapely.Point(240, 240).buffer(200)
    assert large["shape"].intersection(true).area / large["shape"].union(true).area > 0.97
    assert large["measurements"]["Area mm^2"] == pytest.approx(true.area / 1e6, rel=0.01)
    assert small["shape"].contains(shapely.Point(550, 550))
    assert small["measurements"]["Peak P(malignant)"] == pytest.approx(0.8, abs=0.01)


def test_a_lesion_full_of_holes_is_light_enough_to_edit(export):
    speckled = np.where(np.random.default_rng(0).random((160, 160)) < 0.1, 0.1, 0.9)
    largest = lesions(export(fine_heatmap_of(speckled, patches=8, cell_px=80.0)))[0]["shape"]
    assert shapely.get_num_coordinates(largest) <= 2000 and largest.area > 0.85 * 1600**2


def test_an_export_replaces_an_earlier_export_but_never_a_drawing(export, run, tmp_path):
    for name in ("h.geojson", "h.geojson.gz") * 2:
        export(heatmap_of([[0.9]]), name)
    write_regions(Regions((Region(repaired([(0, 0), (9, 0), (9, 9)])),)), drawing := tmp_path / "mine.geojson")
    before = drawing.read_bytes()
    assert "drawing" in run("export", "qupath", tmp_path / "h.ome.zarr", "--out", drawing, code=1).err
    assert drawing.read_bytes() == before


def test_a_damaged_gzip_file_is_not_taken_for_an_earlier_export(run, tmp_path):
    save_heatmap(heatmap_of([[0.9]]), tmp_path / "h.ome.zarr")
    damaged = tmp_path / "mine.geojson.gz"
    damaged.write_bytes(gzip.compress(b"")[:10] + b"\xff" * 20)
    assert "not an earlier export" in run("export", "qupath", tmp_path / "h.ome.zarr", "--out", damaged, code=1).err


def test_nothing_is_exported_among_a_studys_drawings(study, run):
    said = run("export", "qupath", study.folder, "--out", study.folder / "regions" / "ann", code=1).err
    assert "among a study's drawings" in said and not (study.folder / "regions").exists()


def test_an_empty_result(export):
    assert export(heatmap_of([[np.nan]])) == []


def test_100000_cells_make_few_annotations(export):
    found = export(heatmap_of(np.random.default_rng(0).random((250, 400)) * 0.75, 99.7), "h.geojson.gz")
    assert [sum(one["objectType"] == kind for one in found) for kind in ("tile", "annotation")] == [100_000, 105]


def test_regions_are_written_in_qupaths_coordinates_and_come_back(tmp_path):
    holed = repaired([(1100, 100), (1200, 100), (1200, 200), (1100, 200)], [[(1120, 120), (1150, 120), (1150, 150)]])
    crossed = repaired([(1300, 100), (1400, 200), (1400, 100), (1300, 200)])
    regions = Regions((Region(holed), Region(crossed, "ignore"))).on_slide("s", "f", 1.0, (1000, 70))
    write_regions(regions, path := tmp_path / "r.geojson")
    assert importable(path)[0]["shape"].bounds == (100, 30, 200, 130)
    # QuPath keeps the features, and drops our own member.
    (exported := tmp_path / "q.geojson").write_text(json.dumps(json.loads(path.read_text())["features"]))
    for again in (read_regions(path), read_regions(exported).on_slide("s", "f", 1.0, (1000, 70))):
        assert again.union("tumor").equals(holed) and again.union("ignore").equals(crossed)


def test_a_study_is_exported_with_its_grades(study, run, tmp_path):
    add_grades_and_regions(study, ["synthetic"])
    run("export", "qupath", study.folder, "--out", tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 7
    assert importable(tmp_path / "out" / "s13.geojson")[0]["metadata"]["grade (r1, synthetic)"] == "high"


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_wsinfer_model_gives_our_logits_at_any_batch_size(toy, run, tmp_path):
    run("export", "wsinfer", toy.folder, "--out", tmp_path / "m")
    config = json.loads((tmp_path / "m" / "config.json").read_text())
    pixels = torch.from_numpy(section(32, 160, lesion=(0, 0, 32, 64)).reshape(5, 32, 32, 3))
    mean, std = (torch.tensor(config["transform"][2]["arguments"][name]) for name in ("mean", "std"))
    theirs = torch.jit.load(tmp_path / "m" / "torchscript_model.pt")(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    (ours,) = load_network(toy).outputs(pixels, "close")
    torch.testing.assert_close(theirs[:, 1] - theirs[:, 0], ours.flatten(), atol=1e-4, rtol=0)
    assert (config["spec_version"], config["patch_size_pixels"], config["spacing_um_px"]) == ("1.0", 32, 2)
