"""The arguments and options that commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from napari_softmoe.core.errors import UsageError

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
SlideArgument = Annotated[Path, typer.Argument(metavar="SLIDE", help="A slide file, or a DICOM, MIRAX or Zarr folder.")]
MODEL_HELP = "'starter', a model of the study, a model's folder, or a name that the command 'models' lists."
ModelOption = Annotated[str, typer.Option(help=MODEL_HELP)]
TumourClassesOption = Annotated[
    str, typer.Option(metavar="A,B", help="For a published model: which of its classes count as tumour.")
]
MppOption = Annotated[float | None, typer.Option(help="Micrometres per pixel, in place of what the slide says.")]
ReaderOption = Annotated[
    str | None,
    typer.Option(help="tiff, tiffslide, openslide, czi, sdpc, ome-zarr or pillow, in place of the usual one."),
]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
ExactOption = Annotated[bool, typer.Option("--exact", help="Compute in float32 with torch, which is slower.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same draw.")]
ColumnOption = Annotated[str | None, typer.Option(help="The column's header, or its number from 1.")]
EncodingOption = Annotated[str, typer.Option(help="The table's text encoding, such as gb18030, cp1252 or utf-16.")]
SheetOption = Annotated[str | None, typer.Option(help="The sheet of an xlsx file; by default the first that fits.")]
NoHeaderOption = Annotated[bool, typer.Option("--no-header", help="The table has no header; columns go by number.")]
LabelsOption = Annotated[
    list[str] | None,
    typer.Option("--labels", "--label-map", help="What the labels mean, such as 0=benign,1=malignant."),
]
ClassesOption = Annotated[
    list[str] | None,
    typer.Option(help="What the file's classes mean, such as Stroma=other,DCIS=tumor; also ignore, reviewed, cut_out."),
]

SplitOption = Annotated[list[str] | None, typer.Option(help="Of a study: train, validation, test, gray_zone or all.")]
RaterOption = Annotated[str | None, typer.Option(help="The name to fill in.")]


def pairs(options: list[str] | None) -> dict[str, str]:
    """Read repeated or comma-separated NAME=MEANING options."""
    found = {}
    # A comma ends a pair only after its meaning, so a name may hold one.
    for item in (item for option in options or () for item in re.findall(r"[^=]*=[^,]*|[^=]+", option)):
        if not (item := item.strip(", ")):
            continue
        name, equals, meaning = item.rpartition("=")
        if not equals:
            raise UsageError(f"'{item}'", "is not of the form NAME=MEANING", "Write it like 0=benign,1=malignant.")
        found[name.strip()] = meaning.strip()
    return found


def columns_by_role(**named: str | None) -> dict[str, str]:
    return {role: name for role, name in named.items() if name}
