"""A lab on which the toy model raises false alarms: every slide has a benign look-alike of the lesion."""

import numpy as np

from made.labs import command, write_csv
from made.slides import PURPLE, section, write_tiff
from napari_softmoe import open_study
from napari_softmoe.training import recipe

LESION, LOOK_ALIKE = (32, 32, 96, 96), (128, 64, 192, 128)
_READ = recipe._settings
BRISK = {"training": {"steps": 24, "validate_every": 12, "learning_rate": 0.02, "average_steps": 3}}


def briskly(monkeypatch, **schedule):
    """Make the default recipe short, at a rate that suits the toy, on torch."""
    changes = {"training": BRISK["training"] | schedule, "hardware": {"precision": "float32"}}

    def settings(path):
        return recipe._overlaid(_READ(path), changes) if path.name == "adapt.toml" else _READ(path)

    monkeypatch.setattr(recipe, "_settings", settings)


def write_slide(path, *, malignant, seed, size=(256, 160)):
    pixels = section(*size, lesion=LESION if malignant else None, seed=seed)
    left, top, right, bottom = LOOK_ALIKE
    speckle = np.random.default_rng(seed).integers(-22, 23, (bottom - top, right - left, 1))
    pixels[top:bottom, left:right] = np.add(PURPLE, (-30, 0, 35)) + speckle
    return write_tiff(path, pixels)


def build_study(root, patients=12, label=None, lesion=lambda number: number % 2, size=(256, 160)):
    """By default odd slides have a lesion, and are labelled so. The last two are test slides, and two more validate."""
    rows = []
    for number, split in enumerate(["train"] * (patients - 2) + ["validation"] * 2 + ["test"] * 2):
        write_slide(root / "slides" / f"a{number:02}.tif", malignant=lesion(number), seed=500 + number, size=size)
        rows.append({"slide": f"a{number:02}", "patient": f"mrn{number}", "split": split})
        rows[-1]["label"] = ("benign", "malignant")[(label or lesion)(number)]
    write_csv(root / "labels.csv", rows)
    assert command("init", root / "study", "--table", root / "labels.csv", "--slides", root / "slides") == 0
    return open_study(root / "study")
