"""What a study keeps, and must know, for setting several models side by side."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from napari_softmoe.core.errors import SoftMoEError, StudyError
from napari_softmoe.core.storage import Record, now, read_record, write_record
from napari_softmoe.core.words import significant
from napari_softmoe.heatmaps.store import SUFFIX, read_info
from napari_softmoe.study.study import Study

PRIMARY_FILE = "primary.json"
_ALIKE = 1.15
"""Squares that differ by less than this factor look the same."""


class Primary(Record):
    """primary.json: the model against which the report tests the others."""

    format_version: int = 1
    model: str
    declared: str


def read_primary(study: Study) -> Primary | None:
    path = study.folder / PRIMARY_FILE
    return read_record(Primary, path) if path.exists() else None


def declare_primary(study: Study, model: str, coming: Mapping[str, str] | None = None) -> None:
    """Record a scored model as primary, or one that is ``coming``: those give the name for what the user typed."""
    coming = coming or {}
    known = list(dict.fromkeys([*study.scored_models(), *coming.values()]))
    name = coming.get(model, model)
    with suppress(SoftMoEError):
        name = name if name in known else study.scored_name(model)
    if name not in known:
        raise StudyError(
            study.folder, f"has no heatmaps by '{model}' to be primary", f"Choose from {', '.join(known)}."
        )
    earlier = read_primary(study)
    if earlier is None or earlier.model != name:
        write_record(study.folder / PRIMARY_FILE, Primary(model=name, declared=now()))


def _square_um(study: Study, model: str) -> float | None:
    for path in sorted(study.heatmap_folder(model).glob(f"[!.]*{SUFFIX}")):
        with suppress(SoftMoEError):
            info = read_info(path)
            return info.cell_px / info.patches * info.mpp
    return None


def unblinding_warning(study: Study, models: Sequence[str]) -> str:
    """Say that raters could tell these models apart by the squares of their heatmaps alone; nothing if not."""
    sides = {model: side for model in dict.fromkeys(models) if (side := _square_um(study, model))}
    if not sides or max(sides.values()) <= _ALIKE * min(sides.values()):
        return ""
    each = ", ".join(f"{model} {significant(side, 2)} µm" for model, side in sides.items())
    return f"Raters can tell these models apart by the size of their squares ({each}), so the round is not fully blind."
