"""Gathering a study's report, and writing it as one HTML page with JSON, CSV and SVG beside it."""

import base64
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from napari_softmoe.progress import Progress, silent
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.diagnosis import GALLERY_SLIDES, add_cohort, add_models
from napari_softmoe.reports.grading import add_round
from napari_softmoe.reports.localisation import add_drawings, add_iou_by_grade, add_overlap
from napari_softmoe.storage import FORMAT_VERSION, RESEARCH_USE, locked, now, write_csv, write_text, writing
from napari_softmoe.study.rounds import open_round, round_names
from napari_softmoe.study.study import Study

PAGE = "report.html"


def gather(study: Study, progress: Progress = silent) -> Contents:
    """Work out all that can be said of a study so far."""
    contents = Contents()
    add_cohort(contents, study)
    progress("Report", 1, 4)
    models = add_models(contents, study)
    progress("Report", 2, 4)
    drawn = add_drawings(contents, study)
    add_overlap(contents, study, models, drawn)
    progress("Report", 3, 4)
    for number, name in enumerate(round_names(study), 1):
        with contents.going_on():
            round_ = open_round(study, name)
            add_iou_by_grade(contents, round_, add_round(contents, round_), drawn, number)
    progress("Report", 4, 4)
    return contents


def _cell(row: dict[str, Any], column: str) -> str:
    """Format a value, with its interval if it has one."""
    value = row.get(column)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return "–" if value is None else str(value)
    if column.endswith("_p") and value < 0.001:
        return "< 0.001"
    form = ".0%" if column.endswith("_share") else ".5f" if column in ("cutoff", "threshold", "score") else ".3f"
    interval = row.get(f"{column}_ci")
    return f"{value:{form}}" + (f" ({interval[0]:{form}}–{interval[1]:{form}})" if interval else "")


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Give each end of an interval a column."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        ends = (f"{name}_low", f"{name}_high")
        flat |= dict(zip(ends, value or (None, None), strict=True)) if name.endswith("_ci") else {name: value}
    return flat


def _files_of(index: Path) -> set[str]:
    """Return the files that the last report wrote, of which this one may no longer have all."""
    return set(index.read_text(encoding="utf-8").split()) if index.exists() else set()


def write_report(study: Study, contents: Contents) -> Path:
    """Write the report into the study. Return the page."""
    folder = study.folder / "reports"
    about = {
        "format_version": FORMAT_VERSION,
        "notice": RESEARCH_USE,
        "program": f"napari-softmoe {version('napari-softmoe')}",
        "created": now(),
        "study": study.folder.name,
        "synthetic": study.settings.synthetic,
        # The page is for sending on, so it does not say where the study is kept.
        "problems": [problem.replace(str(study.folder), study.folder.name) for problem in contents.problems],
    }
    environment = jinja2.Environment(loader=jinja2.PackageLoader("napari_softmoe.reports", "."), autoescape=True)
    environment.filters["cell"] = _cell
    images = {name: base64.b64encode(svg.encode()).decode() for name, svg in contents.figures.items()}
    page = environment.get_template("page.html.jinja").render(
        **about, tables=contents.tables, figures=images, gallery=contents.gallery, gallery_slides=GALLERY_SLIDES
    )
    files = {f"{name}.csv" for name in contents.tables} | {f"{name}.svg" for name in contents.figures}
    with locked(folder / PAGE), writing(folder / PAGE):
        for stale in _files_of(folder / ".written") - files:
            (folder / Path(stale).name).unlink(missing_ok=True)
        write_text(folder / ".written", "\n".join(sorted(files)))
        for name, rows in contents.tables.items():
            flat = [_flat(row) for row in rows]
            write_csv(folder / f"{name}.csv", list(dict.fromkeys(column for row in flat for column in row)), flat)
        for name, svg in contents.figures.items():
            write_text(folder / f"{name}.svg", svg)
        write_text(folder / "report.json", json.dumps(about | contents.tables, indent=1, allow_nan=False))
        write_text(folder / PAGE, page)
    return folder / PAGE
