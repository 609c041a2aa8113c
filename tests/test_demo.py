import json

from made.manual import ROOT, commands
from PIL import Image


def test_the_practice_study_is_scored_graded_drawn_and_labelled_synthetic(run, tmp_path, monkeypatch, qapp):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_softmoe.plugin.windows.run", lambda window: window.close())
    folder = tmp_path / "practice"
    assert "synthetic-1.png" in run("demo", folder, "--no-window").out
    assert Image.open(folder / "heatmaps" / "starter-2" / "synthetic-1.png").width == 1200
    for arguments in commands(ROOT / "docs" / "index.md"):
        run(*arguments)
    found = json.loads((folder / "reports" / "report.json").read_text(encoding="utf-8"))
    assert found["synthetic"] and found["models"][0]["auc"] == 1 and len(found["grades"]) == 16
    assert all(row["lesions_found"] == row["lesions"] for row in found["overlap_slides"])


def test_demo_never_builds_in_a_folder_that_holds_something_else(run, tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "is not empty" in run("demo", tmp_path, "--no-window", code=1).err
