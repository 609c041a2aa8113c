"""The Groovy scripts, under real Groovy, against a stand-in for QuPath. They call the real command line."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import shapely
from made.slides import section, write_tiff

from napari_softmoe import read_regions
from napari_softmoe.study.annotating import regions_path
from napari_softmoe.study.grades import read_grades
from napari_softmoe.study.rounds import RoundOptions, draw_round

DRAWN = {
    "type": "Feature",
    "geometry": json.loads(shapely.to_geojson(shapely.box(10, 10, 90, 60))),
    "properties": {"objectType": "annotation", "classification": {"name": "Tumor", "color": [200, 0, 0]}},
}
EARLIER = DRAWN | {"properties": {"objectType": "annotation", "metadata": {"napari-softmoe": "annotation"}}}
NAME = "$(x) '李\" ;"


@pytest.fixture
def play(run, tmp_path):
    if not (groovy := shutil.which("groovy")):
        (pytest.fail if os.environ.get("SOFTMOE_REQUIRE_DATA") else pytest.skip)("Groovy is not installed")
    run("qupath", "scripts", tmp_path)

    def play(script, images, **scene):
        scene["images"] = [{"uri": path.as_uri(), "mpp": 2.0, "objects": objects} for path, objects in images.items()]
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


def kinds(objects):
    return [one["properties"]["objectType"] for one in objects]


def test_scoring_a_selection_replaces_only_our_own_objects(play, toy, tmp_path):
    script = tmp_path / "napari-softmoe" / "Score image or selection.groovy"
    script.write_text(script.read_text().replace("'starter'", repr(toy.folder.as_posix())))
    slide = write_tiff(tmp_path / "a $(b); c.tif", section(256, 256), mpp=None)
    seen = play(script.stem, {slide: [DRAWN, EARLIER]}, select=True)
    (objects,) = seen["objects"]
    assert kinds(objects).count("tile") == 6 and DRAWN in objects and EARLIER not in objects
    assert "Scoring" in seen["printed"] and "Model: toy" in seen["messages"][0]


def test_the_commands_error_is_shown_and_nothing_changes(play, tmp_path):
    seen = play("Score image or selection", {tmp_path / "gone.svs": [EARLIER]})
    assert "gone.svs: does not exist" in seen["errors"][0] and seen["objects"] == [[EARLIER]]


def test_a_round_is_loaded_into_a_project_and_graded_unblinded(play, study, tmp_path):
    round_, _ = draw_round(study, "r", RoundOptions(["toy"]))
    slides = [study.slide_path(study.entry(name)) for name in ("s13", "s00", "s12")]
    seen = play("Load study heatmaps", {slide: [] for slide in slides}, folder=round_.folder)
    assert [kinds(objects).count("tile") for objects in seen["objects"]] == [308, 0, 308]
    assert seen["saved"] == [slides[0].as_uri(), slides[2].as_uri()]
    seen = play("Grade open case", {slides[0]: seen["objects"][0]}, folder=round_.folder, name=NAME, choice=1)
    assert not seen["errors"]
    (record,) = read_grades(next(round_.grades_folder.glob("*.sqlite")))
    assert (record.rater, record.grade, record.blinded) == (NAME, "moderate", False)


def test_regions_go_to_a_study_without_our_own_objects(play, study):
    slide = study.slide_path(study.entry("s13"))
    seen = play("Send regions to study", {slide: [DRAWN, EARLIER]}, folder=study.folder, name=NAME, choice=0)
    assert not seen["errors"]
    regions = read_regions(regions_path(study, NAME, "s13"))
    assert (len(regions), regions.area_px, regions.info.status, regions.info.heatmap_seen) == (1, 4000, "done", True)
