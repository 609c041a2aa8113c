"""scores.csv: one row for every slide that was ever given to a folder."""

import time
from collections.abc import Collection, Generator, Iterable, Mapping
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.ids import is_altered, without_zeros
from napari_softmoe.core.storage import RESEARCH_USE, locked, write_csv
from napari_softmoe.core.tables import TableOptions, read_table
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap, Status
from napari_softmoe.heatmaps.publishing import KeptError
from napari_softmoe.heatmaps.store import SUFFIX
from napari_softmoe.heatmaps.verdict import Verdict

SCORES_FILE = "scores.csv"
_MAIN = ("slide", "model", "score", "threshold", "verdict", "reason", "instances", "positive_mm2", "seconds", "error")
_FURTHER = (
    "unreadable",
    *map(Flag.words, Flag),
    "flagged_excluded",
    "notice",
    "quick",
    "score_logit",
    "threshold_logit",
    "tissue_mm2",
    "tumour_share",
    "largest_lesion_mm",
)
COLUMNS = (*_MAIN, *_FURTHER)
Row = dict[str, object]
KEPT = "kept"
"""Set in the row of a slide that was refused, so that the earlier row of its id stays in scores.csv."""


def score_row(heatmap: Heatmap) -> Row:
    """Summarise a heatmap."""
    info = heatmap.info
    verdict = heatmap.verdict
    measures = heatmap.measures
    unreadable = heatmap.count(Status.UNREADABLE)
    return {
        "slide": info.slide,
        "model": info.model,
        "score": verdict.score,
        "threshold": verdict.threshold,
        "verdict": verdict.label,
        "reason": verdict.reason,
        "instances": heatmap.count(Status.SCORED),
        "positive_mm2": round(heatmap.positive_mm2, 4),
        "seconds": info.seconds,
        "error": f"{unreadable} tiles are unreadable. Copy or scan the slide again." if unreadable else "",
        "unreadable": unreadable,
        **{Flag.words(flag): int(((heatmap.quality & flag) > 0).sum()) for flag in Flag},
        "flagged_excluded": "yes" if info.exclude_flagged else "no",
        "notice": RESEARCH_USE,
        "quick": "yes" if info.quick else "no",
        "score_logit": verdict.logit,
        "threshold_logit": verdict.threshold_logit,
        "tissue_mm2": measures.tissue_mm2 and round(measures.tissue_mm2, 4),
        "tumour_share": measures.tumour_share and round(measures.tumour_share, 6),
        "largest_lesion_mm": round(measures.largest_mm, 4),
    }


def failure_row(slide: str, model: str, error: SoftMoEError) -> Row:
    """Record a slide that could not be scored."""
    row: Row = {"slide": slide, "model": model, "verdict": "none", "reason": "the slide could not be scored."}
    return row | {"error": str(error), "notice": RESEARCH_USE} | ({KEPT: True} if isinstance(error, KeptError) else {})


def verdict_of(row: Mapping[str, Any]) -> Verdict:
    """Return the verdict that `score_row` wrote down."""
    return Verdict(
        *(row[name] for name in ("verdict", "score", "threshold", "reason", "score_logit", "threshold_logit"))
    )


def has_failed(row: dict[str, str]) -> bool:
    """Tell the row of a slide whose last scoring gave no heatmap. An earlier one may still lie beside it."""
    return bool(row["error"]) and not row["instances"]


def read_scores(folder: Path, slides: Collection[str] = ()) -> dict[str, dict[str, str]]:
    """Return the rows of a folder's scores.csv by slide id in lower case, with any columns that people have added.

    Ids that a spreadsheet has altered are restored from the heatmaps in the folder, and from ``slides``.
    """
    if not (folder / SCORES_FILE).exists():
        return {}
    table = read_table(folder / SCORES_FILE, _MAIN[:1], COLUMNS[1:], TableOptions({name: name for name in _MAIN}))
    added = table.other_columns(COLUMNS)
    known = {*slides, *(path.name.removesuffix(SUFFIX) for path in folder.glob(f"[!.]*{SUFFIX}"))}
    without_row = known - {row["slide"] for _, row in table.rows}
    by_number = {without_zeros(slide): slide for slide in without_row}
    rows = {}
    for line, row in table.rows:
        original = by_number.get(without_zeros(row["slide"]), "")
        is_restored = row["slide"] not in known and is_altered(row["slide"], original)
        slide = original if is_restored else row["slide"]
        rows[slide.casefold()] = row | table.texts(line, added) | {"slide": slide}
    return rows


def merge_scores(folder: Path, rows: Iterable[Row]) -> None:
    """Add rows to a folder's scores.csv, each in place of any earlier one for its slide. Added columns stay."""
    new = {str(row["slide"]): row for row in rows}
    with locked(folder / SCORES_FILE, wait_s=60):
        merged: dict[str, Row] = {slide: dict(row) for slide, row in read_scores(folder, new).items()}
        columns = dict.fromkeys([*COLUMNS, *(column for row in merged.values() for column in row)])
        for slide, row in new.items():
            merged[slide.casefold()] = merged.get(slide.casefold(), {}) | dict.fromkeys(COLUMNS) | row
        write_csv(folder / SCORES_FILE, list(columns), merged.values())


def recorded(folder: Path, rows: Iterable[Row]) -> Generator[Row]:
    """Pass rows on, and merge them into a folder's scores.csv as they come."""
    read_scores(folder)  # a table that could not be merged into is refused before the work, not after it
    unsaved: list[Row] = []
    due = 0.0
    try:
        for row in rows:
            if KEPT not in row:
                unsaved.append(row)
            # Rewriting the table after each of many quick slides would take quadratic time.
            began = time.monotonic()
            if unsaved and began >= due:
                merge_scores(folder, unsaved)
                unsaved = []
                due = began + 20 * (time.monotonic() - began)
            yield row
    finally:
        if unsaved:
            merge_scores(folder, unsaved)
