"""``info``."""

from napari_softmoe.cli.console import JsonOption, MppOption, ReaderOption, SlideArgument, show, warn


def info(path: SlideArgument, as_json: JsonOption = False, mpp: MppOption = None, reader: ReaderOption = None) -> None:
    """Print a slide's size, resolution and format; never patient details."""
    from napari_softmoe.slides.slide import open_slide

    with open_slide(path, mpp, reader=reader) as slide:
        for warning in slide.warnings:
            warn(f"Warning: {warning}")
        facts = {
            "width": slide.width,
            "height": slide.height,
            "mpp": slide.mpp,
            "levels": len(slide.pyramid),
            "downsamples": slide.downsamples,
            "format": slide.header.format,
            "magnification": slide.header.magnification,
        }
    show(facts, as_json=as_json)
