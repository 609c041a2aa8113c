"""A study's slides beside one model's scores, as the Study widget lists them."""

from dataclasses import dataclass

from napari_softmoe.core.errors import Need
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import HeatmapCheck, Validity


@dataclass(frozen=True)
class SlideRow:
    """``error`` is how far, in logits or mm², the score lies on the wrong side of the threshold."""

    entry: Entry
    score: float | None
    verdict: str
    error: float | None
    remark: str
    remedy: str = ""
    need: Need | None = None


def _row(checked: HeatmapCheck) -> SlideRow:
    entry = checked.entry
    if checked.standing is Validity.MISSING:
        return SlideRow(entry, None, "", None, "")
    heatmap = checked.heatmap
    if heatmap is None or not checked.usable:
        return SlideRow(entry, None, "none", None, checked.cause, checked.remedy, checked.need)
    verdict = heatmap.verdict
    error = None
    point = heatmap.info.operating_point
    if point and verdict.measure is not None and verdict.label != "none" and entry.label != "borderline":
        error = point.level - verdict.measure if entry.malignant else verdict.measure - point.level
    return SlideRow(entry, verdict.score, verdict.label, error, checked.cause or verdict.reason)


def slide_rows(study: Study, model: str | None) -> list[SlideRow]:
    """List every slide of the cohort, worst errors first and unscored last. It opens slides, so it takes a while."""
    heatmaps = study.heatmaps(model) if model else None
    rows = [
        _row(heatmaps.of(entry)) if heatmaps and not entry.excluded else SlideRow(entry, None, "", None, entry.excluded)
        for entry in study.cohort
    ]
    return sorted(rows, key=lambda row: (row.error is None, not row.verdict, -(row.error or 0)))
