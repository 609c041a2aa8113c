"""A round whose heatmaps were made up to lie exactly on their lesions, and whose every name is a secret."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import numpy as np

from made.heatmaps import fine_heatmap_of
from made.slides import section, write_tiff
from napari_softmoe import open_study, save_heatmap
from napari_softmoe.core.storage import file_name
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.grading.store import read_grades
from napari_softmoe.study.intake.run import take_in

MPP = 0.35
"""Neither 20x nor 40x, so an export has to resample."""
SIZE = (3051, 2253)
TISSUE = (1300, 900, 2900, 2100)
LESION = (1700, 1100, 1900, 1250)
SECRETS = ("secret", "malignant", "benign")
_PATCH_PX = 50


def build_round(root):
    """Three slides, two of which have the lesion, and one repeat."""
    rows = ["slide,patient,organ,label,split"]
    for number, lesion in enumerate([LESION, LESION, None]):
        pixels = section(*SIZE, TISSUE, lesion, number)
        write_tiff(root / "slides" / f"secret-slide-{number}.tif", pixels, MPP, (1, 4), description="secret-tag")
        rows.append(f"secret-slide-{number},secret-patient-{number},lung,{'malignant' if lesion else 'benign'},test")
    (root / "labels.csv").write_text("\n".join(rows))
    take_in(root / "study", root / "labels.csv", root / "slides")
    study = open_study(root / "study")
    for entry in study.entries():
        values = np.full((48, 64), 0.001)
        left, top, right, bottom = (edge // _PATCH_PX for edge in LESION)
        values[top:bottom, left:right] = 0.999 if entry.malignant else 0.001
        values[(top + bottom) // 2, (left + right) // 2] += 0.0005
        about = {"origin": "imported", "model": "secret-model"}
        heatmap = fine_heatmap_of(values, 4, 4 * _PATCH_PX, study.open_slide(entry), **about)
        save_heatmap(heatmap, study.heatmap_path("secret-model", entry.slide))
    return draw_round(study, "secret-round", RoundOptions(["secret-model"], repeats=1))[0]


def records(round_, rater):
    return read_grades(round_.grades_folder / f"{file_name(rater)}.sqlite")


def said(round_, rater):
    """Return (case number, grade) for each of a rater's records."""
    aliases = [case.alias for case in round_.plan.order(rater)]
    return [(aliases.index(record.case) + 1, record.grade) for record in records(round_, rater)]


def with_lesion(round_, rater):
    """Return the number of a rater's first case that has the lesion."""
    return 1 + [case.label for case in round_.plan.order(rater)].index("malignant")


def described(round_script):
    return json.loads(round_script.removeprefix("const ROUND = ").rstrip(";\n"))


def cases_in(round_script):
    return described(round_script)["cases"]


def entry(case, /, *, in_s=0, **changes):
    """What the page sends for a grade of one of `cases_in`."""
    return {
        "request_id": uuid.uuid4().hex,
        "case": case["alias"],
        "heatmap_hash": case["heatmap_hash"],
        "parts": ["grade"],
        "grade": "high",
        "reason": "",
        "comment": "",
        "flagged": False,
        "time": (datetime.now(UTC) + timedelta(seconds=in_s)).isoformat(),
        "seconds": 1.5,
        "display": {},
    } | changes


def grades_file(page, *entries):
    """What a folder's page saves. ``page`` is from `described`."""
    about = {name: page[name] for name in ("round", "rater", "rater_key")}
    return {"format_version": 1, "kind": "napari-softmoe grades", **about, "exported": page["time"], "entries": entries}
