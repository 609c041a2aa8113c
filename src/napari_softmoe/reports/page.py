"""A report's files: one HTML page, with JSON, CSV and SVG beside it."""

import base64
import json
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from napari_softmoe.core.storage import RESEARCH_USE, locked, now, write_csv, write_text, writing
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.gallery import GALLERY_SLIDES
from napari_softmoe.reports.prose import answer

PAGE = "report.html"
FORMAT_VERSION = 1
_INDEX = ".written"


def _number_format(column: str) -> str:
    if column.endswith("_share"):
        return ".0%"
    if column == "seconds":
        return ".1f"
    return ".5f" if column in ("cutoff", "threshold", "score") else ".3f"


def _cell(row: dict[str, Any], column: str) -> str:
    """Format a value, with its interval if it has one."""
    value = row.get(column)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return "–" if value is None else str(value)
    if column.endswith("_p") and value < 0.001:
        return "< 0.001"
    form = _number_format(column)
    interval = row.get(f"{column}_ci")
    if not interval:
        return f"{value:{form}}"
    low, high = interval
    return f"{value:{form}} ({low:{form}}{' to ' if low < 0 else '–'}{high:{form}})"


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """Give each end of an interval a column."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if name.endswith("_ci") and not isinstance(value, str):
            flat[f"{name}_low"], flat[f"{name}_high"] = value or (None, None)
        else:
            flat[name] = value
    return flat


def _without_folders(messages: Sequence[str], studies: Sequence[Path]) -> list[str]:
    """The page is for sending on, so it does not say where the studies are kept."""
    for folder in sorted(studies, key=lambda folder: -len(str(folder))):
        messages = [message.replace(str(folder), folder.name) for message in messages]
    return list(messages)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("napari_softmoe.reports", "."), autoescape=True)
    environment.filters["cell"] = _cell
    return environment.get_template("page.html.jinja")


def _render(about: dict[str, Any], contents: Contents) -> str:
    plots = [
        {"name": name, "kind": plot.kind, "image": base64.b64encode(plot.svg.encode()).decode()}
        for name, plot in contents.figures.items()
    ]
    return _template().render(
        **about, tables=contents.tables, figures=plots, gallery=contents.gallery, gallery_slides=GALLERY_SLIDES
    )


def _remove_earlier(folder: Path, files: set[str]) -> None:
    """Remove the files that the last report wrote and this one no longer has."""
    index = folder / _INDEX
    earlier = set(index.read_text(encoding="utf-8").split()) if index.exists() else set()
    for stale in earlier - files:
        (folder / Path(stale).name).unlink(missing_ok=True)
    write_text(index, "\n".join(sorted(files)))


def write_folder(folder: Path, contents: Contents, title: str, studies: Sequence[Path], *, synthetic: bool) -> Path:
    """Write all of a report's files. Return the page."""
    about = {
        "format_version": FORMAT_VERSION,
        "notice": RESEARCH_USE,
        "program": f"napari-softmoe {version('napari-softmoe')}",
        "created": now(),
        "study": title,
        "synthetic": synthetic,
        "answer": answer(contents),
        "problems": _without_folders(contents.problems, studies),
        "warnings": _without_folders([*contents.remarks, *contents.warnings], studies),
        "methods": contents.methods,
    }
    page = _render(about, contents)
    files = {f"{name}.csv" for name in contents.tables} | {f"{name}.svg" for name in contents.figures}
    with locked(folder / PAGE), writing(folder / PAGE):
        _remove_earlier(folder, files)
        for name, rows in contents.tables.items():
            flat = [_flat(row) for row in rows]
            write_csv(folder / f"{name}.csv", list(dict.fromkeys(column for row in flat for column in row)), flat)
        for name, plot in contents.figures.items():
            write_text(folder / f"{name}.svg", plot.svg)
        write_text(folder / "report.json", json.dumps(about | contents.tables, indent=1, allow_nan=False))
        write_text(folder / PAGE, page)
    return folder / PAGE
