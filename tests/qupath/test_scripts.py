"""The Groovy scripts, under real Groovy, against a stand-in for QuPath. They call the real command line."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import shapely
from made.labs import build_lab
from made.slides import section, write_tiff

from napari_softmoe import read_regions
from napari_softmoe.annotation.drawings import regions_path
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.grading.store import read_grades

DRAWN = {
    "type": "Feature",
    "geometry": json.loads(shapely.to_geojson(shapely.box(10, 10, 90, 60))),
    "properties": {"objectType": "annotation", "classification": {"name": "Tumor", "color": [200, 0, 0]}},
}
OURS = {"isLocked": True, "classification": {"name": "Model: lesion"}, "metadata": {"napari-softmoe": "annotation"}}
EARLIER = DRAWN | {"properties": DRAWN["properties"] | OURS}
CLASSED_TILE = DRAWN | {
    "properties": {
        "objectType": "tile",
        "classification": {"name": "Model: fat"},
        "metadata": {"napari-softmoe": "tile"},
    }
}
NAME = "$(x) '李\" ;"


@pytest.fixture
def play(run, tmp_path):
    if not (groovy := shutil.which("groovy")):
        (pytest.fail if os.environ.get("SOFTMOE_REQUIRE_DATA") else pytest.skip)("Groovy is not installed")
    run("qupath", "scripts", tmp_path)

    def play(script, *images, **scene):
        scene["images"] = images
        (tmp_path / "scene.json").write_text(json.dumps(scene, default=str))
        variables = {"SCENE": str(tmp_path / "scene.json"), "SEEN": str(tmp_path / "seen.json"), "LC_ALL": "C.UTF-8"}
        java_home = {"JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1])}
        command = [
            groovy,
            "-cp",
            Path(__file__).with_name("stand_in"),
            tmp_path / "napari-softmoe" / f"{script}.groovy",
        ]
        ran = subprocess.run(command, env=java_home | os.environ | variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return json.loads((tmp_path / "seen.json").read_text(encoding="utf-8")) | {"printed": ran.stdout}

    return play


def image(path, objects=(), size=(192, 128), **shown):
    return {"uri": path.as_uri(), "mpp": 2.0, "objects": objects, "size": size, **shown}


def of_kind(objects, kind):
    return [one for one in objects if one["properties"]["objectType"] == kind]


def bounds(objects):
    return shapely.total_bounds([shapely.geometry.shape(one["geometry"]) for one in objects]).tolist()


@pytest.fixture
def lab(tmp_path):
    return build_lab(tmp_path / "lab")


def test_scoring_a_selection_replaces_only_our_own_objects(play, toy, tmp_path):
    script = tmp_path / "napari-softmoe" / "Score image or selection.groovy"
    script.write_text(script.read_text().replace("'starter'", repr(toy.folder.as_posix())))
    slide = write_tiff(tmp_path / "a $(b); c.tif", section(256, 256), mpp=None)
    seen = play(script.stem, image(slide, [DRAWN, EARLIER, CLASSED_TILE], (256, 256)), select=True)
    (objects,) = seen["objects"]
    assert len(of_kind(objects, "tile")) == 6 and DRAWN in objects and EARLIER not in objects
    assert "Scoring" in seen["printed"] and "Model: toy" in seen["messages"][0]


def test_the_commands_error_is_shown_and_nothing_changes(play, tmp_path):
    seen = play("Score image or selection", image(tmp_path / "gone.svs", [EARLIER]))
    assert "gone.svs: does not exist" in seen["errors"][0] and seen["objects"] == [[EARLIER]]
    assert "@error" not in seen["errors"][0]


def test_a_round_is_loaded_where_it_belongs_and_spares_what_people_changed(play, lab, run):
    run(*lab.score())
    round_, _ = draw_round(lab.study, "r", RoundOptions(["first"]))
    slide = lab.slide("013")
    seen = play(
        "Load study heatmaps",
        image(slide, builder="pyramidize"),
        image(slide, size=(160, 100), corner=(32, 28)),
        image(slide, builder="rotated"),
        image(slide, size=(48, 32)),
        image(lab.slide("011")),
        folder=round_.folder,
    )
    plain, cropped, *others = seen["objects"]
    assert bounds(of_kind(plain, "tile")) == [0, 0, 192, 128]
    assert bounds(of_kind(cropped, "tile")) == [-32, -28, 160, 100]
    assert others == [[], [], []] and len(seen["saved"]) == 2
    assert "013.tif: is shown in QuPath as a rotated image" in seen["messages"][0] and "48 x 32" in seen["messages"][0]

    lesion, hotspot = of_kind(plain, "annotation")[:2]
    duplicate = lesion | {"id": "another"}
    hotspot["geometry"] = DRAWN["geometry"]
    (again,) = play("Load study heatmaps", image(slide, [*plain, duplicate]), folder=round_.folder)["objects"]
    assert again[:2] == [hotspot, duplicate] and len(again) == len(plain) + 2

    seen = play("Grade open case", image(slide, again), folder=round_.folder, name=NAME, choice=1)
    assert not seen["errors"]
    (record,) = read_grades(next(round_.grades_folder.glob("*.sqlite")))
    assert (record.rater, record.grade, record.blinded) == (NAME, "moderate", False)


def test_a_corrected_duplicate_goes_to_the_study_and_our_own_objects_do_not(play, lab):
    corrected = {
        "type": "Feature",
        "geometry": json.loads(shapely.to_geojson(shapely.box(100, 10, 110, 20))),
        "properties": EARLIER["properties"] | {"classification": {"name": "Tumor"}},
    }
    shown = image(lab.slide("013"), [DRAWN, EARLIER, corrected], size=(160, 100), corner=(32, 28))
    seen = play("Send regions to study", shown, folder=lab.folder, name=NAME, choice=0)
    assert not seen["errors"]
    regions = read_regions(regions_path(lab.study, NAME, "013"))
    assert (regions.area_px, regions.union().bounds) == (4100, (42, 38, 142, 88))
    assert (regions.info.status, regions.info.heatmap_seen, regions.info.model_assisted) == ("done", True, True)


def test_a_changed_outline_that_still_has_our_class_is_asked_about(play, lab):
    unlocked = EARLIER | {"properties": EARLIER["properties"] | {"isLocked": False, "name": "Lesion 1"}}
    seen = play("Send regions to study", image(lab.slide("013"), [unlocked]), folder=lab.folder, name="a", choice=0)
    assert "013.tif" in seen["errors"][0] and "Lesion 1. Class each" in seen["errors"][0]
