"""``score`` on folders: its outputs, bad slides, and every way of being stopped."""

import csv
import errno
import shutil
import signal
import sys

import numpy as np
import pytest
from made.processes import SLOWED, start, wait_for
from made.slides import section, spoil_tile, write_sdpc, write_tiff
from PIL import Image

from napari_softmoe import open_heatmap, score_slide
from napari_softmoe.heatmaps.heatmap import Status
from napari_softmoe.scoring import batch
from napari_softmoe.scoring.run import Scorer, ScoringRun


def rows(folder):
    with (folder / "scores.csv").open(encoding="utf-8") as stream:
        return {row["slide"]: row for row in csv.DictReader(stream)}


@pytest.fixture
def slide(tmp_path):
    return write_tiff(tmp_path / "in" / "007.a.tif", section(768, 512, (32, 32, 736, 480), (320, 160, 448, 288)))


@pytest.fixture
def score(run, toy, tmp_path):
    return lambda *given, code=0: run("score", *given, "--out", tmp_path / "out", "--model", toy.folder, code=code)


@pytest.fixture
def scored_cells(monkeypatch):
    cells, record = [], ScoringRun.record
    monkeypatch.setattr(ScoringRun, "record", lambda run, s, t: cells.extend(s.tiles) or record(run, s, t))
    return cells


def test_the_outputs_and_a_rerun_that_merges(slide, score, tmp_path):
    score(slide)
    score(write_tiff(tmp_path / "=1+1.tif", section(256, 256)))
    found = rows(tmp_path / "out")
    assert {name: row["verdict"] for name, row in found.items()} == {"007.a": "malignant", "'=1+1": "benign"}
    assert list(found["007.a"])[:3] == ["slide", "model", "score"] and found["007.a"]["instances"] == "308"
    assert open_heatmap(tmp_path / "out" / "007.a.ome.zarr").status[0, 0] == Status.GLASS
    assert Image.open(tmp_path / "out" / "007.a.png").width == 1200


def test_finished_slides_are_skipped_but_changed_ones_are_not(slide, score, scored_cells):
    def work(*options):
        scored_cells.clear()
        score(slide, *options)
        return len(scored_cells)

    assert [work(), work()] == [308, 0]
    slide.touch()
    assert work() == 0
    write_tiff(slide, section(768, 512, (32, 32, 736, 480), seed=5))
    assert work() == 308
    assert work("--mpp", 1.9) > 0 and work("--mpp", 1.9, "--exact") > 0


def test_a_folder_with_bad_slides_finishes_and_lists_them(slide, score, tmp_path):
    (slide.parent / "empty.svs").touch()
    (slide.parent / "text.svs").write_text("no slide")
    write_tiff(slide.parent / "no mpp.tif", section(256, 256), mpp=None)
    write_tiff(slide.parent / "coarse.tif", section(256, 256), mpp=16)
    spoil_tile(write_tiff(slide.parent / "spoilt.tif", section(512, 512), compression="jpeg"), 5)
    assert "1 of 6 slides" in score(slide.parent, code=1).out
    found = rows(tmp_path / "out")
    assert found.pop("007.a")["verdict"] == "malignant"
    causes = {"empty": "is empty", "text": "not a slide", "no mpp": "--mpp", "coarse": "coarse", "spoilt": "unreadable"}
    assert {name: (row["verdict"], causes[name] in row["error"]) for name, row in found.items()} == dict.fromkeys(
        causes, ("none", True)
    )
    assert open_heatmap(tmp_path / "out" / "spoilt.ome.zarr").count(Status.UNREADABLE) == 16


def test_two_slides_with_one_id_are_refused_before_any_work(slide, score, tmp_path):
    shutil.copy(slide, slide.with_name("007.A.tiff"))
    assert "007." in score(slide.parent, code=1).err
    assert not (tmp_path / "out" / "scores.csv").exists()


def test_another_slide_of_the_same_name_replaces_nothing_unasked(score, tmp_path):
    first = write_tiff(tmp_path / "A" / "1.tif", section(128, 128, lesion=(0, 0, 96, 96)))
    second = write_tiff(tmp_path / "B" / "1.tif", section(128, 128))
    (broken := tmp_path / "1.tif").write_text("no slide")
    score(first)
    for other in (second, broken):
        said = score(other, code=1).err
        assert str(first) in said and "--overwrite" in said
        assert rows(tmp_path / "out")["1"]["verdict"] == "malignant"
    score(shutil.move(first.parent, tmp_path / "moved"))
    score(second, "--overwrite")
    assert rows(tmp_path / "out")["1"]["verdict"] == "benign"


