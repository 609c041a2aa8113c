import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from made.studies import add_grades_and_regions, keep_only
from made.trunks import write_trunk


def example(name, *arguments):
    script = Path(__file__).parents[1] / "examples" / f"{name}.py"
    ran = subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_score_from_python(trained_study, toy):
    slide = trained_study.slide_path(trained_study.entry("s13"))
    assert example("score_from_python", slide, toy.folder).startswith("Malignant")


def test_train_with_a_foundation_trunk(study, tmp_path):
    shutil.rmtree(study.folder / "heatmaps")
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(",2.0,", ",0.778,"))
    keep_only(study, "s00", "s01", "s08", "s09", "s12", "s13")
    said = example("train_with_a_foundation_trunk", study.folder, write_trunk(tmp_path / "trunk"), 5)
    assert "foundation: AUC" in said


def test_use_a_cluster(trained_study, toy, tmp_path):
    slide = trained_study.slide_path(trained_study.entry("s13"))
    assert "s13: malignant" in example("use_a_cluster", slide, tmp_path, toy.folder)


def test_benchmark_overlap(study, run, tmp_path):
    add_grades_and_regions(study, ["synthetic"])
    run("export", "benchmark", study.folder, "--out", tmp_path / "lesions")
    assert "on 3 slides" in example("benchmark_overlap", study.heatmap_folder("toy"), tmp_path / "lesions")


def test_own_model(trained_study):
    """The lesion is 96 px of 2 µm a side."""
    said = example("own_model", trained_study.slide_path(trained_study.entry("s13")))
    assert float(said.split()[0]) == pytest.approx(0.192**2, rel=0.05)
