"""``info``."""

from typing import Annotated

import typer

from napari_softmoe.cli.console import show, warn
from napari_softmoe.cli.options import JsonOption, MppOption, ReaderOption, SlideArgument


def info(
    path: SlideArgument,
    as_json: JsonOption = False,
    mpp: MppOption = None,
    reader: ReaderOption = None,
    scene: Annotated[int, typer.Option(min=1, help="Which scene, in a file that has several.")] = 1,
) -> None:
    """Print a slide's size, resolution and format; never patient details."""
    from napari_softmoe.slides.address import find_addresses
    from napari_softmoe.slides.slide import open_slide

    with open_slide(path, mpp, reader=reader, scene=scene) as slide:
        for warning in slide.warnings:
            warn(f"Warning: {warning}")
        addresses = find_addresses([path], reader=reader)
        scenes = sum(address.path == slide.path for address in addresses)
        if scenes > 1:
            warn(f"{path} has {scenes} scenes, and this is scene {scene}. Choose another with --scene.")
        for other in addresses[scenes:]:
            warn(f"{path} holds another slide: {other}")
        facts = {
            "width": slide.width,
            "height": slide.height,
            "mpp": slide.mpp,
            "levels": len(slide.pyramid),
            "downsamples": slide.downsamples,
            "format": slide.header.format,
            "magnification": slide.header.magnification,
            "scene": slide.scene,
            "scenes": scenes,
            "icc_profile": slide.has_icc,
        }
    show(facts, as_json=as_json)
