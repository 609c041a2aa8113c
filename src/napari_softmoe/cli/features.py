"""``features``."""

from pathlib import Path
from typing import Annotated

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import DeviceOption, ExactOption, ModelOption, MppOption, ReaderOption, SplitOption


def features(
    paths: Annotated[list[Path], typer.Argument(metavar="SLIDE_FOLDER_OR_STUDY...", help="Whose features to write.")],
    out: Annotated[Path, typer.Option(help="The folder for the .h5 files.")],
    model: ModelOption = "starter",
    split: SplitOption = None,
    mpp: MppOption = None,
    device: DeviceOption = "auto",
    exact: ExactOption = False,
    reader: ReaderOption = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a dask scheduler to run on.")] = None,
    stamp: Annotated[
        bool, typer.Option("--stamp", help="Give positions in micrometres, as STAMP does, and not in pixels.")
    ] = False,
) -> None:
    """Write each tile's features, one HDF5 file for each slide, as Trident and CLAM do. A rerun skips finished slides.

    Of a study, all slides are written, unless --split says otherwise.
    """
    with terminal() as listener:
        softmoe.export_features(
            paths,
            out,
            model,
            splits=split or (),
            stamp=stamp,
            mpp=mpp,
            reader=reader,
            device=device,
            exact=exact,
            scheduler=scheduler,
            listener=listener,
        )
