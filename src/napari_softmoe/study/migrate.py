"""What the first release left in a study, as today's code needs it. Each file's own format has its ``upgrades``."""

import re
from collections import Counter
from pathlib import Path

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.heatmaps.store import SUFFIX, read_info
from napari_softmoe.models.folder import STARTER, load_model
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.study.cohort import IN_THE_TABLE, Entry, SlideRecord

FIRST_STARTER = "starter-1"
"""The first packaged model. It is gone, and its heatmaps lie under ``starter``, where it put them."""
_INTAKE_FAULT = re.compile(r"(missing|duplicated|unreadable|no mpp): .*|no label|no patient id")


def first_starter_folder(root: Path, name: str) -> Path | None:
    """Return ``heatmaps/starter`` if that is what a name means. ``starter`` does until today's one has scored too."""
    folder = root / STARTER
    successor = root / (load_model().name if name == STARTER else name)
    return folder if name in (STARTER, FIRST_STARTER) and folder.exists() and not successor.exists() else None


def key_without_owner(folder: Path, spec: ModelSpec) -> str:
    """Work out the model's key where there is no owner.json. Only the spec's own heatmaps share its operating point."""
    others: Counter[str] = Counter()
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):
        try:
            info = read_info(path)
        except SoftMoEError:
            continue  # it is named when its slide's turn comes
        if info.operating_point == (spec.quick_point if info.quick else spec.operating_point):
            return info.model_key
        others[info.model_key] += 1
    return max(others, key=others.__getitem__, default="")


def record_without_intake(entry: Entry) -> SlideRecord:
    """Stand in for a slide's part of intake.json: its label came from a table, and so did an exclusion that says so."""
    excluded = entry.excluded if entry.excluded.startswith(IN_THE_TABLE) else ""
    fault = entry.excluded if _INTAKE_FAULT.fullmatch(entry.excluded) else ""
    return SlideRecord(entry=Entry(slide=entry.slide, label=entry.label, excluded=excluded), fault=fault)
