"""An MkDocs hook that fills the Commands page from the commands' own help."""

from collections.abc import Iterator
from typing import Any

import typer.main

from napari_softmoe.cli.app import app


def sections(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    context = command.context_class(command, parent, name, terminal_width=100)
    for child_name, child in getattr(command, "commands", {}).items():
        yield from sections(child, child_name, context)
    if not hasattr(command, "commands"):
        yield f"## {context.command_path.partition(' ')[2]}\n\n```text\n{command.get_help(context)}\n```\n"


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "commands.md":
        return markdown
    return "\n".join([markdown, *sections(typer.main.get_command(app), "napari-softmoe")])
