"""``models``."""

import json
from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import JsonOption
from napari_softmoe.core.errors import UsageError


def models(
    as_json: JsonOption = False,
    fetch: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Download this model now.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="With one --fetch: also write a folder for a machine with no network.")
    ] = None,
) -> None:
    """List the models that can be given by name, or download some ahead."""
    if out and len(fetch or ()) != 1:
        raise UsageError("--out", "takes one model", "Give --fetch NAME once.")
    if fetch:
        with terminal() as listener:
            for name in fetch:
                softmoe.fetch_model(name, out, listener=listener)
    elif as_json:
        print(json.dumps(softmoe.list_models(), indent=1))
    else:
        for one in softmoe.list_models():
            where = "on this machine" if one["here"] else "not downloaded yet"
            print(f"{one['name']}\n  Finds {one['finds']}. Organ: {one['organ']}.")
            print(f"  Licence: {one['licence']}. About {one['size_mb']} MB, {where}.")
