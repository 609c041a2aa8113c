"""A study that is small enough to be made, changed and scored many times over in one test."""

import csv
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from made.slides import section, write_tiff
from napari_softmoe import open_study
from napari_softmoe.cli.app import main

SLIDES = {"011": "validation", "012": "validation", "013": "test", "014": "test", "015": "test", "016": "test"}
"""Odd ones are malignant. The ids are those that a spreadsheet takes for numbers."""


def draw(path, *, malignant, seed, mpp=2.0):
    return write_tiff(path, section(192, 128, (32, 0, 192, 128), (64, 32, 160, 96) if malignant else None, seed), mpp)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(dict.fromkeys(column for row in rows for column in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def edit(path, slide, **cells):
    """Type into one row of a table."""
    write_csv(path, [row | cells if int(row["slide"]) == int(slide) else row for row in read_csv(path)])


def save_as_a_spreadsheet(path):
    rows = read_csv(path)
    write_csv(path, [{name: str(int(text)) if text.isdecimal() else text for name, text in r.items()} for r in rows])


def write_model(folder, *, variant=0, **spec):
    """Copy the frozen toy model under the name of its folder. Each ``variant`` scores differently, with its own key."""
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(Path(__file__).parents[1] / "promises" / "version_1.zip") as archive:
        (folder / "weights.safetensors").write_bytes(archive.read("study/models/toy/weights.safetensors"))
        toy = json.loads(archive.read("study/models/toy/model.json"))
    toy["mean"][0] += variant / 100
    toy |= {"name": folder.name, "trained_on": [], "calibrated_on": []}
    (folder / "model.json").write_text(json.dumps(toy | spec))
    return folder


def uncalibrated_point():
    return {"cutoff": 0.5, "threshold": 0.5, "max_area_mm2": 100, "uncalibrated": True}


def write_tiles(path, scores, column="score"):
    """Another tool's scores for the 3 x 2 tiles of a slide from `draw`, column by column."""
    path.parent.mkdir(parents=True, exist_ok=True)
    places = [(x, y) for x in (0, 64, 128) for y in (0, 64)]
    return write_csv(path, [{"x": x, "y": y, column: score} for (x, y), score in zip(places, scores, strict=True)])


def immunostain(path, seed=0):
    """Brown and blue tissue where `draw` has pink."""
    pixels = section(192, 128, (32, 0, 192, 128))
    noise = np.random.default_rng(seed).integers(-15, 16, (128, 160, 1))
    pixels[:, 32:] = np.where(np.arange(160)[:, None] % 32 < 20, (150, 105, 70), (170, 175, 205)) + noise
    return write_tiff(path, pixels)


def without_pictures(monkeypatch):
    """Leave each heatmap's picture empty. Drawing it costs more than scoring so small a slide."""
    monkeypatch.setattr("napari_softmoe.heatmaps.publishing.save_picture", lambda *given, **_: given[-1].touch())


def command(*arguments):
    """Run a command in this process, and return its exit status."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stopped:
        return stopped.code
    raise AssertionError("the command did not exit")


@dataclass
class Lab:
    """A folder with labels.csv, slides/ and study/, which has the model ``first``."""

    root: Path

    @property
    def folder(self):
        return self.root / "study"

    @property
    def table(self):
        return self.root / "labels.csv"

    @property
    def cohort(self):
        return self.folder / "cohort.csv"

    @property
    def study(self):
        return open_study(self.folder)

    @property
    def init(self):
        return ("init", self.folder, "--table", self.table, "--slides", self.root / "slides")

    def score(self, model="first"):
        return ("score", self.folder, "--exact", "--model", model)

    def slide(self, name):
        return self.root / "slides" / f"{name}.tif"

    def standings(self, model="first"):
        return {one.entry.slide: str(one.standing) for one in self.study.heatmaps(model).each("test")}

    def report(self):
        return json.loads((self.folder / "reports" / "report.json").read_text(encoding="utf-8"))

    def scores(self, model="first"):
        return {row["slide"]: row for row in read_csv(self.folder / "heatmaps" / model / "scores.csv")}


def build_lab(root):
    lab = Lab(root)
    rows = []
    for name, split in SLIDES.items():
        malignant = int(name) % 2 == 1
        draw(lab.slide(name), malignant=malignant, seed=int(name))
        rows.append({"slide": name, "patient": name, "label": "malignant" if malignant else "benign", "split": split})
    write_csv(lab.table, rows)
    assert command(*lab.init) == 0
    write_model(lab.folder / "models" / "first")
    return lab
