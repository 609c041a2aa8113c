"""A study's slides beside one model's scores, as the Study widget lists them."""

from dataclasses import dataclass

from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.scores import read_scores
from napari_softmoe.study.study import Study


@dataclass(frozen=True)
class SlideRow:
    """``error`` is how far the score lies on the wrong side of the threshold; it is negative on the right side."""

    entry: Entry
    score: float | None
    verdict: str
    error: float | None
    remark: str


def slide_rows(study: Study, model: str | None) -> list[SlideRow]:
    """List every slide of the cohort, the worst errors first."""
    scores, rows = read_scores(study.heatmap_folder(model)) if model else {}, []
    for entry in study.cohort:
        found = scores.get(entry.slide.casefold(), {})
        score, threshold = (
            float(found[name].replace(",", ".")) if found.get(name) else None for name in ("score", "threshold")
        )
        error = None
        if score is not None and threshold is not None and entry.label in ("benign", "malignant"):
            error = threshold - score if entry.malignant else score - threshold
        remark = entry.excluded or found.get("error") or found.get("reason", "")
        rows.append(SlideRow(entry, score, found.get("verdict", ""), error, remark))
    return sorted(rows, key=lambda row: (row.error is None, -(row.error or 0)))
