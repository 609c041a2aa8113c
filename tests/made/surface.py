"""All that a user's script can rely on, as plain data."""

import csv
import inspect
import io
import json
import shutil
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import typer.main

import napari_softmoe
from napari_softmoe.cli.app import app, main

OLD_STUDY = Path(__file__).parents[1] / "promises" / "version_1.zip"
DRAWING = "study/regions/synthetic/s13.geojson"
MADE_BY_USERS = ("SlideAddress", "SoftMoEError", "TileSpec", "Prediction")
"""The other classes are only handed out, and the manual does not show how to make one."""
JSON_CALLS = {
    "info": "info slides/s13.tif",
    "regions": f"regions {DRAWING}",
    "overlap": f"overlap study/heatmaps/toy/s13.ome.zarr {DRAWING}",
    "measure": "measure study/heatmaps/toy/s13.ome.zarr --slide slides/s13.tif",
    "evaluate": "evaluate study/reports/slides.csv --threshold 0.5",
}


def _commands(command, words=()):
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, (*words, name))
    if not hasattr(command, "commands"):
        yield " ".join(words), command


def _default(parameter):
    # An option that may now be repeated has the default that it had, in a list.
    default = parameter.default[0] if isinstance(parameter.default, list | tuple) else parameter.default
    return "required" if parameter.required else str(default)


def calls():
    """Return one line for each positional argument with its place, and each option and keyword with its default."""
    lines = []
    for name, command in _commands(typer.main.get_command(app)):
        positional = [one for one in command.params if one.param_type_name == "argument"]
        lines += [f"{name} | {place} | {one.nargs} values | {_default(one)}" for place, one in enumerate(positional)]
        for option in (one for one in command.params if one not in positional):
            lines += [f"{name} | {flag} | {_default(option)}" for flag in (*option.opts, *option.secondary_opts)]
    for name in napari_softmoe.__all__:
        public = getattr(napari_softmoe, name)
        if inspect.isfunction(public) or name in MADE_BY_USERS:
            lines += _signature(name, public)
    return lines


def _signature(name, public):
    lines = []
    for place, one in enumerate(inspect.signature(public).parameters.values()):
        where = "keyword" if one.kind == one.KEYWORD_ONLY else place
        default = "required" if one.default is one.empty else one.default
        shown = default if isinstance(default, str | int | float | tuple | None) else type(default).__name__
        lines.append(f"{name}() | {where} | {one.name} | {shown}")
    return lines


def _printed(call):
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
        main(call.split())
    return out.getvalue()


def _keys(value, path):
    """Name each key by the way to it. The items of a list share one name."""
    if isinstance(value, list):
        return [key for item in value for key in _keys(item, f"{path}[]")]
    if isinstance(value, dict):
        return [key for name, item in value.items() for key in (f"{path}.{name}", *_keys(item, f"{path}.{name}"))]
    return []


def outputs(folder):
    """Return one line for each JSON key, and for each CSV column, that the commands give for the frozen study."""
    shutil.unpack_archive(OLD_STUDY, folder)
    with chdir(folder):
        _printed("report study")
        _printed("score slides/s13.tif --model study/models/toy --exact --out scored")
        lines = _keys(json.loads(Path("study/reports/report.json").read_text(encoding="utf-8")), "report.json")
        for name, call in JSON_CALLS.items():
            lines += _keys(json.loads(_printed(f"{call} --json")), f"{name} --json ")
        for table in [*sorted(Path("study/reports").glob("*.csv")), Path("scored/scores.csv")]:
            header = next(csv.reader(table.read_text(encoding="utf-8-sig").splitlines()), [])
            lines += [f"{table.name} | {column}" for column in header]
            if table.name == "scores.csv":
                lines += [f"scores.csv | column {place} | {column}" for place, column in enumerate(header)]
    return list(dict.fromkeys(lines))
