"""``measure``."""

from pathlib import Path
from typing import Annotated, Any

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import show, terminal
from napari_softmoe.cli.options import ClassesOption, JsonOption, MppOption, pairs

_LISTED = 20


def _print(found: dict[str, Any]) -> None:
    print(f"{found['slide']}: {found['summary']}")
    lesions = found["lesions"]
    if lesions:
        print(f"\n{'Area':>4}{'mm²':>10}{'mm across':>12}{'mm to the ' + found['edge'].replace('section', 'edge'):>19}")
    for number, lesion in enumerate(lesions[:_LISTED], 1):
        distance = f"{'at least ' * lesion['scan_ends']}{lesion['to_edge_mm']:.2f}"
        print(f"{number:>4}{lesion['area_mm2']:>10.4f}{lesion['diameter_mm']:>12.2f}{distance:>19}")
    if lesions[_LISTED:]:
        print(f"--json lists all {len(lesions)}.")
    whose = f"the outline of {found['model']}" if found["model"] else "a drawing"
    print(f"\nTissue: {found['tissue_mm2']:.2f} mm². These are measures of {whose}. {found['notice']}")


def measure(
    outline: Annotated[Path, typer.Argument(metavar="HEATMAP", help="A heatmap, or a region file or mask.")],
    slide: Annotated[Path | None, typer.Option(help="Its slide. A newly scored heatmap does without.")] = None,
    margin: Annotated[Path | None, typer.Option(help="A region file whose areas cover the margin's edge.")] = None,
    node: Annotated[bool, typer.Option("--node", help="Give the size class of a lymph node's deposit.")] = False,
    mpp: MppOption = None,
    classes: ClassesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say how much tumour is outlined, how large each lesion is, and how near the section's edge."""
    with terminal() as listener:
        found = softmoe.measure_tumour(
            outline, slide, margin=margin, node=node, mpp=mpp, classes=pairs(classes), listener=listener
        )
    if as_json:
        show(found, as_json=True)
    else:
        _print(found)