def test_a_full_run_continues_a_quick_one_and_a_quick_one_never_undoes_it(slide, run, fine_toy, tmp_path, monkeypatch):
    looks, score_tiles = [], Scorer.score_tiles
    monkeypatch.setattr(Scorer, "score_tiles", lambda *given: looks.append(given[-1]) or score_tiles(*given))

    def score(*options):
        looks.clear()
        run("score", slide, "--out", tmp_path / "out", "--model", fine_toy.folder, "--exact", *options)
        return list(looks), open_heatmap(tmp_path / "out" / "007.a.ome.zarr")

    _, partial = score("--quick", "--budget", 0)
    assert not partial.finished
    taken, quick = score("--quick")
    assert taken == ["wide"] and quick.finished and rows(tmp_path / "out")["007.a"]["quick"] == "yes"
    assert quick.info.operating_point == fine_toy.spec.quick_point
    taken, full = score()
    assert taken == ["close"] and not full.info.quick
    np.testing.assert_allclose(full.fine, score_slide(slide, fine_toy, exact=True).fine, atol=1e-3)
    taken, again = score("--quick")
    assert taken == [] and again.content_hash == full.content_hash


def test_a_slide_is_never_overwritten_by_its_picture(score, tmp_path):
    (tmp_path / "out").mkdir()
    Image.fromarray(section(64, 64)).save(field := tmp_path / "out" / "field.png")
    assert "overwritten" in score(field, "--mpp", 2, code=1).err
    assert Image.open(field).size == (64, 64)


def test_a_budget_gives_a_partial_result_that_is_never_benign(score, tmp_path):
    score(benign := write_tiff(tmp_path / "b.tif", section(512, 512)), "--budget", 0)
    assert (
        rows(tmp_path / "out")["b"]["verdict"] == "none" and "not scored yet" in rows(tmp_path / "out")["b"]["reason"]
    )
    score(benign)
    assert rows(tmp_path / "out")["b"]["verdict"] == "benign"


def test_malignant_is_announced_before_the_end(slide, score, monkeypatch):
    monkeypatch.setattr(batch, "CHECKPOINT_S", 0)
    monkeypatch.setattr(batch, "save_heatmap", lambda *_: None)
    monkeypatch.setattr(batch.time, "monotonic", lambda: 0)
    assert "malignant already" in score(slide).err


@pytest.mark.parametrize(
    "how", ["kill", pytest.param("interrupt", marks=pytest.mark.skipif("sys.platform == 'win32'"))]
)
def test_a_stopped_run_continues_mid_slide(how, slide, score, toy, tmp_path, scored_cells):
    with start("score", slide, "--out", tmp_path / "out", "--model", toy.folder, program=SLOWED) as process:
        wait_for((tmp_path / "out" / ".007.a.ome.zarr.part").exists)
        process.kill() if how == "kill" else process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[0]
    assert not (tmp_path / "out" / "007.a.ome.zarr").exists()
    score(slide)
    assert 0 < len(scored_cells) < 308
    np.testing.assert_array_equal(
        open_heatmap(tmp_path / "out" / "007.a.ome.zarr").logit, score_slide(slide, toy).logit
    )


def test_a_full_disk_is_reported_and_keeps_the_earlier_result(slide, score, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    score(slide, "--budget", 0)
    before = open_heatmap(target := tmp_path / "out" / "007.a.ome.zarr")
    with monkeypatch.context() as patch:
        patch.setattr("napari_softmoe.heatmaps.store._add_array", full)
        assert "No space left" in score(slide, code=1).err
    assert open_heatmap(target).content_hash == before.content_hash
    score(slide)
    assert open_heatmap(target).count(Status.PENDING) == 0


def test_two_runs_on_one_folder_share_the_work(toy, tmp_path):
    for number in range(4):
        write_tiff(tmp_path / "in" / f"{number}.tif", section(256, 256, seed=number))
    arguments = ("score", tmp_path / "in", "--out", tmp_path / "out", "--model", toy.folder)
    with start(*arguments, program=SLOWED) as one, start(*arguments, program=SLOWED) as other:
        said = [process.communicate()[0] for process in (one, other)]
    assert one.returncode == other.returncode == 0
    assert "".join(said).count("<tile>") == 4 * 64
    assert [row["instances"] for row in rows(tmp_path / "out").values()] == ["64"] * 4


def test_patient_details_reach_no_output(score, run, tmp_path):
    path = write_sdpc(tmp_path / "a.sdpc", section(600, 600))
    said = [
        score(path),
        run("info", path),
        run("export", "qupath", tmp_path / "out/a.ome.zarr", "--out", tmp_path / "out/q"),
    ]
    assert b"PRIVATE" in path.read_bytes() and "PRIVATE" not in str(said)
    assert not any(b"PRIVATE" in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may have these devices")
@pytest.mark.parametrize("option", [("--device", "mps"), ("--device", "tpu"), ("--mpp", "300"), ("--reader", "x")])
def test_a_wrong_call_exits_2(option, slide, score):
    assert option[1] in score(slide, *option, code=2).err
