"""scores.csv: one row for every slide that was ever given to a folder."""

from collections.abc import Iterable
from pathlib import Path

from napari_softmoe.errors import SoftMoEError
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap, Status
from napari_softmoe.storage import RESEARCH_USE, locked, write_csv
from napari_softmoe.study.tables import TableOptions, read_table

SCORES_FILE = "scores.csv"
_MAIN = ("slide", "model", "score", "threshold", "verdict", "reason", "instances", "positive_mm2", "seconds", "error")
_FURTHER = ("unreadable", *map(Flag.words, Flag), "flagged_excluded", "notice")
COLUMNS = (*_MAIN, *_FURTHER)
Row = dict[str, object]


def score_row(heatmap: Heatmap) -> Row:
    """Summarise a heatmap."""
    info, verdict, unreadable = heatmap.info, heatmap.verdict, heatmap.count(Status.UNREADABLE)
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
        "error": f"{unreadable} instances are unreadable. Copy or scan the slide again." if unreadable else "",
        "unreadable": unreadable,
        **{Flag.words(flag): int(((heatmap.quality & flag) > 0).sum()) for flag in Flag},
        "flagged_excluded": "yes" if info.exclude_flagged else "no",
        "notice": RESEARCH_USE,
    }


def failure_row(slide: str, model: str, error: SoftMoEError) -> Row:
    """Record a slide that could not be scored."""
    row: Row = {"slide": slide, "model": model, "verdict": "none", "reason": "the slide could not be scored."}
    return row | {"error": str(error), "notice": RESEARCH_USE}


def read_scores(folder: Path) -> dict[str, dict[str, str]]:
    """Return the rows of a folder's scores.csv by slide id, in lower case. No file means no rows."""
    if not (folder / SCORES_FILE).exists():
        return {}
    table = read_table(folder / SCORES_FILE, _MAIN[:1], COLUMNS[1:], TableOptions({name: name for name in _MAIN}))
    return {row["slide"].casefold(): row for _, row in table.rows}


def merge_scores(folder: Path, rows: Iterable[Row]) -> None:
    """Add rows to a folder's scores.csv, each in place of any earlier one for its slide."""
    with locked(folder / SCORES_FILE, wait_s=60):
        merged: dict[str, Row] = {slide: dict(row) for slide, row in read_scores(folder).items()}
        merged |= {str(row["slide"]).casefold(): row for row in rows}
        write_csv(folder / SCORES_FILE, COLUMNS, merged.values())
