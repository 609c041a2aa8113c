"""``serve``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.cli.console import Terminal
from napari_softmoe.cli.options import StudyArgument
from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import silent


def serve(
    study: StudyArgument,
    round_name: Annotated[str | None, typer.Option("--round", help="By default the newest.")] = None,
    rater: Annotated[list[str] | None, typer.Option(help="Who gets a link. Give it once for each rater.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Keep it the same, and links outlast a restart.")] = 8765,
    host: Annotated[
        str, typer.Option(help="This computer's name or address, to let others connect. TLS is then used.")
    ] = "127.0.0.1",
    certificate: Annotated[Path | None, typer.Option(help="The lab's certificate (PEM). Else one is made.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's key, if it is in a file of its own.")] = None,
    proxy: Annotated[str | None, typer.Option(help="The https address of a proxy that does the TLS.")] = None,
    revoke: Annotated[list[str] | None, typer.Option(help="End this rater's links, and serve nothing.")] = None,
) -> None:
    """Let raters grade a round in their browsers. Prints a link for each, and serves until stopped."""
    from napari_softmoe.workflows.browser import revoke_links, serve_round

    listener = Terminal(silent)
    if revoke and rater:
        raise UsageError("--revoke", "cannot be given with --rater", "Revoke first, and then serve.")
    if revoke:
        revoke_links(study, round_name, revoke, listener=listener)
        return
    serve_round(
        study,
        round_name,
        rater or (),
        host=host,
        port=port,
        certificate=certificate,
        key=key,
        proxy=proxy,
        listener=listener,
    )
